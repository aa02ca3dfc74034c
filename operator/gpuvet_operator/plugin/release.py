"""`kubectl gpuvet release`: deletes GpuQuarantines. The operator then starts a run on the GPUs' nodes."""

from dataclasses import dataclass
from http import HTTPStatus

from gpuvet.cli.console import print_block
from gpuvet.model.reasons import Reason
from gpuvet.model.text import some
from gpuvet_operator.api.quarantine import Quarantine
from gpuvet_operator.kube.client import QUARANTINES, ApiError
from gpuvet_operator.plugin.cache import ClusterCache, load_named_nodes
from gpuvet_operator.plugin.connection import Client
from gpuvet_operator.plugin.output import Refused, emit
from gpuvet_operator.plugin.screen import print_warnings
from gpuvet_operator.plugin.view import View, obstacle


@dataclass(frozen=True)
class ReleasedGpu:
    uuid: str
    node: str | None
    reason: Reason | None


@dataclass(frozen=True)
class Release:
    released: list[ReleasedGpu]
    warnings: tuple[str, ...]


async def release_gpus(api: Client, typed: str, output: str) -> int:
    held = await _quarantines(api)
    chosen = await _chosen(api, typed.strip(), held)
    nodes = sorted({each.node for each in chosen if each.node})
    warnings = _obstacles((await ClusterCache(api, only=nodes).load()).view(), nodes) if nodes else ()
    for each in chosen:
        try:
            await api.send("DELETE", QUARANTINES.path(each.name))
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
    gpus = [ReleasedGpu(each.spec.uuid or each.name, each.node, each.spec.reason) for each in chosen]
    emit(Release(gpus, warnings), output, _print)
    return 0


async def _quarantines(api: Client) -> dict[str, Quarantine]:
    try:
        return {body["metadata"]["name"]: Quarantine.from_json(body) async for body in api.list(QUARANTINES)}
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        raise Refused(
            f"the cluster at {api.server} lacks the GpuQuarantine CRD. Upgrade gpuvet's chart, and try again"
        ) from None


async def _chosen(api: Client, typed: str, held: dict[str, Quarantine]) -> list[Quarantine]:
    """A node may be named like a GPU, and may have been deleted."""
    name = typed.rpartition("/")[2]
    if name.lower() in held:
        return [held[name.lower()]]
    in_node = {each.name for each in held.values() if each.node == name}
    if (
        not in_node
        and (name.startswith(("GPU-", "MIG-")) or name.count("-") == 5)
        and name not in await api.node_names()
    ):
        others = f"These are: {some(sorted(held))}." if held else "No GPU is."
        raise Refused(f"{name!r} is not a node or a quarantined GPU. {others}")
    cache = await (ClusterCache(api, only=[name]).load() if in_node else load_named_nodes(api, [typed]))
    in_node |= {hold.name for record in cache.view().records.values() for hold in record.quarantined}
    if chosen := [held[each] for each in sorted(in_node) if each in held]:
        return chosen
    raise Refused(f"no GpuQuarantine holds a GPU of {name}. List them all with: kubectl get gpuquarantines")


def _obstacles(view: View, nodes: list[str]) -> tuple[str, ...]:
    whys = {name: obstacle(*view.members[name]) for name in nodes if name in view.members}
    return (*view.warnings, *(f"No run can start yet on {name}. {why}" for name, why in whys.items() if why))


def _print(done: Release) -> None:
    for gpu in done.released:
        print_block("info", f"Released {gpu.uuid}" + (f" in {gpu.node}" if gpu.node else ""))
    print_warnings(done.warnings)
    for node in sorted({gpu.node for gpu in done.released if gpu.node}):
        print_block("info", f"A new run decides the verdict. Follow it with: kubectl gpuvet why {node}")
