"""A probe that gave no answer says nothing against the machine."""

from typing import Any

from gpuvet.model.facts import FailureKind, ProbeFailure
from gpuvet.model.reasons import Reason
from gpuvet.model.report import Check, Finding, finding

HUNG_SECONDS = "hungSeconds"  # the evidence by which the operator sees a hang repeat


def describe_failure(subject: str, failure: ProbeFailure) -> str:
    if failure.kind is FailureKind.HUNG:
        return f"{subject} hung: {failure.call} {failure.detail}."
    if failure.kind is FailureKind.SLOW:
        return f"{subject} ran out of time: {failure.detail}."
    return f"{subject} crashed{f' in {failure.call}' if failure.call else ''}: {failure.detail.rstrip('.')}."


def probe_failure_finding(check: Check, subject: str, failure: ProbeFailure, **evidence: Any) -> Finding:
    reason = Reason.VALIDATOR_ERROR if failure.kind is FailureKind.CRASHED else Reason.TIMEOUT
    evidence |= {"call": failure.call, HUNG_SECONDS: failure.seconds}
    return finding(check, reason, describe_failure(subject, failure), **evidence)
