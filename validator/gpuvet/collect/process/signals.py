"""Blocks signals and waits for them one at a time, which reveals each sender and also works as PID 1."""

import contextlib
import ctypes
import os
import signal
import time
from collections.abc import Iterable, Iterator
from signal import Signals

STOPPING = frozenset({Signals.SIGHUP, Signals.SIGINT, Signals.SIGQUIT, Signals.SIGTERM})
_OUR_OWN = "KILL STOP TSTP TTIN TTOU SEGV BUS FPE ILL TRAP SYS PIPE XFSZ"
FORWARDED = frozenset(signal.valid_signals()) - {Signals[f"SIG{name}"] for name in _OUR_OWN.split()}
_PR_SET_PDEATHSIG = 1


class Stopped(BaseException):
    """We were asked to stop while no command was running."""

    def __init__(self, number: int) -> None:
        self.number = number


def stop_on_signals() -> None:
    """PID 1 gets no signal for which it has no handler."""

    def stop(number: int, _: object) -> None:
        raise Stopped(number)

    for number in stop_signals():
        signal.signal(number, stop)


def stop_signals() -> set[int]:
    """The signals that ask us to stop, less any that the caller, like nohup, told us to ignore."""
    return {number for number in STOPPING if signal.getsignal(number) != signal.SIG_IGN}


class BlockedSignals:
    def __init__(self, awaited: set[int], mask: Iterable[int], ignores_children: bool) -> None:
        self._awaited, self._mask, self._ignores_children = awaited, mask, ignores_children
        self._prctl = ctypes.CDLL(None).prctl

    def take(self, seconds: float) -> signal.struct_siginfo | None:
        taken = signal.sigtimedwait(self._awaited, max(0, seconds))
        # Python returns garbage if a stop outlasts the wait.
        return taken if taken and taken.si_signo in self._awaited else None

    def restore_in_child(self) -> None:
        """In the child, before exec: restore the inherited signal state, and die if gpuvet is killed."""
        self._prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(Signals.SIGKILL))
        for number in stop_signals():
            signal.signal(number, signal.SIG_DFL)
        if self._ignores_children:
            signal.signal(Signals.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)


@contextlib.contextmanager
def blocking(numbers: Iterable[int], also_blocked: Iterable[int] = ()) -> Iterator[BlockedSignals]:
    """Block these signals and SIGCHLD, here and in the threads that are started meanwhile."""
    awaited = {*numbers, Signals.SIGCHLD}
    # While SIGCHLD is ignored, the kernel throws away how a child ended.
    if ignores_children := signal.getsignal(Signals.SIGCHLD) == signal.SIG_IGN:
        signal.signal(Signals.SIGCHLD, signal.SIG_DFL)
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*awaited, *also_blocked})
    blocked = BlockedSignals(awaited, mask, ignores_children)
    try:
        yield blocked
    finally:
        if ignores_children:
            signal.signal(Signals.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def reap(pid: int | None) -> int | None:
    """Return the child's status if it has ended. As PID 1, reap every orphan too."""
    found, whom = None, -1 if os.getpid() == 1 else pid
    with contextlib.suppress(ChildProcessError):
        while whom and (ended := os.waitpid(whom, os.WNOHANG))[0]:
            if ended[0] == pid:
                found = os.waitstatus_to_exitcode(ended[1])
    return found


def hold(seconds: float) -> None:
    """Stay alive for this long, or until asked to stop."""
    until, stopping = time.monotonic() + seconds, stop_signals()
    with blocking(stopping) as blocked:
        while (left := until - time.monotonic()) > 0:
            reap(None)
            if (taken := blocked.take(left)) and taken.si_signo in stopping:
                return
