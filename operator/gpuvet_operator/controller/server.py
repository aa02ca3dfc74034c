"""/metrics and the probes. They share the operator's event loop, so an answer shows that it is running."""

from collections.abc import AsyncIterator, Callable, Sequence

from aiohttp import web
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from gpuvet_operator.controller.exposition import CONTENT_TYPE
from gpuvet_operator.kube.stall_detector import StallDetector


async def _chunks(texts: Sequence[str]) -> AsyncIterator[bytes]:
    """A large fleet has megabytes of metrics, and sending them at once would copy them several times."""
    for text in texts:
        yield text.encode()


def application(
    sources: Sequence[Callable[[], list[str]]], synced: Callable[[], bool], stalls: StallDetector
) -> web.Application:
    process = CollectorRegistry()
    ProcessCollector(registry=process)

    async def ready(_: web.Request) -> web.Response:
        if not synced():
            raise web.HTTPServiceUnavailable(text="still reading the cluster\n")
        return web.Response(text="ok\n")

    async def metrics(request: web.Request) -> web.Response:
        await ready(request)  # half-read caches would show every failure as cured
        texts = [*(part for source in sources for part in source()), generate_latest(process).decode()]
        return web.Response(body=_chunks(texts), headers={"Content-Type": CONTENT_TYPE})

    async def alive(_: web.Request) -> web.Response:
        if stuck := stalls.stuck():
            raise web.HTTPInternalServerError(text=f"stuck on: {', '.join(stuck)}\n")
        return web.Response(text="ok\n")

    app = web.Application()
    app.add_routes([web.get("/metrics", metrics), web.get("/healthz", alive), web.get("/readyz", ready)])
    return app


async def serve(app: web.Application, host: str | None, port: int) -> None:
    """Start the server, which runs until the process ends."""
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, host, port).start()
