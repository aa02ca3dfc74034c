"""Findings that come from the Node object. They are worked out anew at each change, with no pod."""

from dataclasses import replace
from datetime import datetime, timedelta

from gpuvet.reasons import Reason
from gpuvet.report import Check, finding
from gpuvet.rules.labels import label_findings
from gpuvet_operator.model.node import Node
from gpuvet_operator.model.record import Record

# Long enough for a device plugin to restart, or for a node to boot and load its driver.
ADVERTISING_GRACE = timedelta(minutes=10)


def audit(record: Record, node: Node, now: datetime) -> Record:
    measured = record.measured()
    if measured is None:
        return record
    record = _follow_advertising(record, node, now)
    findings = label_findings(node.labels, record.driver_version, record.cuda_version)
    since = record.state.unadvertised_since
    if since and now >= since + ADVERTISING_GRACE:
        text = f"The node has advertised no GPU since {since:%Y-%m-%d %H:%M} UTC."
        findings.append(finding(Check.CLUSTER, Reason.GPUS_NOT_ADVERTISED, text, since=since))
    return record.showing(measured.adding(findings))


def _follow_advertising(record: Record, node: Node, now: datetime) -> Record:
    """Only a node that once advertised GPUs can stop: under DRA, none ever does."""
    state = record.state
    advertised = state.advertised or bool(node.advertises_gpus)
    missing = advertised and node.ready and not node.advertises_gpus
    since = (state.unadvertised_since or now.replace(microsecond=0)) if missing else None
    return replace(record, state=replace(state, advertised=advertised, unadvertised_since=since))
