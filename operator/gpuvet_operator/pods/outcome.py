"""Turns a validator pod's status into a report. A problem with the pod itself is never the node's fault."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta

from gpuvet.model.codec import DecodeError
from gpuvet.model.facts import Facts, Outcome
from gpuvet.model.reasons import Reason, Verdict
from gpuvet.model.report import Check, Report, finding, root_cause_first
from gpuvet.model.termination import read_log, read_message, split_log
from gpuvet.model.text import plain
from gpuvet_operator.api.pod import Pod, Stage
from gpuvet_operator.api.record import SandboxFailure
from gpuvet_operator.pods.refusals import refusal_finding

# A sandbox can fail for a moment, as when a new node's network is not up yet, and the kubelet tries again.
SANDBOX_GRACE = timedelta(seconds=30)

PULL_ERRORS = (
    "ErrImagePull",
    "ImagePullBackOff",
    "ErrImageNeverPull",
    "InvalidImageName",
    "RegistryUnavailable",
    "SignatureValidationFailed",
)
START_ERRORS = ("StartError", "ContainerCannotRun")
NO_GPU = "Insufficient nvidia.com/"


@dataclass(frozen=True)
class NeedsLog:
    container: str


@dataclass(frozen=True)
class NoSandbox:
    """The pod cannot have its RuntimeClass, or the GPUs it requests. The driver stage may run without."""

    message: str
    unscheduled: bool = False


def outcome(pod: Pod, timeout: timedelta, now: datetime) -> Report | NeedsLog | NoSandbox | None:
    """Return None while the pod may yet give an answer."""
    if pod.refusal is not None:
        if pod.runtime_class and refusal_finding(pod.refusal):
            return NoSandbox(plain(pod.refusal))
        return unknown(pod, Reason.POD_NOT_STARTED, f"The API server refused the pod: {pod.refusal}")
    if pod.unschedulable is not None:
        waited = now - pod.created >= min(SANDBOX_GRACE, timeout)
        return NoSandbox(plain(pod.unschedulable), True) if waited or NO_GPU in pod.unschedulable else None
    stage = deciding_stage(pod)
    if stage.reason in PULL_ERRORS:
        return unknown(pod, Reason.IMAGE_PULL_FAILED, f"{stage.reason}: {stage.message}")
    if refusal := _runtime_refusal(pod, stage):
        return refusal
    # When the kubelet gives a reason of its own, it killed the container.
    if stage.exit_code is not None and (stage.exit_code == 0 or not pod.reason):
        return from_message(pod, stage)
    if pod.finished and pod.reason != "DeadlineExceeded":
        return stopped_by_kubelet(pod)
    age = now - pod.created
    error = None if pod.has_sandbox else pod.sandbox_error
    if error and pod.runtime_class and (age >= SANDBOX_GRACE or refusal_finding(error)):
        return NoSandbox(plain(error))
    return _overdue(pod, stage, error, timeout) if age >= timeout or pod.finished else None


def _runtime_refusal(pod: Pod, stage: Stage) -> Report | NeedsLog | None:
    """Judge the runtime's message together with what the containers before it measured."""
    refused = stage.reason in START_ERRORS
    if not refused and not (stage.exit_code is None and refusal_finding(stage.message)):
        return None
    facts, rest_in = _earlier_facts(pod)
    if rest_in and pod.log is None:
        return NeedsLog(rest_in)
    text = f"The {stage.name} container did not start: {stage.message}"
    cause = refusal_finding(stage.message, facts) or finding(
        Check.POD, Reason.POD_NOT_STARTED, text, pod=pod.name
    )
    return Report(cause.verdict, (cause,), facts)


def output_of(pod: Pod) -> str | NeedsLog:
    """Return what the stage that decided has printed, apart from its report."""
    stage = deciding_stage(pod)
    if stage.reason in START_ERRORS or not stage.started:
        return stage.message
    return NeedsLog(stage.name) if pod.log is None else split_log(pod.log)[1]


def deciding_stage(pod: Pod) -> Stage:
    return next((stage for stage in pod.stages if stage.exit_code != 0), pod.stages[-1])


