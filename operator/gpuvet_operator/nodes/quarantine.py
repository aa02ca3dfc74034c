"""Which GPUs a run puts into quarantine or clears, and which quarantined GPUs are in the node.

A GPU is in the node if a run has seen it there. It is also taken to be in the node where it was last seen,
until a run lists all of that node's GPUs without it. So neither a reboot nor registering again frees it.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from gpuvet.model.codec import is_known
from gpuvet.model.facts import Outcome
from gpuvet.model.reasons import Reason, Trait, Verdict
from gpuvet.model.report import Finding
from gpuvet.model.text import plain
from gpuvet_operator.api.node import Node
from gpuvet_operator.api.quarantine import Quarantine, Quarantines, QuarantineSpec
from gpuvet_operator.api.record import Hold, Record
from gpuvet_operator.api.request import Run
from gpuvet_operator.nodes.freshness import after_release
from gpuvet_operator.nodes.gpu_faults import FAILURES_TO_QUARANTINE, WINDOW, count_faults
from gpuvet_operator.nodes.inventory import MOST_GPUS, faulty_gpus, gpus_seen, gpus_with, lists_every_gpu

ByName = dict[str, Quarantine]


@dataclass(frozen=True)
class Followed:
    record: Record
    save: tuple[Quarantine, ...] = ()
    delete: tuple[str, ...] = ()


def follow_quarantines(record: Record, node: Node, run: Run | None, cluster: Quarantines) -> Followed:
    """`run` is the one that has just ended, if one has."""
    run = run or _failure_from_before_quarantines(record)
    if not (run or record.quarantined or cluster.by_name):
        return Followed(record)
    found: list[QuarantineSpec] = [hold.unsaved for hold in record.quarantined if hold.unsaved]
    if run:
        record, new = _learn(record, run, node)
        found += new
    uuids = {uuid.lower(): uuid for uuid in known_gpus(record)}
    stored = _stored(record, node, uuids, cluster)
    wanted = dict(stored)
    for spec in found:
        name = (spec.uuid or "").lower()
        wanted[name] = _stricter(wanted.get(name), Quarantine(name, spec, node.name))
    verified = {uuid.lower() for uuid in _verified(record, run)} if run else set()
    if run:
        wanted = _moved(_not_cleared(wanted, verified, run.report.facts.driver_version), node, run)
    wanted = {n: replace(q, node=node.name) if n in uuids and not q.node else q for n, q in wanted.items()}
    if not cluster.available:  # nothing can be cleared, and what is new waits in the report
        unsaved = {n: q for n, q in wanted.items() if n not in stored or q.spec != stored[n].spec}
        return Followed(_holding(record, node, uuids, stored | unsaved, unsaved))
    gone = (hold for hold in record.quarantined if hold.name not in cluster.by_name and not hold.unsaved)
    # One that this run has verified needs no other run: we may have just cleared it ourselves.
    if released := [hold.uuid for hold in gone if hold.name not in wanted and hold.name not in verified]:
        record = after_release(record, released)
    return Followed(
        _holding(record, node, uuids, wanted, {}),
        tuple(each for name, each in wanted.items() if each != stored.get(name)),
        tuple(name for name in stored if name not in wanted),
    )


def known_gpus(record: Record) -> tuple[str, ...]:
    """A report from before quarantines has UUIDs only in its results."""
    uuids, results = record.state.gpu_uuids, record.state.gpu_results
    return (results.verified if results else ()) if uuids is None else uuids


def about_its_gpus(record: Record) -> Record | None:
    """Return what still holds if the node registers again, and is in no GpuQuarantine."""
    faults, unsaved = record.state.gpu_faults, tuple(hold for hold in record.quarantined if hold.unsaved)
    return Record().with_state(gpu_faults=faults, quarantined=unsaved or None) if faults or unsaved else None


def _failure_from_before_quarantines(record: Record) -> Run | None:
    """An earlier version's WrongResult must not clear with the first pass after the upgrade."""
    last, at = record.state.last_run, record.measured_at
    if record.state.gpu_uuids is not None or record.reason is not Reason.WRONG_RESULT:
        return None
    measured = record.measured()
    if not (last and at and measured):
        return None
    return Run(last.request, last.pod_uid, at, replace(measured, facts=record.read_facts()))


