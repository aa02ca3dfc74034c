"""Which GPUs a run has reached, and what follows when a pod that requests them gets only some, or none."""

from collections.abc import Iterator

from gpuvet.model.facts import Facts
from gpuvet.model.reasons import Reason, Verdict
from gpuvet.model.report import Check, Finding, Report, Severity, finding
from gpuvet.rules.compute import is_busy
from gpuvet_operator.api.node import Node
from gpuvet_operator.api.record import Record
from gpuvet_operator.api.request import Request, Run
from gpuvet_operator.api.spec import Spec


def earlier_report_if_no_gpu_free(record: Record, run: Run) -> Report | None:
    """While the scheduler has no GPU to give the pod, keep the verdict from this boot and driver."""
    before, last, first = record.measured(), record.state.last_run, run.report.findings[:1]
    if not (before and last and first) or not first[0].evidence.get("noGpuToGive"):
        return None
    same = (
        run.request.same_settings(last.request) and run.report.facts.driver_version == record.driver_version
    )
    if before.verdict is Verdict.UNKNOWN or not same:
        return None
    text = "No GPU was free for the pod to request. The earlier result from this boot stands."
    note = finding(Check.POD, Reason.GPU_BUSY, text, fix="Nothing to fix.", severity=Severity.INFO)
    return Report(before.verdict, (*(f for f in before.findings if f != note), note))


def failures_not_retested(record: Record, run: Run, node: Node, spec: Spec) -> Iterator[Finding]:
    """A pod cannot choose its GPUs, and a pass on others says nothing of those that failed."""
    failure, facts = record.last_failure, run.report.facts
    # While the device plugin restarts the node offers 0 GPUs, and a pod with one has not been given all.
    resource = spec.gpu_access.resource_name
    given_all = 0 < node.offers(resource) <= (run.request.gpus or 0)
    held_back = any(each.resource == resource for each in node.shortfalls)  # most likely the GPU that failed
    if not (failure and record.state.failures) or (given_all and not held_back):
        return
    seen = {*(gpu.uuid for gpu in facts.gpus), *(result.gpu.uuid for result in facts.vectoradd or ())}
    if unseen := [{"uuid": uuid} for uuid in failure.gpu_uuids if uuid not in seen]:
        fix = f"{failure.reason.entry.fix} This earlier result stands until a run is given that GPU."
        yield finding(
            Check.VECTORADD, failure.reason, failure.message, fix=fix, severity=Severity.ERROR, gpus=unseen
        )


def coverage(report: Report, request: Request, node: Node, spec: Spec) -> tuple[int | None, int | None]:
    """Return how many GPUs have a result, and how many the node has."""
    facts = report.facts
    if facts.vectoradd is not None:
        tested = {result.gpu.index for result in facts.vectoradd if not is_busy(result, facts)}
        return len(tested), max(facts.gpus_held, len(facts.gpus), len(tested))
    if request.gpus and report.verdict is Verdict.PASSED:  # the pod's log could not be read
        return request.gpus, max(request.gpus, node.offers(spec.gpu_access.resource_name))
    return None, None


def too_few_gpus(spec: Spec, facts: Facts) -> Iterator[Finding]:
    """A pod that requests GPUs sees only those, so the kernel's count is judged in their place."""
    least, held = spec.requirements.get("minGpuCount", 0), facts.gpus_held
    if facts.cuda_starts and 0 < held < least:
        text = f"GPUs that the driver holds: {held}. Required: {least}."
        yield finding(Check.REQUIREMENTS, Reason.REQUIREMENT_NOT_MET, text, required=least, measured=held)
