"""What is particular to one run: the "run" key of its JSON report."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from gpuvet.collect.process.secrets import Secrets
from gpuvet.model.codec import encode
from gpuvet.model.process import Ending, FailedOpen, signal_name, uncoloured
from gpuvet.model.reasons import Verdict
from gpuvet.model.report import Report
from gpuvet.model.text import plain
from gpuvet.rules.process import in_words

_TAIL_LINES, _TAIL_CHARACTERS = 50, 8192
_SEARCHED_BYTES = 192 << 10  # the tail, and the longest value that a variable can have


class LoadTest(StrEnum):
    LOADED = "loaded"
    FAILED = "failed"


@dataclass(frozen=True)
class Record:
    command: tuple[str, ...]
    started: bool = False
    exit_code: int = 3
    signal: str | None = None
    ending: str = "was not started"
    seconds: float | None = None
    preflight: Verdict | None = None
    load_test: LoadTest | None = None
    libcuda: tuple[str, ...] | None = None
    failed_opens: tuple[FailedOpen, ...] | None = None
    last_calls: tuple[str, ...] | None = None
    stdout_tail: str | None = None
    stderr_tail: str | None = None  # None where both streams go to one place
    logs: tuple[str, ...] | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Result:
    report: Report
    run: Record
    was_stopped: bool = False

    def to_json(self) -> dict[str, Any]:
        return self.report.to_json() | {"run": encode(self.run)}


def recorded(record: Record, ending: Ending, secrets: Secrets) -> Record:
    record = replace(record, exit_code=ending.exit_code, ending=in_words(ending))
    if ending.refusal:
        return record
    calls = ending.last_calls
    return replace(
        record,
        started=True,
        signal=signal_name(ending.signal) if ending.signal else None,
        seconds=round(ending.seconds, 3),
        libcuda=ending.libcuda or None,
        failed_opens=ending.failed_opens,
        last_calls=None if calls is None else tuple(plain(call, 300) for call in calls),
        stdout_tail=_tail(ending.stdout, secrets),
        stderr_tail=None if ending.merged else _tail(ending.stderr, secrets),
    )


def _tail(output: bytes, secrets: Secrets) -> str:
    text = secrets.hide(uncoloured(output[-_SEARCHED_BYTES:]))  # before the cut, which could split a value
    return "".join(text[-_TAIL_CHARACTERS:].splitlines(keepends=True)[-_TAIL_LINES:])