def _learn(record: Record, run: Run, node: Node) -> tuple[Record, list[QuarantineSpec]]:
    """Return the record with the GPUs and failures that the run saw, and the quarantines that follow."""
    report, facts, at = run.report, run.report.facts, run.at.replace(microsecond=0)
    complete, seen, faults = lists_every_gpu(report), gpus_seen(report), list(faulty_gpus(report))
    uuids = seen if complete else tuple(dict.fromkeys((*seen, *(record.state.gpu_uuids or ()))))[:MOST_GPUS]
    record = record.with_state(gpu_uuids=uuids)
    wrong = {uuid: found for uuid, found in faults if found.reason is Reason.WRONG_RESULT}
    failing = {uuid: found for uuid, found in reversed(faults) if found.reason is not Reason.WRONG_RESULT}
    counts, too_often = count_faults(record.state.gpu_faults or (), failing, _recovered(record, run), at)
    driver = facts.driver_version
    suspects = (driver,) if driver and complete and len(seen) > 1 and wrong.keys() == set(seen) else None

    def spec(uuid: str, found: Finding, lead: str, drivers: tuple[str, ...] | None) -> QuarantineSpec:
        return QuarantineSpec(uuid, found.reason, plain(lead + found.message), at, node.name, driver, drivers)

    often = f"It failed {FAILURES_TO_QUARANTINE} times within {WINDOW.days} days. The last time: "
    specs = [spec(uuid, found, "", suspects) for uuid, found in wrong.items()]
    specs += [spec(uuid, failing[uuid], often, None) for uuid in too_often]
    return record.with_state(gpu_faults=counts or None), specs


def _verified(record: Record, run: Run) -> set[str]:
    """Return the GPUs that computed rightly in this very run."""
    report = run.report
    if report.facts.vectoradd is None:  # the pod's log could not be read
        all_ran = report.verdict is Verdict.PASSED and not run.request.gpus
        return set(known_gpus(record) if all_ran else ())
    return gpus_with(report.facts, Outcome.VERIFIED) - {uuid for uuid, _ in faulty_gpus(report)}


def _recovered(record: Record, run: Run) -> set[str]:
    """A GPU that is at work and shows no fault has recovered too, unless only a kernel shows its fault."""
    results = record.state.gpu_results
    unproven = {result.gpu.uuid for result in results.faulty} if results else set()
    return _verified(record, run) | (gpus_with(run.report.facts, Outcome.VERIFIED, Outcome.BUSY) - unproven)


def _stored(record: Record, node: Node, uuids: Mapping[str, str], cluster: Quarantines) -> ByName:
    stored = {n: cluster.by_name[n] for n in (*uuids, *cluster.last_seen_here) if n in cluster.by_name}
    for hold in record.quarantined:
        if not (cluster.available or hold.unsaved or hold.name in cluster.by_name):
            spec = QuarantineSpec(hold.uuid, hold.reason, found_at=hold.since)
            stored[hold.name] = Quarantine(hold.name, spec, node.name)
    return stored


def _stricter(old: Quarantine | None, new: Quarantine) -> Quarantine:
    """A GPU's own fault outranks a doubt about its driver."""
    if old is None:
        return new
    drivers = old.spec.suspect_drivers
    if not drivers or (new.spec.reason is Reason.WRONG_RESULT and new.spec.driver_version in drivers):
        return old
    if new.spec.suspect_drivers:
        return replace(old, spec=replace(old.spec, suspect_drivers=(*drivers, *new.spec.suspect_drivers)))
    return new


def _not_cleared(quarantines: ByName, verified: set[str], driver: str | None) -> ByName:
    def is_cleared(each: Quarantine) -> bool:
        drivers = each.spec.suspect_drivers
        return each.name in verified and bool(drivers) and driver not in (None, *(drivers or ()))

    return {name: each for name, each in quarantines.items() if not is_cleared(each)}


def _moved(quarantines: ByName, node: Node, run: Run) -> ByName:
    seen, complete = {uuid.lower() for uuid in gpus_seen(run.report)}, lists_every_gpu(run.report)

    def place(each: Quarantine) -> str | None:
        if each.name in seen:
            return node.name
        return None if complete and each.node == node.name else each.node

    return {name: replace(each, node=place(each)) for name, each in quarantines.items()}


def _holding(record: Record, node: Node, uuids: Mapping[str, str], all_: ByName, unsaved: ByName) -> Record:
    def holds() -> Iterator[Hold]:
        for name, each in sorted(all_.items()):
            if name in uuids or each.node == node.name:
                spec = each.spec
                uuid = spec.uuid if spec.uuid and spec.uuid.lower() == name else uuids.get(name, name)
                yield Hold(uuid, _reason(spec), spec.found_at, spec if name in unsaved else None)

    return record.with_state(quarantined=tuple(holds()) or None)


def _reason(spec: QuarantineSpec) -> Reason:
    """Anyone may write a quarantine, and a reason such as Stale would mean something else to the operator."""
    reason = spec.reason
    fits = reason is not None and (reason.has(Trait.ONE_GPU) or not is_known(reason))
    return reason if reason and fits else Reason.GPU_QUARANTINED
