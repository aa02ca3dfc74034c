"""The subcommands' options and help. Each imports its work only when it runs, so that --help is quick."""

import re
import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, NoReturn, TypeVar

import click

from gpuvet.model import durations

if TYPE_CHECKING:
    from gpuvet_operator.plugin.connection import Client

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

_LONGEST_WAIT_SECONDS = 7 * 86_400
_KUBECTL_FLAGS = "gpuvet.kubectl_flags"


def cluster_options(command: F) -> F:
    """They may stand before the subcommand or after it. The later one wins."""

    def keep(ctx: click.Context, param: click.Parameter, value: str | None) -> None:
        if value:
            ctx.meta.setdefault(_KUBECTL_FLAGS, {})[param.name] = f"--{param.name}={value}"

    kept: dict[str, Any] = {"callback": keep, "expose_value": False}
    kubeconfig = click.option(
        "--kubeconfig",
        type=click.Path(exists=True),
        metavar="FILE",
        help="Use this file, as kubectl does.",
        **kept,
    )
    context = click.option("--context", metavar="NAME", help="Use this context of the kubeconfig.", **kept)
    return kubeconfig(context(command))


def _in_cluster(act: Callable[["Client"], Awaitable[T]]) -> T:
    from gpuvet_operator.plugin.connection import with_cluster

    meta = click.get_current_context().meta
    return with_cluster(list(meta.get(_KUBECTL_FLAGS, {}).values()), act)


def _driver(text: str) -> str:
    from gpuvet.cli.parse import parse_driver

    return parse_driver(text)


def _glibc(text: str) -> str:
    from gpuvet.cli.parse import parse_glibc

    return parse_glibc(text)


def _selector(text: str) -> str:
    if not text.strip():  # as from a variable that is not set, which must not select every node
        raise ValueError("it is empty")
    return text


def _time_limit(text: str) -> float:
    return durations.time_limit(text, _LONGEST_WAIT_SECONDS)


def _allowance(text: str) -> str:
    if not re.fullmatch(r"[0-9]{1,9}|([0-9]{1,2}|100)%", text.strip()):
        raise ValueError(f"{text!r} is not a number of nodes such as 2, or a whole share such as 5%")
    return text.strip()


_output_option = click.option(
    "--output",
    "-o",
    type=click.Choice(["text", "json", "yaml"]),
    default="text",
    help="How to print the result.",
)
_selector_option = click.option(
    "--selector",
    "-l",
    type=_selector,
    metavar="LABELS",
    help="Only the nodes with these labels, as in kubectl.",
)


@click.command(short_help="Show the fleet, grouped by cause.")
@_selector_option
@click.option("--watch", "-w", is_flag=True, help="Print it again at each change, until interrupted.")
@_output_option
@cluster_options
def status(selector: str | None, watch: bool, output: str) -> NoReturn:
    """Show the GPU nodes grouped by cause, and each workload against groups of like nodes.

    Exits 0 if every node has passed, 1 if one has failed, and otherwise 3.
    """
    from gpuvet_operator.plugin.status import show_status

    sys.exit(_in_cluster(lambda api: show_status(api, selector, output, watch=watch)))


@click.command(short_help="Explain one node's verdict, with the evidence and the fix.")
@click.argument("node")
@_output_option
@cluster_options
def why(node: str, output: str) -> NoReturn:
    """Explain a node's verdict: the findings, their evidence, the fix, and whether it is current.

    Exits 0 if it has passed, 1 if it has failed, and 3 if it has no current verdict.
    """
    from gpuvet_operator.plugin.why import show_why

    sys.exit(_in_cluster(lambda api: show_why(api, node, output)))


