"""The `gpuvet-operator` command: wires the parts together."""

import argparse
import asyncio
import logging
import os
import signal
from datetime import UTC, datetime
from functools import partial
from typing import NoReturn

from kubernetes.aio.config import ConfigException
from pydantic import ValidationError

from gpuvet import __version__
from gpuvet_operator.model.config import Config
from gpuvet_operator.runtime.api import Api
from gpuvet_operator.runtime.cluster import Cluster
from gpuvet_operator.runtime.reconcile import TRANSPORT_ERRORS, Reconciler
from gpuvet_operator.runtime.server import serve
from gpuvet_operator.runtime.status import keep_statuses
from gpuvet_operator.runtime.watches import start_watches

logger = logging.getLogger("gpuvet_operator")

_CONFIG_VARIABLE = "GPUVET_VALIDATOR"
_WORKERS = 8
_RESYNC_SECONDS, _RESYNC_RETRY_SECONDS = 600, 5


async def _resync(cluster: Cluster, api: Api) -> None:
    while True:
        try:
            return await cluster.resync(api)
        except TRANSPORT_ERRORS as error:
            logger.warning("Cannot list the cluster (are the CRDs and RBAC installed?): %r", error)
            await asyncio.sleep(_RESYNC_RETRY_SECONDS)


async def _keep_resyncing(cluster: Cluster, api: Api) -> None:
    while True:
        await asyncio.sleep(_RESYNC_SECONDS)
        await _resync(cluster, api)


async def operate(config: Config, host: str | None, port: int) -> NoReturn:
    cluster, api, clock = Cluster(config), await Api.connect(), partial(datetime.now, UTC)
    # As a container's first process, it would otherwise ignore SIGTERM until kopf takes over.
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, os._exit, 0)
    await serve(cluster, host, port)
    # Acting on half-read caches would wipe labels and repeat runs. Waiting here also means that the CRDs
    # exist before kopf looks for them, which it does only once.
    await _resync(cluster, api)
    logger.info("gpuvet %s sees %d nodes", __version__, len(cluster.nodes.items))
    reconciler = Reconciler(cluster, api, clock)
    chores = [cluster.queue.work(reconciler) for _ in range(_WORKERS)]
    chores += [keep_statuses(cluster, api, clock), _keep_resyncing(cluster, api)]
    tasks = [*await start_watches(cluster), *map(asyncio.create_task, chores)]
    ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    errors = [error for task in ended if not task.cancelled() and (error := task.exception())]
    for error in errors:
        logger.error("Stopping, to be started afresh", exc_info=error)
    # All state is in the cluster, so there is nothing to save. kopf's own shutdown can hang after a watch
    # has failed, which would leave a ready pod that does nothing.
    os._exit(1 if errors else 0)


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="gpuvet-operator",
        description=f"The gpuvet operator. It reads the validator pod's settings from {_CONFIG_VARIABLE}.",
    )
    parser.add_argument("--host", help="address for /metrics and the probes (default: all)")
    parser.add_argument("--port", type=int, default=8080)
    parser.add_argument("--log-level", choices=["debug", "info", "warning", "error"], default="info")
    args = parser.parse_args()
    logging.basicConfig(
        level=args.log_level.upper(), format="%(asctime)s %(levelname)s %(name)s: %(message)s"
    )
    logging.getLogger("kopf.objects").setLevel(logging.WARNING)  # it logs every event
    try:
        config = Config.model_validate_json(os.environ.get(_CONFIG_VARIABLE, "{}"))
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, e['loc'])) or 'value'}: {e['msg']}" for e in error.errors())
        parser.error(f"{_CONFIG_VARIABLE} is not valid: {'; '.join(problems)}")
    try:
        asyncio.run(operate(config, args.host, args.port))
    except ConfigException as error:
        parser.error(f"cannot find a cluster to log in to: {error}")
