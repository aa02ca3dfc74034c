"""The cache, the queue and the slots."""

import asyncio

from aiohttp.test_utils import TestClient, TestServer

from gpuvet_operator.controller.queue import WorkQueue
from gpuvet_operator.controller.server import application
from gpuvet_operator.controller.slots import Slots
from gpuvet_operator.controller.stall_detector import STUCK_SECONDS, StallDetector
from gpuvet_operator.kube.store import Store
from gpuvet_operator.kube.throttle import Throttle


def body(name, version, value="x"):
    return {"metadata": {"name": name, "resourceVersion": str(version)}, "value": value}


def new_store():
    changes = []
    return Store(lambda body: body["value"], lambda *change: changes.append(change)), changes


def test_late_news_neither_overwrites_nor_revives():
    store, _ = new_store()
    store.put(body("a", 10, "new"))
    store.put(body("a", 9, "old"))
    store.deleted(body("a", 8))
    assert store.items == {"a": "new"}
    store.deleted(body("a", 11))
    store.put(body("a", 10))
    assert store.items == {}


def test_a_change_that_the_slim_view_does_not_show_wakes_nobody():
    store, changes = new_store()
    store.put(body("a", 1))
    store.put(body("a", 2))
    assert (changes, store.version("a")) == ([("a", None, "x")], "2")


def test_a_resync_finds_missed_deletions_and_keeps_news_that_came_meanwhile():
    store, _ = new_store()
    for name in ("missed", "restored", "changed", "deleted"):
        store.put(body(name, 5))

    async def listing():
        yield body("restored", 2, "from backup")
        store.put(body("joined", 8))
        store.put(body("changed", 9, "newer"))
        store.deleted(body("deleted", 10))
        yield body("changed", 5)
        yield body("deleted", 5)

    asyncio.run(store.resync(listing()))
    assert store.items == {"restored": "from backup", "joined": "x", "changed": "newer"}


def serve(queue, handle, done, workers=3):
    async def main():
        tasks = [asyncio.create_task(queue.work(handle)) for _ in range(workers)]
        await asyncio.wait_for(done.wait(), 30)
        for task in tasks:
            task.cancel()

    asyncio.run(main())


def test_a_key_added_while_it_is_served_runs_once_more_and_never_twice_at_once():
    queue, done, log = WorkQueue(), asyncio.Event(), []

    async def handle(key):
        log.append("start")
        if len(log) == 1:
            for _ in range(5):
                queue.add(key)
                await asyncio.sleep(0)
        else:
            done.set()
        log.append("end")

    queue.add("a")
    queue.add("a")
    serve(queue, handle, done)
    assert log == ["start", "end", "start", "end"]


def test_a_key_comes_back_after_a_failure_and_when_it_asks_to():
    queue, done, answers = WorkQueue(), asyncio.Event(), [OSError("down"), 0.0]

    async def handle(_):
        if not answers:
            return done.set()
        if isinstance(answer := answers.pop(0), Exception):
            raise answer
        return answer

    queue.add("a")
    serve(queue, handle, done, workers=1)
    assert answers == []


def test_slots_hold_the_limit_and_serve_urgent_nodes_first():
    free = {"v": 1, "w": 1}
    slots = Slots(free.get)
    assert slots.acquire("first", "v", 2)
    waiting = {"routine": 2, "gone": 0, "urgent": 0}
    assert not any(slots.acquire(node, "v", rank) for node, rank in waiting.items())
    assert slots.acquire("elsewhere", "w", 2)
    slots.release("gone")
    slots.release("first")
    assert not slots.acquire("latecomer", "v", 2)
    assert list(slots.grant()) == ["urgent"]
    assert slots.acquire("urgent", "v", 0)
    free["v"] = 3
    assert list(slots.grant()) == ["routine", "latecomer"]


def test_a_node_whose_rank_rises_moves_up_and_an_equal_one_keeps_its_place():
    free = {"v": 0}
    slots = Slots(free.get)
    for node, rank in [("a", 2), ("b", 2), ("c", 2), ("c", 0), ("a", 2)]:
        assert not slots.acquire(node, "v", rank)
    free["v"] = 3
    assert list(slots.grant()) == ["c", "a", "b"]


def test_the_throttle_allows_one_seconds_burst_and_then_keeps_to_the_rate():
    throttle = Throttle(4)
    assert [throttle.delay(100) for _ in range(6)] == [0, 0, 0, 0, 0.25, 0.5]
    assert [throttle.delay(900) for _ in range(5)] == [0, 0, 0, 0, 0.25]


def test_liveness_fails_while_some_work_is_stuck_and_names_it():
    now = [0]
    stalls = StallDetector(lambda: now[0])

    async def main():
        async with TestClient(TestServer(application([], lambda: False, stalls))) as client:

            async def ask(path):
                answer = await client.get(path)
                return answer.status, await answer.text()

            with stalls.during("node gpu-1"):
                now[0] = STUCK_SECONDS
                assert await ask("/healthz") == (200, "ok\n")
                now[0] += 1
                assert await ask("/healthz") == (500, "stuck on: node gpu-1\n")
            assert [(await ask(path))[0] for path in ("/healthz", "/readyz", "/metrics")] == [200, 503, 503]

    asyncio.run(main())