def with_sandbox_failure(report: Report, failure: SandboxFailure, *, offered: bool) -> Report:
    """Complete the report of a driver stage that ran alone. Its own finding, if it has one, leads."""
    message = failure.message
    if not failure.unscheduled:
        cause = refusal_finding(message) or finding(
            Check.POD, Reason.POD_NOT_STARTED, f"The pod's sandbox cannot be made: {message}"
        )
    elif NO_GPU not in message:
        cause = finding(Check.POD, Reason.POD_NOT_STARTED, f"The pod cannot be scheduled: {message}")
    elif offered:
        text = "Workloads hold the GPUs that the pod requests, so only the kernel driver was checked."
        fix = "Nothing to fix: the run is repeated until a GPU is free."
        cause = finding(Check.POD, Reason.GPU_BUSY, text, fix=fix, noGpuToGive=True)
    else:
        text = "The node offers none of the GPU resource that the pod requests."
        fix = "Check the device plugin on the node, and spec.gpuAccess.resourceName."
        cause = finding(Check.POD, Reason.POD_NOT_STARTED, text, fix=fix, noGpuToGive=True)
    findings = root_cause_first((*report.findings, cause))
    return Report(findings[0].verdict, findings, report.facts)


def _overdue(pod: Pod, stage: Stage, sandbox_error: str | None, timeout: timedelta) -> Report | NeedsLog:
    limit = f"{timeout.total_seconds():g} s"
    if not stage.started:
        why = sandbox_error or f"{stage.reason} {stage.message}".strip() or "the kubelet has not taken it up"
        return unknown(
            pod, Reason.POD_NOT_STARTED, f"The {stage.name} container did not start in {limit}: {why}"
        )
    # A process stuck inside the driver keeps its container alive after the stage has printed its report.
    if pod.log is None:
        return NeedsLog(stage.name)
    try:
        report, _ = read_message(split_log(pod.log)[0])
        if has_cause(report):
            return report
    except DecodeError:
        pass
    return unknown(
        pod, Reason.TIMEOUT, f"The {stage.name} container did not finish within the pod's {limit}."
    )


def from_message(pod: Pod, stage: Stage) -> Report | NeedsLog:
    ended = f"The {stage.name} container exited with code {stage.exit_code}" + (
        " (out of memory)" if stage.reason == "OOMKilled" else ""
    )
    if not stage.message.strip():
        return unknown(pod, Reason.VALIDATOR_ERROR, f"{ended} and left no result.")
    try:
        report, digest = read_message(stage.message)
        if digest is not None:
            if pod.log is None:
                return NeedsLog(stage.name)
            # Without the log the verdict is still valid; only facts are missing.
            report = read_log(pod.log, digest) or report
    except DecodeError as error:
        text = f"{ended}, and its result cannot be read: {error}. It ends: {plain(stage.message[-300:])}"
        return unknown(pod, Reason.VALIDATOR_ERROR, text)
    if not _is_credible(report, pod, stage, shortened=digest is not None):
        return unknown(
            pod, Reason.VALIDATOR_ERROR, f"{ended}, and its result does not bear out {report.verdict}."
        )
    return report


def _is_credible(report: Report, pod: Pod, stage: Stage, *, shortened: bool) -> bool:
    if stage.exit_code != 0:
        return has_cause(report)
    passed = report.verdict is Verdict.PASSED and all(f.verdict is Verdict.PASSED for f in report.findings)
    if pod.workload:
        return passed
    if pod.driver_only:
        return report.verdict is Verdict.UNKNOWN
    results = report.facts.vectoradd
    ran = all(result.outcome is Outcome.VERIFIED for result in results) if results else shortened
    return passed and ran


def has_cause(report: Report) -> bool:
    return report.reason is not None and report.findings[0].verdict is report.verdict


def _earlier_facts(pod: Pod) -> tuple[Facts, str | None]:
    """Return what the last stage that passed had found, and its name if only its log has all of that."""
    for stage in reversed(pod.stages[:-1]):
        if stage.exit_code == 0:
            with suppress(DecodeError):
                report, digest = read_message(stage.message)
                whole = report if digest is None else read_log(pod.log or "", digest)
                return (whole.facts, None) if whole else (report.facts, stage.name)
    return Facts(), None


def stopped_by_kubelet(pod: Pod) -> Report:
    return unknown(pod, Reason.POD_NOT_STARTED, f"The kubelet stopped the pod: {pod.reason} {pod.message}")


def unknown(pod: Pod, reason: Reason, message: str) -> Report:
    cause = finding(Check.POD, reason, message, pod=pod.name)
    return Report(Verdict.UNKNOWN, (cause,), _earlier_facts(pod)[0])
