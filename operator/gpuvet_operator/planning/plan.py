"""Everything that should happen to one node, from what the cluster holds now.

Guarantees: a node at rest needs no write; a result is stored before its pod is deleted; and since all
state is in the arguments, planning again after any prefix of the actions loses and repeats no run.
"""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from gpuvet.facts import Facts
from gpuvet.reasons import Reason, Verdict
from gpuvet.report import Check, Report, finding
from gpuvet_operator.model.node import Node
from gpuvet_operator.model.pod import Pod
from gpuvet_operator.model.record import Record, SandboxFailure
from gpuvet_operator.model.request import Request
from gpuvet_operator.names import Json
from gpuvet_operator.planning.audit import audit, grace_ends
from gpuvet_operator.planning.events import node_events
from gpuvet_operator.planning.history import conclude, expire, is_hang, is_stale
from gpuvet_operator.planning.job import Job
from gpuvet_operator.planning.marks import node_patch
from gpuvet_operator.planning.outcome import (
    SANDBOX_PATIENCE,
    NeedsLog,
    NoSandbox,
    outcome,
    with_sandbox_failure,
)
from gpuvet_operator.planning.podspec import validator_pod
from gpuvet_operator.planning.schedule import is_owed, routine_run_at

STUCK_AFTER = timedelta(minutes=3)  # the kubelet gives up on stopping a container after two


@dataclass(frozen=True)
class WriteReport:
    record: Record


@dataclass(frozen=True)
class DeleteReport:
    pass


@dataclass(frozen=True)
class PatchNode:
    patch: Json


@dataclass(frozen=True)
class PostEvent:
    event: Json


@dataclass(frozen=True)
class StartPod:
    manifest: Json
    urgent: bool  # goes ahead of routine runs when it must wait for its turn


@dataclass(frozen=True)
class DeletePod:
    pod: Pod


@dataclass(frozen=True)
class ReadLog:
    """Plan again with this container's log in `Pod.log`."""

    container: str


@dataclass(frozen=True)
class WakeAt:
    when: datetime


Action = WriteReport | DeleteReport | PatchNode | PostEvent | StartPod | DeletePod | ReadLog | WakeAt


def plan(
    job: Job | None, node: Node | None, pod: Pod | None, stored: Record | None, now: datetime
) -> list[Action]:
    if job is None or node is None:
        return _leave(node, pod, stored, now)
    request = job.request(node)
    record = expire(_record_of(node, stored, job), request)
    if record.state.sandbox_failure and not _still_asked(record.state.sandbox_failure.request, request):
        record = _with_sandbox_failure(record, None)

    if pod and pod.request and _is_awaited(pod, job, record, request):
        result = outcome(pod, job.validation.spec.timeout, now)
        if isinstance(result, NeedsLog):
            return [ReadLog(result.container)]
        if isinstance(result, NoSandbox):
            record = _with_sandbox_failure(record, SandboxFailure(pod.request, pod.uid, result.message))
        elif result is not None:
            # The driver may have changed again while the pod ran.
            record = expire(_take_result(record, result, node, pod, pod.request, job, now), request)
    elif pod and pod.deleted and node.ready and now >= pod.deleted + STUCK_AFTER:
        record = _with_stuck_pod(record, node, pod, job, request, now)
    record = audit(record, node, request, job.discovery, now)

    actions: list[Action] = []
    if record != stored and (stored or record.verdict or record.state.sandbox_failure):
        actions.append(WriteReport(record))
    if pod and _is_spent(pod, job, record, request, now):
        actions.append(DeletePod(pod))
    if patch := node_patch(record, node, now):
        actions += [PatchNode(patch), *map(PostEvent, node_events(record, node, now))]
    if pod is None and node.ready and _is_due(job, record, request, now):
        manifest = validator_pod(
            job, node.name, request, driver_only=record.state.sandbox_failure is not None
        )
        actions.append(StartPod(manifest, _is_urgent(record, request)))
    return actions + _wake(job, pod, record, now)


def _leave(node: Node | None, pod: Pod | None, stored: Record | None, now: datetime) -> list[Action]:
    """Take back all that we put on a node that is gone, or that no GpuValidation selects."""
    actions: list[Action] = [DeletePod(pod)] if pod and not pod.deleting else []
    if node and (patch := node_patch(Record(), node, now)):
        actions.append(PatchNode(patch))
    return [*actions, DeleteReport()] if stored else actions


