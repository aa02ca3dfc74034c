"""/metrics and the probes. They share the operator's event loop, so an answer shows that it turns."""

from aiohttp import web
from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.exposition import choose_encoder

from gpuvet_operator.runtime.cluster import Cluster
from gpuvet_operator.runtime.metrics import FleetCollector


async def serve(cluster: Cluster, host: str | None, port: int) -> None:
    """Start the server, which runs until the process ends."""
    registry = CollectorRegistry()
    registry.register(FleetCollector(cluster.fleets))
    ProcessCollector(registry=registry)

    def require_sync() -> None:
        # Half-read caches would show every failure as cured.
        if not cluster.synced:
            raise web.HTTPServiceUnavailable(text="still reading the cluster\n")

    async def metrics(request: web.Request) -> web.Response:
        require_sync()
        encoder, content_type = choose_encoder(request.headers.get("Accept", ""))
        return web.Response(body=encoder(registry), headers={"Content-Type": content_type})

    async def alive(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def ready(request: web.Request) -> web.Response:
        require_sync()
        return await alive(request)

    app = web.Application()
    app.add_routes([web.get("/metrics", metrics), web.get("/healthz", alive), web.get("/readyz", ready)])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, host, port).start()
