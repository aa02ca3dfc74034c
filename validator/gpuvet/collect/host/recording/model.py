"""What a recording holds, and its JSON form. Old recordings are kept as fixtures, so only add to this."""

import json
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Self

from gpuvet import __version__
from gpuvet.model.codec import DecodeError, decode, encode
from gpuvet.model.facts import Facts, ProbeFailure

FORMAT = 1
DLOPEN = "dlopen"


@dataclass(frozen=True)
class Call:
    """One call into libcuda or NVML. `values.py` says how arguments and outputs are written."""

    function: str
    args: tuple[Any, ...] = ()
    returned: Any = None  # a code, or a text; None if the call never returned
    outputs: dict[str, Any] = field(default_factory=dict)  # by the position of the argument
    missing: bool | None = None  # the library does not export this function


@dataclass(frozen=True)
class ProbeRecord:
    """One child process. Its calls start with a `dlopen`, which returns 0 or the loader's message."""

    name: str
    subject: str | None = None  # the library or the GPU that it examined
    calls: tuple[Call, ...] = ()
    result: Any = None
    failure: ProbeFailure | None = None


@dataclass(frozen=True)
class Run:
    """One `gpuvet check`, or one stage of a pod."""

    step: str
    command: tuple[str, ...]  # less the options that name files or limit time
    probes: tuple[ProbeRecord, ...]
    report: dict[str, Any]
    expected: str | None = None  # the headline that the report should have, where the hardware suite knows
    as_root: bool | None = None  # NVML answers some questions only to root

    @property
    def facts(self) -> Facts:
        return decode(Facts, self.report.get("facts", {}), "facts")


@dataclass(frozen=True)
class ProgramRun:
    """What `inspect` said of a program, and what the program then did."""

    name: str
    capability: str  # of the GPU that it ran on
    predicted: str  # the report's headline
    code: int  # CUDA's; 0 if the sums were right
    call: str  # the last one that it made


class Status(StrEnum):
    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"


@dataclass(frozen=True)
class StepResult:
    name: str
    status: Status
    detail: str
    seconds: int = 0


@dataclass(frozen=True)
class Recording:
    format: int = FORMAT
    simulated: bool | None = None  # the hardware suite says; `gpuvet bundle` cannot know
    gpuvet: str = __version__
    steps: tuple[StepResult, ...] = ()
    programs: tuple[ProgramRun, ...] = ()
    runs: tuple[Run, ...] = ()

    def to_text(self) -> str:
        return _dumps(encode(self), "")

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Raises ValueError with the cause."""
        data = json.loads(text)
        if not isinstance(data, dict) or data.get("format") != FORMAT:
            raise DecodeError(f"this is not a gpuvet recording of format {FORMAT}")
        return decode(cls, data, "recording")


_ITEM_ON_EACH_LINE = {"steps", "programs", "runs", "probes", "calls"}


def _dumps(record: dict[str, Any], indent: str) -> str:
    """Write JSON with a line for each call, since people read a recording before they send it."""
    if not any(record.get(key) for key in _ITEM_ON_EACH_LINE):
        return json.dumps(record)
    inner, members = indent + " ", []
    for key, value in record.items():
        text = json.dumps(value)
        if value and key in _ITEM_ON_EACH_LINE:
            text = (
                "[\n" + ",\n".join(f"{inner} {_dumps(item, inner + ' ')}" for item in value) + f"\n{inner}]"
            )
        members.append(f"{inner}{json.dumps(key)}: {text}")
    return "{\n" + ",\n".join(members) + f"\n{indent}}}"
