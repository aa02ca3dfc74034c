"""The cache, when watches, answers to writes and full lists race."""

import asyncio

from gpuvet_operator.kube.store import Store, TolerantStore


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


def test_the_operators_store_outlives_an_object_that_it_cannot_read():
    store = TolerantStore(lambda body: int(body["value"]), lambda *_: None)
    for version, value in enumerate(("1", "junk"), 1):
        store.put({"metadata": {"name": "a", "resourceVersion": version}, "value": value})
    assert (store.items, store.unreadable) == ({"a": 1}, {"a"})
    store.forget("a", "2")
    assert (store.items, store.unreadable) == ({}, set())
