"""The probe is PID 1 of a container in which scripts start and stop processes of their own."""

import contextlib
import ctypes
import os
import signal
import time
from pathlib import Path
from typing import TypeVar

from gpuvet.collect.host.isolate import Probe

T = TypeVar("T")

_NAME = b"gpuvet"
_EXIT_SECONDS = 5.0  # for a killed process to free its memory; one that is stuck in the driver never does


def rename_process() -> None:
    """Otherwise a step's `pkill python` would kill us, and so would `pkill -f` of any word in the plan."""
    with contextlib.suppress(OSError):
        Path("/proc/self/comm").write_bytes(_NAME)
        start, end = map(int, Path("/proc/self/stat").read_text().rpartition(")")[2].split()[45:47])
        if end - start > len(_NAME):  # a sandboxed kernel gives zeros
            ctypes.memmove(start, _NAME.ljust(end - start, b"\0"), end - start)


class ReapingProbe(Probe[T]):
    """Reaps orphans while it runs, since a script that waits for a process to exit sees a zombie as alive."""

    def start(self, timeout: float) -> None:
        super().start(timeout)
        if os.getpid() == 1:
            signal.signal(signal.SIGCHLD, self._reap)
            self._reap()

    def _reap(self, *_: object) -> None:
        with contextlib.suppress(ChildProcessError):
            look = os.WEXITED | os.WNOHANG | os.WNOWAIT
            while (ended := os.waitid(os.P_ALL, 0, look)) and ended.si_pid != self.pid:
                os.waitpid(ended.si_pid, 0)


def kill_leftovers() -> None:
    """As PID 1, kill every other process: a daemon that a step left behind could keep a GPU or a port."""
    if os.getpid() != 1:
        return
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    until = time.monotonic() + _EXIT_SECONDS
    with contextlib.suppress(ProcessLookupError, PermissionError, ChildProcessError):
        os.kill(-1, signal.SIGKILL)
        while time.monotonic() < until:
            if not os.waitpid(-1, os.WNOHANG)[0]:
                time.sleep(0.001)
