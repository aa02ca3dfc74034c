"""A run's result in the light of earlier runs on the same node."""

from dataclasses import replace
from datetime import datetime

from gpuvet.facts import Facts, Outcome, Sum
from gpuvet.reasons import Reason, Verdict
from gpuvet.report import Check, Finding, Report, Severity, finding, root_cause_first
from gpuvet.rules import judge
from gpuvet.rules.compute import is_busy, is_faulty
from gpuvet.rules.trouble import HUNG_SECONDS
from gpuvet.versions import numbers
from gpuvet_operator.model.node import Node
from gpuvet_operator.model.record import GpuResults, LastRun, Record
from gpuvet_operator.model.request import Request

# A healthy driver can take many seconds to wake its GPUs, however short the user's timeout is.
SHORTEST_HANG_SECONDS = 20

# Each may mean only that our pod asks for GPUs in the wrong way for this cluster.
_ACCESS_REASONS = (
    Reason.GPU_NOT_INJECTED,
    Reason.DEVICE_ACCESS_DENIED,
    Reason.RUNTIME_NOT_CONFIGURED,
    Reason.COMPUTE_NOT_INJECTED,
    Reason.DEVICES_HIDDEN,
    Reason.LIBCUDA_OFF_LOADER_PATH,
)
_ACCESS_HINT = (
    "This node has never passed with these access settings, so first check the GpuValidation's "
    "spec.gpuAccess. Otherwise: "
)


def conclude(
    record: Record, report: Report, node: Node, request: Request, pod_uid: str, at: datetime
) -> Record:
    """Return the record with this run as its latest."""
    state = record.state
    known = state.gpu_results
    if known is None or report.facts.driver_version not in (None, known.driver_version):
        known = GpuResults(report.facts.driver_version)
    known = _remember(known, report)
    report = _let_results_stand(report, known)
    if any(map(is_hang, record.findings)):
        report = _blame_repeated_hang(report)
    if state.proven_access != request.access:
        report = _excuse_access(report, node)
    passed = report.verdict is Verdict.PASSED
    misses = 0 if passed else (state.last_run.misses if state.last_run else 0) + 1
    state = replace(
        state,
        last_run=LastRun(request, pod_uid, report.verdict, misses),
        gpu_results=known,
        sandbox_failure=None,
        proven_access=request.access if passed else state.proven_access,
    )
    record = record.showing(report).with_facts(report.facts)
    return replace(record, state=state, boot_id=request.boot_id, measured_at=at.replace(microsecond=0))


def expire(record: Record, current: Request) -> Record:
    """Withdraw a verdict that was measured on another boot or driver."""
    run = record.state.last_run
    if run is None or is_stale(record):
        return record
    if not current.same_boot(run.request):
        why = "The node has rebooted since it was last validated."
    elif _driver_changed(record, run.request, current):
        why = (
            f"NVIDIA's labels now give driver {current.labelled_driver}, which is not the one last validated."
        )
    else:
        return record
    state = replace(record.state, last_run=replace(run, verdict=Verdict.UNKNOWN, misses=0), gpu_results=None)
    stale = Report(Verdict.UNKNOWN, (finding(Check.DRIVER, Reason.STALE, why),))
    return replace(record.showing(stale).with_facts(Facts()), state=state)


def is_stale(record: Record) -> bool:
    return any(f.reason is Reason.STALE for f in record.findings)


def is_hang(found: Finding) -> bool:
    seconds = found.evidence.get(HUNG_SECONDS)
    return isinstance(seconds, int) and seconds >= SHORTEST_HANG_SECONDS


def _driver_changed(record: Record, answered: Request, current: Request) -> bool:
    claim = current.labelled_driver
    if claim is None or claim == answered.labelled_driver:
        return False
    return numbers(claim) != numbers(record.driver_version or "")


def _remember(known: GpuResults, report: Report) -> GpuResults:
    facts = report.facts
    if facts.vectoradd is None:
        # The log was out of reach, so we cannot tell which GPU did what: forget whatever this run refutes.
        on_gpus = (f for f in report.findings if f.check in (Check.VECTORADD, Check.CUPY))
        if any(f.verdict is not Verdict.PASSED and f.reason is not Reason.GPU_BUSY for f in on_gpus):
            return replace(known, verified=())
        return replace(known, faulty=()) if report.verdict is Verdict.PASSED else known
    fresh = {result.gpu.uuid: result for result in facts.vectoradd if not is_busy(result, facts)}
    fresh |= {result.gpu.uuid: result for result in facts.cupy or () if result.outcome is Outcome.WRONG}
    # A run that reached the GPUs lists them all, so one that it lacks, such as an old MIG instance, is gone.
    listed = {result.gpu.uuid for result in facts.vectoradd}

    def stands(uuid: str) -> bool:
        return uuid not in fresh and (not listed or uuid in listed)

    verified = [uuid for uuid in known.verified if stands(uuid)]
    verified += [uuid for uuid, result in fresh.items() if result.outcome is Outcome.VERIFIED]
    faulty = [result for result in known.faulty if stands(result.gpu.uuid)]
    faulty += [result for result in fresh.values() if is_faulty(result, facts)]
    return GpuResults(known.driver_version, tuple(verified), tuple(faulty))


def _let_results_stand(report: Report, known: GpuResults) -> Report:
    facts = report.facts
    faulty = {result.gpu.uuid: result for result in known.faulty}

    def standing(result: Sum) -> Sum:
        if is_busy(result, facts):
            if result.gpu.uuid in faulty:
                return replace(faulty[result.gpu.uuid], earlier=True)
            if result.gpu.uuid in known.verified:
                return Sum(result.gpu, Outcome.VERIFIED, earlier=True)
        return result

    results = tuple(standing(result) for result in facts.vectoradd or ())
    return judge(replace(facts, vectoradd=results)) if any(r.earlier for r in results) else report


def _blame_repeated_hang(report: Report) -> Report:
    def blamed(f: Finding) -> Finding:
        text = f"{f.message} The hang has not cleared."
        fresh = is_hang(f) and f.reason is not Reason.DRIVER_HUNG
        return finding(f.check, Reason.DRIVER_HUNG, text, **f.evidence) if fresh else f

    if not any(map(is_hang, report.findings)):
        return report
    return Report(Verdict.FAILED, root_cause_first(map(blamed, report.findings)), report.facts)


def _excuse_access(report: Report, node: Node) -> Report:
    # Instances that feature discovery sees while our pod sees none are hidden from our pod.
    hidden = bool(node.labelled_mig) and not any(gpu.mig_instances for gpu in report.facts.gpus)
    reasons = (*_ACCESS_REASONS, Reason.MIG_NO_INSTANCES) if hidden else _ACCESS_REASONS
    doubtful = [f for f in report.findings if f.reason in reasons and f.severity is Severity.ERROR]
    if not doubtful:
        return report
    excused = tuple(replace(f, severity=Severity.WARNING, fix=_ACCESS_HINT + f.fix) for f in doubtful)
    return Report(Verdict.UNKNOWN, excused, report.facts).adding(
        f for f in report.findings if f not in doubtful
    )
