"""Whether pods can get the node's GPUs, from its device plugin or its DRA driver."""

from dataclasses import dataclass
from datetime import timedelta

from gpuvet.model.reasons import Reason, Verdict
from gpuvet.model.report import Check, Finding, finding
from gpuvet_operator.api.dra import DraOffer
from gpuvet_operator.api.node import Node
from gpuvet_operator.api.record import Record

# These two are short enough for the alert to fire within two minutes, scrape and evaluation included.
_UNHEALTHY_GRACE = timedelta(seconds=30)
_RESTART_GRACE = timedelta(seconds=60)  # none is allocatable while the plugin restarts
# On a new node, the plugin starts after the toolkit and so after our first pass.
_NO_PLUGIN_GRACE = timedelta(seconds=90)
# A kubelet keeps a resource's capacity for five minutes after new MIG or sharing settings have replaced it.
_REPLACED_GRACE = timedelta(minutes=6)


@dataclass(frozen=True)
class Unallocatable:
    finding: Finding
    grace: timedelta  # how long it must last to be reported


def plugin_is_off(node: Node) -> bool:
    """Say whether the absence of NVIDIA's device plugin would be intended."""
    return node.deploy_label("device-plugin") == "false" or node.uses_dra or node.has_other_plugin


def unallocatable(record: Record, node: Node) -> Unallocatable | None:
    if node.shortfalls and (node.advertises_gpus or not plugin_is_off(node)):
        return Unallocatable(_marked_unhealthy(node), shortfall_grace(node))
    return Unallocatable(_not_offered(node), _NO_PLUGIN_GRACE) if _nothing_offers_gpus(record, node) else None


def shortfall_grace(node: Node) -> timedelta:
    if any(each.allocatable for each in node.shortfalls):
        return _UNHEALTHY_GRACE
    return _REPLACED_GRACE if node.advertises_gpus else _RESTART_GRACE


def _marked_unhealthy(node: Node) -> Finding:
    counts = " and ".join(f"{s.allocatable} of its {s.capacity} {s.resource}" for s in node.shortfalls)
    cause = "marked the rest unhealthy, as it does after an Xid"
    if not all(each.allocatable for each in node.shortfalls):
        cause = f"stopped, or has {cause}"
    text = f"Pods on the node can get {counts}. The device plugin has {cause}."
    return finding(Check.CLUSTER, Reason.GPU_NOT_ALLOCATABLE, text, resources=node.shortfalls)


def _nothing_offers_gpus(record: Record, node: Node) -> bool:
    offered = node.advertises_gpus or node.has_other_plugin or node.dra.has_devices
    if offered or node.deploy_label("device-plugin") == "false":
        return False
    if node.dra is DraOffer.UNKNOWN:  # DRA may offer them, so only a plugin that has gone is reported
        return record.state.advertised
    # No plugin starts on a node whose driver is broken, and that failure says more.
    run = record.state.last_run
    return record.state.advertised or bool(record.gpus and run and run.verdict is not Verdict.FAILED)


def _not_offered(node: Node) -> Finding:
    text = "The node has GPUs, but neither a device plugin nor a DRA driver offers any to pods."
    fix = (
        "Check the NVIDIA DRA driver's kubelet plugin on the node."
        if node.deploys("dra-driver")
        else "Start NVIDIA's device plugin or DRA driver on the node. If pods are not meant to request "
        "its GPUs, label it nvidia.com/gpu.deploy.device-plugin=false."
    )
    return finding(Check.CLUSTER, Reason.GPU_NOT_ALLOCATABLE, text, fix=fix)
