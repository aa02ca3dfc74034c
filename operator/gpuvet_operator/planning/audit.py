"""Findings that come from the Node object. They are worked out anew at each change, with no pod."""

from dataclasses import replace
from datetime import datetime, timedelta

from gpuvet.reasons import Reason
from gpuvet.report import Check, finding
from gpuvet.rules.labels import VERSION_LABELS, has_version_labels, label_findings
from gpuvet_operator.model.node import Node
from gpuvet_operator.model.record import Record, State

# Long enough for a device plugin or feature discovery to restart, or for a node to boot and load its driver.
GRACE = timedelta(minutes=10)
_DEPLOY_DISCOVERY = "nvidia.com/gpu.deploy.gpu-feature-discovery"  # set by the GPU Operator


def audit(record: Record, node: Node, discovery: bool, now: datetime) -> Record:
    measured = record.measured()
    if measured is None:
        return record
    state = _follow_absences(record, node, discovery, now)
    gpus = record.gpus or ()
    findings = label_findings(
        node.labels, record.driver_version, record.cuda_version, gpus, node.gpu_capacity
    )
    if (since := state.unadvertised_since) and now >= since + GRACE:
        text = f"The node has advertised no GPU since {since:%Y-%m-%d %H:%M} UTC."
        findings.append(finding(Check.CLUSTER, Reason.GPUS_NOT_ADVERTISED, text, since=since))
    if (since := state.unlabelled_since) and now >= since + GRACE:
        text = f"The node has had none of the nvidia.com/cuda.* labels since {since:%Y-%m-%d %H:%M} UTC."
        labels = [{"label": VERSION_LABELS[0], "measured": record.driver_version}]
        findings.append(finding(Check.CLUSTER, Reason.LABELS_MISSING, text, since=since, labels=labels))
    return replace(record, state=state).showing(measured.adding(findings))


def grace_ends(state: State) -> list[datetime]:
    return [since + GRACE for since in (state.unadvertised_since, state.unlabelled_since) if since]


def _follow_absences(record: Record, node: Node, discovery: bool, now: datetime) -> State:
    def since(start: datetime | None, absent: bool) -> datetime | None:
        return (start or now.replace(microsecond=0)) if absent and node.ready else None

    state = record.state
    # Only a node that once advertised GPUs can stop: under DRA, none ever does.
    advertised = state.advertised or bool(node.advertises_gpus)
    deployed = node.labels.get(_DEPLOY_DISCOVERY)
    labels_due = record.driver_version is not None and (discovery if deployed is None else deployed == "true")
    return replace(
        state,
        advertised=advertised,
        unadvertised_since=since(state.unadvertised_since, advertised and not node.advertises_gpus),
        unlabelled_since=since(state.unlabelled_since, labels_due and not has_version_labels(node.labels)),
    )