def _record_of(node: Node, stored: Record | None, job: Job) -> Record:
    run = stored.state.last_run if stored else None
    replaced = run is not None and run.request.node_uid != node.uid
    return replace(Record() if replaced or stored is None else stored, validation=job.validation.name)


def _with_sandbox_failure(record: Record, failure: SandboxFailure | None) -> Record:
    return replace(record, state=replace(record.state, sandbox_failure=failure))


def _still_asked(old: Request, request: Request) -> bool:
    return request.same_boot(old) and request.same_settings(old) and request.template == old.template


def _is_awaited(pod: Pod, job: Job, record: Record, request: Request) -> bool:
    """Say whether this pod's result is wanted and not yet stored."""
    run, failure = record.state.last_run, record.state.sandbox_failure
    if pod.deleting or pod.uid in (run and run.pod_uid, failure and failure.pod_uid):
        return False
    if pod.owner_uid != job.validation.uid or not pod.rungs or pod.driver_only != (failure is not None):
        return False
    return pod.request is not None and _still_asked(pod.request, request)


def _take_result(
    record: Record, report: Report, node: Node, pod: Pod, asked: Request, job: Job, now: datetime
) -> Record:
    if failure := record.state.sandbox_failure:
        report, asked = with_sandbox_failure(report, failure.message), failure.request
    # After an outage of the operator, the result is older than `now`.
    return conclude(record, report, node, asked, pod.uid, min(now, pod.created + job.validation.spec.timeout))


def _with_stuck_pod(
    record: Record, node: Node, pod: Pod, job: Job, request: Request, now: datetime
) -> Record:
    """A pod that will not end blocks every later run, so the record must not wait for one."""
    run, measured, mark = record.state.last_run, record.measured(), f"{pod.uid}/stuck"
    own_run = run is not None and run.pod_uid == pod.uid
    if own_run and measured and any(map(is_hang, measured.findings)) and any(r.running for r in pod.rungs):
        # Even SIGKILL has not ended the hung call, which is as good as a second hang.
        facts = Facts(record.driver_version, record.cuda_version, record.gpus)
        return conclude(record, replace(measured, facts=facts), node, request, mark, now)
    # A failure stands until a run refutes it.
    said = run is not None and (
        run.verdict is Verdict.FAILED or (run.pod_uid == mark and not is_stale(record))
    )
    if said or not _is_due(job, record, request, now):
        return record
    text = f"No new run can start, since the last pod, {pod.name}, does not end."
    blocked = Report(Verdict.UNKNOWN, (finding(Check.POD, Reason.POD_NOT_STARTED, text, pod=pod.name),))
    return conclude(record, blocked, node, request, mark, now)


def _is_spent(pod: Pod, job: Job, record: Record, request: Request, now: datetime) -> bool:
    if pod.deleting or pod.refusal is not None or _is_awaited(pod, job, record, request):
        return False
    # A pod that is about to end by itself is left to: killing it then is slower, and logs warnings.
    codes = [rung.exit_code for rung in pod.rungs]
    ending = not pod.finished and (any(codes) or None not in codes)
    return not ending or now >= pod.created + job.validation.spec.timeout


def _is_due(job: Job, record: Record, request: Request, now: datetime) -> bool:
    spec = job.validation.spec
    routine = routine_run_at(record, spec.interval)
    return not spec.suspend and (_is_urgent(record, request) or routine is None or now >= routine)


def _is_urgent(record: Record, request: Request) -> bool:
    return record.state.sandbox_failure is not None or is_owed(record, request)


def _wake(job: Job, pod: Pod | None, record: Record, now: datetime) -> list[Action]:
    """Name the next moment at which time alone changes the plan."""
    spec = job.validation.spec
    moments = [routine_run_at(record, spec.interval), *grace_ends(record.state)]
    if pod:
        moments += [
            pod.created + SANDBOX_PATIENCE,
            pod.created + spec.timeout,
            pod.deleted and pod.deleted + STUCK_AFTER,
        ]
    future = [moment for moment in moments if moment and moment > now]
    return [WakeAt(min(future))] if future else []
