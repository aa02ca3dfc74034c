"""A probe that gave no answer says nothing against the machine."""

from typing import Any

from gpuvet.facts import Mishap, Trouble
from gpuvet.reasons import Reason
from gpuvet.report import Check, Finding, finding

HUNG_SECONDS = "hungSeconds"  # the evidence by which the operator sees a hang repeat


def describe_trouble(subject: str, trouble: Trouble) -> str:
    if trouble.kind is Mishap.HUNG:
        return f"{subject} hung: {trouble.call} {trouble.detail}."
    if trouble.kind is Mishap.SLOW:
        return f"{subject} ran out of time: {trouble.detail}."
    return f"{subject} crashed{f' in {trouble.call}' if trouble.call else ''}: {trouble.detail}."


def trouble_finding(check: Check, subject: str, trouble: Trouble, **evidence: Any) -> Finding:
    reason = Reason.VALIDATOR_ERROR if trouble.kind is Mishap.CRASHED else Reason.TIMEOUT
    evidence |= {"call": trouble.call, HUNG_SECONDS: trouble.seconds}
    return finding(check, reason, describe_trouble(subject, trouble), **evidence)
