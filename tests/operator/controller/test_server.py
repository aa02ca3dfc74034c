"""The liveness and readiness probes."""

import asyncio

from aiohttp.test_utils import TestClient, TestServer

from gpuvet_operator.controller.exposition import CONTENT_TYPE
from gpuvet_operator.controller.server import application
from gpuvet_operator.kube.stall_detector import STUCK_SECONDS, StallDetector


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


def test_metrics_longer_than_one_chunk_arrive_whole():
    first, second = 'a{model="é"} 1.0\n' * 20_000, "b 2.0\n"

    async def main():
        app = application([lambda: [first, ""], lambda: [second]], lambda: True, StallDetector())
        async with TestClient(TestServer(app)) as client:
            answer = await client.get("/metrics")
            assert answer.headers["Content-Type"] == CONTENT_TYPE
            assert (await answer.text()).startswith(first + second + "# HELP process_")

    asyncio.run(main())
