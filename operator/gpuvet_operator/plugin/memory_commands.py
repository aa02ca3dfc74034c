"""The options and help of `history` and `release`."""

import sys
from typing import NoReturn

import click

from gpuvet_operator.plugin.options import cluster_options, in_cluster, output_option


@click.command(short_help="Show how one node's verdict has changed.")
@click.argument("node")
@output_option
@cluster_options
def history(node: str, output: str) -> NoReturn:
    """Show a node's last 20 changes of verdict or reason, newest first.

    Exits 0 if it has passed, 1 if it has failed, and 3 if it has no current verdict.
    """
    from gpuvet_operator.plugin.history import show_history

    sys.exit(in_cluster(lambda api: show_history(api, node, output)))


@click.command(short_help="Release a GPU, or all of a node's, from quarantine.")
@click.argument("target", metavar="NODE|UUID")
@output_option
@cluster_options
def release(target: str, output: str) -> NoReturn:
    """Delete the GpuQuarantine of one GPU, or of every GPU in a node. A new run then decides the verdict.

    Exits 0 once they are released, and 2 if no such GPU is quarantined.
    """
    from gpuvet_operator.plugin.release import release_gpus

    sys.exit(in_cluster(lambda api: release_gpus(api, target, output)))
