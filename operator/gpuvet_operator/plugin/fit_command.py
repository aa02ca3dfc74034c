"""The options and help of `kubectl gpuvet fit`. It imports its work only when it runs."""

import sys
from typing import Any, NoReturn

import click

from gpuvet_operator.plugin.options import (
    cluster_options,
    in_cluster,
    output_option,
    parse_driver,
    parse_time_limit,
    selector_option,
)


def _glibc(text: str) -> str:
    from gpuvet.cli.parse import parse_glibc

    return parse_glibc(text)


def _only_one(_: click.Context, param: click.Parameter, values: tuple[str, ...]) -> str | None:
    from gpuvet.cli.parse import only_one

    return only_one(param.opts[0], values)


@click.command(short_help="Say on which nodes a program or image will run.")
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@click.option(
    "--driver",
    type=parse_driver,
    multiple=True,
    callback=_only_one,
    metavar="VERSION",
    help="Answer for this driver on every node: 580.95.05 or 580.",
)
@click.option(
    "--glibc",
    type=_glibc,
    multiple=True,
    callback=_only_one,
    metavar="VERSION",
    help="The glibc of the image that PATH will run in: 2.35.",
)
@click.option(
    "--timeout",
    type=parse_time_limit,
    default="30m",
    metavar="DURATION",
    help="Time allowed for reading PATH (default: 30m).",
)
@selector_option
@output_option
@cluster_options
def fit(
    paths: tuple[str, ...], selector: str | None, timeout: float, output: str, **assumed: Any
) -> NoReturn:
    """Judge a program against what was measured on each node, and print an affinity for those that fit.

    PATH is whatever `gpuvet inspect` takes: an ELF file, a wheel, a folder or an image. It is never run.

    Exits 0 if it fits every node, 1 if it will not run on one, and otherwise 3.
    """
    from gpuvet_operator.plugin.cache import ClusterCache
    from gpuvet_operator.plugin.fit import Assumed, show_fit

    view = in_cluster(lambda api: ClusterCache(api, selector=selector).load()).view()
    sys.exit(show_fit(view, paths, selector, Assumed(**assumed), timeout, output))
