"""The `gpuvet-operator` command."""

import argparse
import asyncio
import logging
import os

from gpuvet_operator.controller import footprint

_CONFIG_VARIABLE = "GPUVET_VALIDATOR"


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="gpuvet-operator",
        description=f"The gpuvet operator. It reads the validator pod's settings from {_CONFIG_VARIABLE}.",
    )
    parser.add_argument("--host", help="address for /metrics and the probes (default: all)")
    parser.add_argument("--port", type=int, default=8080)
    parser.add_argument("--log-level", choices=["debug", "info", "warning", "error"], default="info")
    parser.add_argument("--writes-per-second", type=float, default=50, help="to the API server (default: 50)")
    args = parser.parse_args()
    if not args.writes_per_second >= 1:
        parser.error("--writes-per-second must be at least 1")
    logging.basicConfig(
        level=args.log_level.upper(), format="%(asctime)s %(levelname)s %(name)s: %(message)s"
    )
    logging.getLogger("kopf.objects").setLevel(logging.WARNING)  # it logs every event
    footprint.before_imports()
    try:
        from kubernetes.aio.config import ConfigException
        from pydantic import ValidationError

        from gpuvet_operator.api.config import Config
        from gpuvet_operator.controller.startup import operate
    except ModuleNotFoundError as error:
        parser.error(
            f"{error.name} is missing. Install gpuvet with its extra: pip install 'gpuvet[operator]'"
        )
    try:
        config = Config.model_validate_json(os.environ.get(_CONFIG_VARIABLE, "{}"))
    except ValidationError as error:
        problems = (f"{'.'.join(map(str, e['loc'])) or 'value'}: {e['msg']}" for e in error.errors())
        parser.error(f"{_CONFIG_VARIABLE} is not valid: {'; '.join(problems)}")
    footprint.after_imports()
    try:
        asyncio.run(operate(config, args.host, args.port, args.writes_per_second))
    except ConfigException as error:
        parser.error(f"cannot find a cluster to log in to: {error}")
