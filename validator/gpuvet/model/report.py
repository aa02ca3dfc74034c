"""Findings, and the verdict that follows from them. The JSON form is a public contract."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, Self

from gpuvet.model.codec import NOT_IN_JSON, DecodeError, Extensible, decode_stored, encode, is_known
from gpuvet.model.facts import Facts
from gpuvet.model.reasons import Blame, Reason, Verdict
from gpuvet.model.redaction import redact_data
from gpuvet.model.text import plain

SCHEMA = 1
_WORST_FIRST = (Verdict.FAILED, Verdict.UNKNOWN, Verdict.PASSED)


class Check(StrEnum):
    DRIVER = "driver"
    LIBCUDA = "libcuda"
    VECTORADD = "vectoradd"
    CUPY = "cupy"
    REQUIREMENTS = "requirements"
    TOOLKIT = "toolkit"
    PROGRAM = "program"
    LOG = "log"
    RUN = "run"
    POD = "pod"
    CLUSTER = "cluster"


class Severity(StrEnum):
    ERROR = "error"  # the machine is at fault, and fails
    WARNING = "warning"
    INFO = "info"


def known_verdict(verdict: Verdict) -> Verdict:
    """A later version's verdict counts as Unknown."""
    return verdict if verdict in _WORST_FIRST else Verdict.UNKNOWN


def badness(verdict: Verdict) -> int:
    return -_WORST_FIRST.index(known_verdict(verdict))


@dataclass(frozen=True)
class Finding(Extensible):
    check: Check
    """Which check found it: driver, libcuda, vectoradd, cupy, requirements, pod or cluster; for a workload
    also program, run or log."""
    reason: Reason
    """A stable name for the cause."""
    severity: Severity
    """error, warning or info. Only an error fails the node."""
    message: str
    """What is wrong."""
    fix: str
    """What to do about it."""
    evidence: dict[str, Any] = field(default_factory=dict)
    """The versions, paths and GPUs behind the finding."""
    blame: Blame | None = None
    """Whose fault it is: node, image, podSpec, program or unknown. Absent from the first release's
    reports."""
    # We do not know its reason or severity, but the version that does gave a pass in spite of it.
    harmless: bool = field(default=False, kw_only=True, compare=False, repr=False, metadata=NOT_IN_JSON)

    @classmethod
    def from_json(cls, data: Any) -> Self:
        return decode_stored(cls, data, "finding")

    @property
    def understood(self) -> bool:
        return is_known(self.reason) and is_known(self.severity)

    def in_a_pass(self) -> Self:
        return self if self.understood else replace(self, harmless=True)

    @property
    def verdict(self) -> Verdict:
        """The best verdict that a report with this finding can have."""
        if self.severity is Severity.ERROR:
            return Verdict.FAILED
        if self.severity is Severity.INFO or self.harmless:
            return Verdict.PASSED
        doubt = not self.understood or self.reason.entry.verdict is Verdict.UNKNOWN
        return Verdict.UNKNOWN if doubt else Verdict.PASSED


def finding(
    check: Check,
    reason: Reason,
    message: str,
    *,
    fix: str | None = None,
    severity: Severity | None = None,
    blame: Blame | None = None,
    **evidence: Any,
) -> Finding:
    """Make a finding, with the catalogue's fix, severity and blame unless others are given."""
    entry = reason.entry
    usual = Severity.ERROR if entry.verdict is Verdict.FAILED else Severity.WARNING
    texts = plain(message), plain(fix or entry.fix)
    return Finding(
        check, reason, severity or usual, *texts, redact_data(encode(evidence)), blame or entry.blame
    )


def position(value: StrEnum) -> int:
    """Return the value's place in its enum. Those of later versions come last."""
    members = list(type(value))
    return members.index(value) if is_known(value) else len(members)


def root_cause_first(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    def depth(f: Finding) -> tuple[int, int, int]:
        return -badness(f.verdict), position(f.severity), position(f.reason)

    return tuple(sorted(findings, key=depth))


@dataclass(frozen=True)
class Report(Extensible):
    verdict: Verdict
    findings: tuple[Finding, ...] = ()
    facts: Facts = field(default_factory=Facts)

    @property
    def reason(self) -> Reason | None:
        return self.findings[0].reason if self.findings and self.verdict is not Verdict.PASSED else None

    @property
    def headline(self) -> str:
        return self.verdict + (f": {self.reason}" if self.reason else "")

    def adding(self, findings: Iterable[Finding]) -> "Report":
        """Return this report with more findings. They can only make the verdict worse."""
        more = root_cause_first(findings)
        verdict = max((self.verdict, *(f.verdict for f in more)), key=badness)
        # Whatever decided the verdict leads, and the order of the old findings is kept.
        merged = self.findings + more if verdict is self.verdict else more[:1] + self.findings + more[1:]
        return Report(verdict, tuple(sorted(merged, key=lambda f: f.severity is Severity.INFO)), self.facts)

    def to_json(self) -> dict[str, Any]:
        return {
            "schema": SCHEMA,
            "verdict": self.verdict.value,
            "reason": encode(self.reason),
            "blame": encode(self.findings[0].blame if self.reason else None),
            **redact_data(encode(self)),
        }

    @classmethod
    def from_json(cls, data: Any) -> Self:
        if not isinstance(data, dict) or data.get("schema") != SCHEMA:
            raise DecodeError(f"this is not a gpuvet report of schema {SCHEMA}")
        own = {key: value for key, value in data.items() if key not in ("schema", "reason", "blame")}
        report = decode_stored(cls, own, "report")
        if report.verdict is Verdict.PASSED:
            return replace(report, findings=tuple(found.in_a_pass() for found in report.findings))
        return report
