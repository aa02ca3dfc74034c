"""Runs commands that may hang in the driver, without hanging with them."""

import contextlib
import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpuvet_lab.hardware.suite.outcomes import Failed, Skipped

_REAP_SECONDS = 2  # a process stuck in the driver ignores SIGKILL
_TAIL = 800

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Done:
    code: int | None  # None if time ran out
    stdout: str
    stderr: str

    @property
    def last_line(self) -> str:
        return self.stdout.rstrip().rpartition("\n")[2]

    def __str__(self) -> str:
        ending = "ran out of time" if self.code is None else f"exited with {self.code}"
        output = (self.stdout[-_TAIL:] + self.stderr[-_TAIL:]).strip()
        return f"{ending} and printed: {output}" if output else f"{ending} and printed nothing"


@contextlib.contextmanager
def started(
    command: Command, env: Mapping[str, str], user: int | None = None, **streams: Any
) -> Iterator["subprocess.Popen[bytes]"]:
    """Start a command in a process group of its own, which ends with the block."""
    identity: dict[str, Any] = {"user": user, "group": user, "extra_groups": [], "cwd": "/"} if user else {}
    try:
        child = subprocess.Popen(command, env=env, start_new_session=True, **identity, **streams)
    except OSError as error:  # another CPU's program, a noexec mount, or a user that has no access
        raise Skipped(f"{command[0]} cannot be started: {error.strerror}.") from None
    try:
        yield child
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(_REAP_SECONDS)


def run(command: Command, env: Mapping[str, str], seconds: float, user: int | None = None) -> Done:
    # Files, since a stuck grandchild would keep a pipe open.
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        code = None
        with (
            started(command, env, user, stdin=subprocess.DEVNULL, stdout=out, stderr=err) as child,
            contextlib.suppress(subprocess.TimeoutExpired),
        ):
            code = child.wait(seconds)
        for file in (out, err):
            file.seek(0)
        done = Done(code, out.read().decode(errors="replace"), err.read().decode(errors="replace"))
    if code is None:
        raise Failed(f"After {seconds:.0f} s, `{' '.join(map(str, command))}` {done}")
    return done
