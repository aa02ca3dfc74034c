"""The node's pod: whether its result is still wanted, what it adds to the record, and when it should go."""

from dataclasses import replace
from datetime import datetime, timedelta

from gpuvet.model.facts import Facts
from gpuvet.model.reasons import Reason, Verdict
from gpuvet.model.report import Check, Report, finding
from gpuvet_operator.api.node import Node
from gpuvet_operator.api.pod import Pod
from gpuvet_operator.api.record import Record, SandboxFailure
from gpuvet_operator.api.request import Request, Run
from gpuvet_operator.nodes.freshness import is_stale, refresh
from gpuvet_operator.nodes.history import conclude, is_hang
from gpuvet_operator.nodes.schedule import due
from gpuvet_operator.pods.job import Job
from gpuvet_operator.pods.outcome import (
    SANDBOX_GRACE,
    NeedsLog,
    NoSandbox,
    outcome,
    output_of,
    with_sandbox_failure,
)

STUCK_AFTER = timedelta(minutes=3)  # the kubelet gives up on stopping a container after two


def follow_pod(
    record: Record, node: Node, pod: Pod | None, job: Job, now: datetime
) -> tuple[Record, str | None] | NeedsLog:
    """Return the record with what the pod has shown, and the pod's output if it has just failed the node."""
    request = job.request(node, record)
    if record.state.sandbox_failure and not record.state.sandbox_failure.request.still_holds(request):
        record = record.with_state(sandbox_failure=None)
    if pod and pod.request and _is_awaited(pod, job, record, request):
        result = outcome(pod, job.validation.spec.timeout, now)
        if isinstance(result, NeedsLog):
            return result
        if isinstance(result, NoSandbox):
            failure = SandboxFailure(pod.request, pod.uid, result.message, result.unscheduled)
            return record.with_state(sandbox_failure=failure), None
        if result is not None:
            return _take_result(record, result, node, pod, pod.request, job, now)
    # A deleted pod lingers until its image pull ends, which is no fault of the node.
    elif pod and pod.deleted and not pod.pulling and node.ready and now >= pod.deleted + STUCK_AFTER:
        record = _with_stuck_pod(record, node, pod, job, request, now)
    return record, None


def should_delete(pod: Pod, job: Job, record: Record, request: Request, now: datetime) -> bool:
    if pod.deleting or pod.refusal is not None or _is_awaited(pod, job, record, request):
        return False
    # Let a pod finish if it is about to: deleting it then is slower, and makes the kubelet log warnings.
    codes = [stage.exit_code for stage in pod.stages]
    ending = not pod.finished and (any(codes) or None not in codes)
    return not ending or now >= pod.created + job.validation.spec.timeout


def pod_deadlines(pod: Pod, job: Job) -> list[datetime | None]:
    return [
        pod.created + SANDBOX_GRACE,
        pod.created + job.validation.spec.timeout,
        pod.deleted and pod.deleted + STUCK_AFTER,
    ]


def _is_awaited(pod: Pod, job: Job, record: Record, request: Request) -> bool:
    """Say whether this pod's result is wanted and not yet stored."""
    run, failure = record.state.last_run, record.state.sandbox_failure
    if pod.deleting or pod.workload or pod.uid in (run and run.pod_uid, failure and failure.pod_uid):
        return False
    if pod.owner_uid != job.validation.uid or not pod.stages or pod.driver_only != (failure is not None):
        return False
    return pod.request is not None and pod.request.still_holds(request)


def _take_result(
    record: Record, report: Report, node: Node, pod: Pod, asked: Request, job: Job, now: datetime
) -> tuple[Record, str | None] | NeedsLog:
    spec = job.validation.spec
    if failure := record.state.sandbox_failure:
        offered = node.offers(spec.gpu_access.resource_name) > 0
        report, asked = with_sandbox_failure(report, failure, offered=offered), failure.request
    # After an outage of the operator, the result is older than `now`.
    after = conclude(record, Run(asked, pod.uid, min(now, pod.created + spec.timeout), report), node, spec)
    took = (max(0, int((stage.since - pod.created).total_seconds())) for stage in pod.stages if stage.since)
    after = replace(after, duration_seconds=max(took, default=None))
    output = output_of(pod) if after.state.failures > record.state.failures else None
    # The driver may have changed again while the pod ran.
    return output if isinstance(output, NeedsLog) else (refresh(after, node, now), output)


def _with_stuck_pod(
    record: Record, node: Node, pod: Pod, job: Job, request: Request, now: datetime
) -> Record:
    """A pod that will not end blocks every later run, so the record must not wait for one."""
    spec = job.validation.spec
    run, measured, stuck_run_id = record.state.last_run, record.measured(), f"{pod.uid}/stuck"
    own_run = run is not None and run.pod_uid == pod.uid
    if own_run and measured and any(map(is_hang, measured.findings)) and any(r.running for r in pod.stages):
        # Even SIGKILL has not ended the hung call, which counts as a second hang.
        facts = Facts(record.driver_version, record.cuda_version, record.gpus)
        return conclude(record, Run(request, stuck_run_id, now, replace(measured, facts=facts)), node, spec)
    # Only a run can clear a failure.
    already_reported = run is not None and (
        run.verdict is Verdict.FAILED or (run.pod_uid == stuck_run_id and not is_stale(record))
    )
    if already_reported or due(record, node, request, spec, now) is None:
        return record
    text = f"No new run can start, since the last pod, {pod.name}, does not end."
    blocked = Report(Verdict.UNKNOWN, (finding(Check.POD, Reason.POD_NOT_STARTED, text, pod=pod.name),))
    return conclude(record, Run(request, stuck_run_id, now, blocked), node, spec)