@click.command(short_help="Ask for a new run, and wait for it if need be.")
@click.argument("nodes", nargs=-1, metavar="[NODE]...")
@_selector_option
@click.option("--all", "everything", is_flag=True, help="Every node that a GpuValidation selects.")
@click.option("--wait", is_flag=True, help="Wait for the results, and exit by them.")
@click.option(
    "--expect-driver",
    type=_driver,
    metavar="VERSION",
    help="A node with another driver fails. Give 580.95.05, or 580 for any of that branch.",
)
@click.option(
    "--max-failed",
    type=_allowance,
    metavar="N|N%",
    help="How many nodes may end without a pass (default: none). Waiting stops once more have failed.",
)
@click.option(
    "--allow-busy", is_flag=True, help="Accept a busy GPU's pass from earlier on this boot and driver."
)
@click.option(
    "--workload",
    "workloads",
    multiple=True,
    metavar="NAME",
    help="A node passes only once this entry of spec.workloads has too. May be repeated.",
)
@click.option("--all-workloads", is_flag=True, help="The same, for every workload that selects the node.")
@click.option("--timeout", type=_time_limit, metavar="DURATION", help="How long to wait (default: 30m).")
@_output_option
@cluster_options
def revalidate(
    nodes: tuple[str, ...], selector: str | None, everything: bool, wait: bool, output: str, **given: Any
) -> NoReturn:
    """Ask for a new run on the named nodes, on those that match -l, or on --all.

    With --wait, only results of this request count. It exits 0 if the nodes passed, 1 if too many failed,
    and 3 if too many have no verdict. Without it, it exits 0 once the operator has taken up the request.
    """
    policy = {name: value for name, value in given.items() if value}
    if sum(map(bool, (nodes, selector, everything))) != 1:
        raise click.UsageError("Give exactly one of: the names of nodes, -l, or --all.")
    if policy and not wait:
        flag = next(param.opts[0] for param in revalidate.params if param.name in policy)
        raise click.UsageError(f"{flag} needs --wait.")
    from gpuvet_operator.plugin.revalidate import request_runs
    from gpuvet_operator.plugin.rollout import RolloutPolicy

    sys.exit(
        _in_cluster(
            lambda api: request_runs(api, nodes, selector, RolloutPolicy(**policy) if wait else None, output)
        )
    )


@click.command(short_help="Say on which nodes a program or image will run.")
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@click.option(
    "--driver",
    type=_driver,
    metavar="VERSION",
    help="Answer for this driver on every node: 580.95.05 or 580.",
)
@click.option(
    "--glibc", type=_glibc, metavar="VERSION", help="The glibc of the image that PATH will run in: 2.35."
)
@click.option(
    "--timeout",
    type=_time_limit,
    default="30m",
    metavar="DURATION",
    help="Time allowed for reading PATH (default: 30m).",
)
@_selector_option
@_output_option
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

    view = _in_cluster(lambda api: ClusterCache(api, selector=selector).load()).view()
    sys.exit(show_fit(view, paths, selector, Assumed(**assumed), timeout, output))


@click.command(short_help="Remove all that gpuvet has put into the cluster.")
@click.option("--dry-run", is_flag=True, help="Only list what would be removed.")
@click.option("--namespace", "-n", help="Remove pods and the Lease only here. The default is everywhere.")
@click.option("--after-uninstall-of", "deployment", hidden=True)
@click.option("--gating/--no-gating", default=True, hidden=True)
@_output_option
@cluster_options
def cleanup(
    dry_run: bool, namespace: str | None, deployment: str | None, gating: bool, output: str
) -> NoReturn:
    """Remove gpuvet's labels, conditions and taints from every node, and its pods, reports and Lease.

    Stop the operator first. GpuValidations and CRDs stay. Exits 0 if all is gone, and 2 if not.
    """
    from gpuvet_operator.plugin.cleanup import after_uninstall, clean_up

    if deployment and not dry_run:
        sys.exit(_in_cluster(lambda api: after_uninstall(api, namespace, deployment, output, lift=gating)))
    sys.exit(_in_cluster(lambda api: clean_up(api, namespace, output, dry_run=dry_run)))


COMMANDS = [status, why, revalidate, fit, cleanup]
