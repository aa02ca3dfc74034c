"""How a stage's report reaches the operator.

The termination message is one JSON report. When the whole report does not fit, the message holds a
shorter one with the same verdict, and `digest` identifies the line of the container's log that has it all.
"""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from gpuvet.model.codec import DecodeError, is_known
from gpuvet.model.facts import Facts
from gpuvet.model.reasons import Reason, Verdict
from gpuvet.model.report import Check, Report, finding
from gpuvet.model.text import plain

# The kubelet shares 12 KiB among a pod's containers, and cuts the rest. Ours has four; this leaves room
# for two injected sidecars.
MESSAGE_LIMIT = 2048
LOG_LIMIT = 512 * 1024
_REPORT_START = '{"schema":'


def log_line(report: Report) -> str:
    return _dumps(report.to_json())


def termination_message(report: Report) -> str:
    whole = log_line(report)
    if len(whole) <= MESSAGE_LIMIT:
        return whole
    digest = {"digest": _digest(whole)}
    messages = (_dumps(shorter.to_json() | digest) for shorter in _ever_shorter(report))
    return next(message for message in messages if len(message) <= MESSAGE_LIMIT)


def read_message(message: str) -> tuple[Report, str | None]:
    """Return the report and, if it was shortened, the digest of the whole one. Raises DecodeError."""
    data = _loads(message)
    digest = str(data.pop("digest")) if isinstance(data, dict) and "digest" in data else None
    return _report(data), digest


def read_log(log: str, digest: str) -> Report | None:
    """Return the whole report, if the log holds it intact."""
    line = next((line for line in log.splitlines() if _digest(line) == digest), None)
    return None if line is None else _report(_loads(line))


def split_log(log: str) -> tuple[str, str]:
    """Return a log's last report, and the lines that are not reports."""
    lines = log.splitlines()
    reports = [line for line in lines if line.startswith(_REPORT_START)]
    rest = (line for line in lines if not line.startswith(_REPORT_START))
    return reports[-1] if reports else "", "\n".join(rest)


def _report(data: Any) -> Report:
    """A newer validator's reasons are taken as they come, but we cannot act on a verdict that we lack."""
    report = Report.from_json(data)
    if is_known(report.verdict):
        return report
    text = f"The validator's verdict is {report.verdict}, which this version of gpuvet does not know."
    fix = "Run the same version of the operator and the validator."
    cause = finding(Check.POD, Reason.VALIDATOR_ERROR, text, fix=fix)
    return Report(Verdict.UNKNOWN, (cause, *report.findings), report.facts)


def _ever_shorter(report: Report) -> Iterator[Report]:
    facts = Facts(report.facts.driver_version, report.facts.cuda_version)
    with_hardware = replace(facts, models=report.facts.models, cpu=report.facts.cpu)
    for count in range(len(report.findings), 0, -1) or [0]:
        yield Report(report.verdict, report.findings[:count], with_hardware)
    for limit in (500, 60):  # JSON spends up to 12 bytes on one character
        lead = [
            replace(f, message=plain(f.message, limit), fix=plain(f.fix, limit), evidence={})
            for f in report.findings[:1]
        ]
        yield Report(report.verdict, tuple(lead), facts)


def _dumps(data: Any) -> str:
    return json.dumps(data, separators=(",", ":"))


def _loads(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise DecodeError(f"it is not whole JSON ({error})") from None


def _digest(line: str) -> str:
    return hashlib.sha256(line.encode(errors="replace")).hexdigest()[:16]
