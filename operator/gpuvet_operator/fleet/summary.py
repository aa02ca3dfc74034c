"""A GpuValidation's status: its nodes, counted. Its size does not grow with the fleet."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from gpuvet.model.codec import encode
from gpuvet.model.reasons import Reason, Verdict
from gpuvet.model.report import position
from gpuvet.model.text import plain
from gpuvet_operator.api.names import Json
from gpuvet_operator.api.record import WorkloadResult
from gpuvet_operator.fleet.ownership import STATES, WORKLOAD_STATES, Fleet, Gating, Member
from gpuvet_operator.nodes.labels_and_conditions import label_faults

MOST_LISTED = 50


def _workload_status(name: str, tried: Sequence[tuple[str, WorkloadResult | None]]) -> Json:
    states = Counter(state for state, _ in tried)
    worst = "failed" if states["failed"] else "unknown"
    reason = _commonest(result.reason for state, result in tried if result and state == worst)
    return {"name": name, "total": len(tried), **{s: states[s] for s in WORKLOAD_STATES}, "reason": reason}


def _workloads_ready(workloads: Sequence[Json]) -> Json:
    for key, status, reason in (
        ("failed", "False", "WorkloadsFailed"),
        ("pending", "Unknown", "Validating"),
        ("unknown", "Unknown", "WorkloadsUnknown"),
    ):
        if which := [each["name"] for each in workloads if each[key]]:
            return _condition("WorkloadsReady", status, reason, f"On some nodes {key}: {', '.join(which)}.")
    if which := [each["name"] for each in workloads if not each["passed"]]:
        return _condition("WorkloadsReady", "Unknown", "NoNodes", f"Tried on no node: {', '.join(which)}.")
    return _condition("WorkloadsReady", "True", "AllWorkloadsPassed", "Each passed wherever its node has.")


def _condition(kind: str, status: str, reason: str, message: str) -> Json:
    return {"type": kind, "status": status, "reason": reason, "message": message}


def validation_status(fleet: Fleet, now: datetime) -> Json:
    counts, gating, tainting = fleet.counts(), fleet.gating(), fleet.job.validation.spec.taint
    gates = tainting.enabled or gating.tainted or gating.gated
    workloads = [_workload_status(name, tried) for name, tried in fleet.workloads().items()]
    conditions = [_ready(fleet, counts), _overlap(fleet)]
    conditions += [_gating(fleet, gating)] if gates else []
    conditions += [_workloads_ready(workloads)] if workloads else []
    troubled = sorted(
        (m for m in fleet.members if m.record.reason),
        key=lambda m: (m.record.verdict is not Verdict.FAILED, m.busy, m.node.name),
    )
    drivers = Counter(m.record.driver_version for m in fleet.members if m.record.driver_version)
    status = {
        "observedGeneration": fleet.job.validation.generation,
        "conditions": [_stamp(c, fleet, now) for c in conditions],
        "nodes": counts,
        "workloads": workloads or None,
        "reason": _leading_reason(troubled)
        or _commonest(f.reason for m in fleet.members for f in label_faults(m.record)),
        "reasons": dict(Counter(str(m.record.reason) for m in troubled)),
        "driverVersions": dict(sorted(drivers.items(), key=lambda pair: (-pair[1], pair[0]))[:MOST_LISTED]),
        "failingNodes": [
            {
                "name": m.node.name,
                "verdict": m.record.verdict,
                "reason": m.record.reason,
                "message": plain(m.record.findings[0].message, 300),
            }
            for m in troubled[:MOST_LISTED]
            if not m.busy
        ],
    }
    if gates:
        counted = {key: value for key, value in encode(gating).items() if isinstance(value, int)}
        would = gating.next_to_taint if tainting.dry_run else None
        status["taints"] = counted | {"wouldTaint": would and would[:MOST_LISTED]}
    return dict(encode(status))


def _leading_reason(troubled: Sequence[Member]) -> Reason | None:
    worst = [(m.record.verdict, m.busy) for m in troubled[:1]]
    return _commonest(m.record.reason for m in troubled if (m.record.verdict, m.busy) in worst)


def _commonest(reasons: Iterable[Reason | None]) -> Reason | None:
    """Of equally common reasons, return the deepest."""
    counts = Counter(filter(None, reasons))
    return min(counts, key=lambda reason: (-counts[reason], position(reason), reason), default=None)


def _ready(fleet: Fleet, counts: Mapping[str, int]) -> Json:
    total = counts["total"]
    message = f"Of {total} nodes: " + ", ".join(f"{counts[s]} {s}" for s in STATES if counts[s]) + "."
    if total == 0:
        status, reason, message = "False", "NoNodes", "It owns no NVIDIA GPU node."
    elif counts["failed"]:
        status, reason = "False", "NodesFailed"
    elif counts["pending"]:
        status, reason = "Unknown", "Suspended" if fleet.job.validation.spec.suspend else "Validating"
    elif counts["unknown"]:
        status, reason = "Unknown", "NodesBusy" if counts["busy"] == counts["unknown"] else "NodesUnknown"
    else:
        status, reason = "True", "AllNodesPassed"
    return _condition("Ready", status, reason, message)


def _overlap(fleet: Fleet) -> Json:
    if not fleet.taken_by:
        status, reason, message = "False", "NoOverlap", "It owns every node that it selects."
    else:
        owners = ", ".join(f"{name} ({count})" for name, count in sorted(fleet.taken_by.items()))
        status, reason = "True", "OwnedByOlder"
        message = plain(f"Older GpuValidations own {fleet.taken_by.total()} of its nodes: {owners}.")
    return _condition("Overlap", status, reason, message)


def _gating(fleet: Fleet, gating: Gating) -> Json:
    tainting = fleet.job.validation.spec.taint
    spent = f"{gating.over_budget} more have failed, and stay open since the budget is {gating.budget}."
    only_shows = tainting.enabled and tainting.dry_run and not (gating.tainted or gating.gated)
    if not fleet.job.config.may_taint and not only_shows:
        state = ("False", "NotPermitted", "No taint is added or lifted: set gating.enabled in the chart.")
    elif not tainting.enabled:
        state = ("False", "Disabled", "spec.taint.enabled is false, so taints are only lifted.")
    elif tainting.dry_run:
        text = f"It would taint {len(gating.next_to_taint)} nodes."
        state = ("False", "DryRun", f"{text} {spent}" if gating.over_budget else text)
    elif gating.over_budget:
        state = ("False", "BudgetSpent", f"{gating.tainted} nodes are tainted. {spent}")
    else:
        state = ("True", "WithinBudget", f"{gating.tainted} nodes are tainted, of at most {gating.budget}.")
    return _condition("Gating", *state)


def _stamp(condition: Json, fleet: Fleet, now: datetime) -> Json:
    validation = fleet.job.validation
    same = (
        old["lastTransitionTime"]
        for old in validation.status.get("conditions", [])
        if (old["type"], old["status"]) == (condition["type"], condition["status"])
    )
    return condition | {"observedGeneration": validation.generation, "lastTransitionTime": next(same, now)}
