"""Running a command and waiting for a condition, with errors that say what went wrong."""

import shlex
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

Arg = str | Path
SCRIPTS = Path(__file__).with_name("scripts")
SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


class LabError(RuntimeError):
    """The lab cannot do what was asked; the message is meant for the user."""


def run(*command: Arg, cwd: Path | None = None, env: Mapping[str, str] | None = None) -> str:
    """Return a command's standard output, or raise with the end of all that it printed."""
    done = subprocess.run(command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    return checked(command, done.returncode, done.stdout, done.stderr)


def checked(command: Sequence[Arg], status: int, stdout: str, stderr: str) -> str:
    if status:
        raise LabError(f"`{shlex.join(map(str, command))}` exited with {status}:\n{tail(stdout + stderr)}")
    return stdout


def tail(text: str, lines: int = 25) -> str:
    return "\n".join(text.splitlines()[-lines:])


def wait_for(what: str, condition: Callable[[], object], timeout: float = 120) -> None:
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not condition():
        if time.monotonic() > deadline:
            raise LabError(f"gave up after {timeout:.0f} s waiting for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)
