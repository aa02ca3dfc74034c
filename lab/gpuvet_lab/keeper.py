"""The one process that the lab runs outside its namespaces. It ends the lab and cleans up after it.

Everything else descends from the lab's PID 1, so the kernel ends it all, mounts and network included,
when that process dies. The keeper lets that happen on SIGTERM, and when its owner's pipe closes, as it
does however the owner dies.
"""

import ctypes
import os
import select
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from gpuvet_lab import cgroups, state
from gpuvet_lab.process import SYSTEM_PATH, LabError, wait_for

CLONE_NEWPID = 0x20000000
DETACH = b"d"


class Keeper:
    """The owner's end of a keeper."""

    def __init__(self) -> None:
        with state.try_lock() as lock:
            if lock is None:
                raise LabError("a lab is already running in this checkout; `gpuvet-lab down` stops it")
            state.clear()
            self._process = subprocess.Popen(
                [sys.executable, "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                bufsize=0,
                pass_fds=[lock],
                start_new_session=True,  # out of Ctrl-C's reach
            )

    def wait_until_up(self) -> None:
        wait_for("the lab's namespaces", lambda: state.INIT_PID.exists() or self._process.poll() is not None)
        if self._process.poll() is not None:
            raise LabError("the lab's namespaces could not be made")

    def detach(self) -> None:
        """Let the lab outlive this process."""
        assert self._process.stdin
        self._process.stdin.write(DETACH)

    def stop(self) -> None:
        if self._process.stdin and self._process.stdin.closed:
            return
        self._process.terminate()
        _, errors = self._process.communicate()
        with state.try_lock() as lock:
            if lock is not None:
                state.clear()  # in case the keeper was killed
        if errors:
            raise LabError(f"the lab's keeper failed:\n{errors.decode()}")


def stop_any() -> None:
    """Stop this checkout's lab, whoever started it, or clear what a killed one left."""

    def stopped() -> bool:
        with state.try_lock() as lock:
            if lock is not None:
                state.clear()
                return True
        with suppress(FileNotFoundError, ProcessLookupError):
            pid = int(state.KEEPER_PID.read_text())
            # The file may be a dead lab's, about to be cleared by a new one.
            if __name__ in Path(f"/proc/{pid}/cmdline").read_text():
                os.kill(pid, signal.SIGTERM)
        return False

    wait_for("the lab to stop", stopped)


def _start_init() -> subprocess.Popen[bytes]:
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.unshare(CLONE_NEWPID):
        raise OSError(ctypes.get_errno(), "cannot create a PID namespace")
    # As PID 1, cat ends when the keeper does, and with SIGCHLD ignored the kernel reaps its orphans.
    namespaces = ("unshare", "--mount-proc", "--net", "--uts", "--ipc")
    return subprocess.Popen(
        [*namespaces, "env", "--ignore-signal=CHLD", "cat"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        bufsize=0,
        env={"PATH": SYSTEM_PATH},
    )


def _keep(signals: int) -> None:
    state.STATE.mkdir(mode=0o700)
    state.write(state.KEEPER_PID, str(os.getpid()))
    groups = [
        parent / f"{state.CGROUP_PREFIX}{os.getpid()}" for parent in cgroups.parents(cgroups.hierarchies())
    ]
    state.write(state.CGROUPS, "\n".join(map(str, groups)))
    for group in groups:
        cgroups.create(group)
        cgroups.delegate(group)
    with _start_init() as init:
        assert init.stdin
        assert init.stdout
        try:
            init.stdin.write(b"\n")
            if not init.stdout.read(1):  # the echo shows that the namespaces are ready
                return
            state.write(state.INIT_PID, str(init.pid))
            owner, endings = sys.stdin.fileno(), [signals, init.stdout.fileno()]
            if select.select([owner, *endings], [], [])[0] == [owner] and os.read(owner, 1) == DETACH:
                select.select(endings, [], [])
        finally:
            init.kill()


def _main() -> None:
    # A signal only wakes the wait above, so that none can interrupt the clean-up.
    signals, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    try:
        _keep(signals)
    finally:
        state.clear()


if __name__ == "__main__":
    _main()
