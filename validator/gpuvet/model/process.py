"""What to run, and what was seen of it."""

import re
import signal
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from gpuvet.model.report import Finding
from gpuvet.model.text import plain

Sink = Callable[[bytes], None]
_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


@dataclass(frozen=True)
class Command:
    argv: tuple[str, ...]
    env: Mapping[str, str] = field(default_factory=dict)  # set on top of this process's environment
    timeout: float | None = None
    attached: bool = False  # it gets our standard streams and signals; else its output is only kept
    strace: str | None = None
    logs: Mapping[str, Sink] = field(default_factory=dict)  # for all of "stdout", "stderr" and "trace"


@dataclass(frozen=True)
class FailedOpen:
    path: str
    error: str


@dataclass(frozen=True)
class Ending:
    exit_code: int  # as a shell gives it
    signal: int | None = None
    refusal: Finding | None = None  # why it never started
    timed_out_after: float | None = None
    stopped_by: int | None = None  # a signal with which someone asked us to stop
    write_error: int | None = None  # the errno with which its output could not be passed on
    seconds: float = 0
    oom_kills: int = 0
    stdout: bytes = b""
    stderr: bytes = b""
    merged: bool = False  # both go to one place, so `stdout` holds both, in their order
    libcuda: tuple[str, ...] = ()
    failed_opens: tuple[FailedOpen, ...] | None = None
    last_calls: tuple[str, ...] | None = None

    @property
    def succeeded(self) -> bool:
        return self.exit_code == 0 and self.timed_out_after is None

    @property
    def was_stopped(self) -> bool:
        """Whether it ended because someone wanted it to, which needs no diagnosis."""
        if self.timed_out_after is not None:
            return False
        asked = (self.stopped_by, signal.SIGINT, signal.SIGPIPE if self.write_error else None)
        return self.exit_code - 128 in asked


def uncoloured(output: bytes) -> str:
    return _COLOUR.sub("", output.decode(errors="replace"))


def last_line(output: bytes) -> str:
    text = uncoloured(output).rstrip()
    return plain(text[max(text.rfind("\n"), text.rfind("\r")) + 1 :], 300)


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"signal {number}"
