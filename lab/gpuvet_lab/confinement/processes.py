"""The processes that hold a confinement. A process cannot change its PID namespace, so the caller forks:

the caller      stays where the shell sees it, passes signals on, and exits as the program does
  the keeper    has left the caller's process group, so it lives to remove the cgroups after any kill
    PID 1       delivers the signals, reaps orphans, and ends all the rest when it ends
      the program, which goes on from `enter`. It is not PID 1, where gpuvet kills all other processes.
"""

import os
import select
import signal
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from signal import Signals
from typing import NoReturn

from gpuvet_lab.confinement import namespaces
from gpuvet_lab.confinement.limits import Cgroups, Limits, enforce
from gpuvet_lab.process import LabError

_PASSED_ON = {Signals[f"SIG{name}"] for name in ("INT", "TERM", "HUP", "QUIT", "TSTP", "CONT")}
_LOOK_SECONDS = 0.1
_READY = b"\n"


def enter(limits: Limits, writable: Sequence[Path] = ()) -> str:
    """Return in a confined copy of this process, with a sentence on what holds it.

    Raises LabError, with nothing changed, where namespaces are refused.
    """
    sys.stdout.flush()
    sys.stderr.flush()
    # Held until each process is ready for them. The keeper and PID 1 never take one.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON)
    try:
        groups = Cgroups(limits)
        (signals_in, signals_out), (answer_in, answer_out) = os.pipe(), os.pipe()
        if keeper := os.fork():
            _close(signals_in, answer_out)
            _stay_outside(keeper, groups, limits, signals_out, answer_in)
        _close(signals_out, answer_in)
        with _never_unwinding():
            _descend(groups, limits, writable, signals_in, answer_out)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    how = f"polling, since no cgroup can be made ({groups.refusal})" if groups.refusal else "cgroups"
    return f"in namespaces of their own, and held to {limits} by {how}"


def _close(*descriptors: int) -> None:
    for descriptor in descriptors:
        os.close(descriptor)


@contextmanager
def _never_unwinding() -> Iterator[None]:
    """An error in a forked helper must not reach the caller's code, which would then run twice."""
    try:
        yield
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def _exit_code(status: int) -> int:
    code = os.waitstatus_to_exitcode(status)
    return 128 - code if code < 0 else code


def _stay_outside(keeper: int, groups: Cgroups, limits: Limits, signals: int, answers: int) -> NoReturn:
    def pass_on(number: int, _: object) -> None:
        with suppress(BrokenPipeError):
            os.write(signals, bytes([number]))
        if number == Signals.SIGTSTP:
            os.kill(os.getpid(), Signals.SIGSTOP)

    answer = os.read(answers, 4096)
    if answer == _READY:
        for number in _PASSED_ON:
            if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                signal.signal(number, pass_on)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _PASSED_ON)
    code = _exit_code(os.waitpid(keeper, 0)[1])
    _close(signals, answers)
    groups.remove()  # in case the keeper was killed
    if answer != _READY:
        raise LabError(answer.decode() or f"the confinement ended with code {code} as it started")
    if code == 128 + Signals.SIGKILL:
        _say(f"the program was killed, perhaps at its cap of {limits}")
    os._exit(code)


def _descend(groups: Cgroups, limits: Limits, writable: Sequence[Path], signals: int, answers: int) -> None:
    """Fork the keeper into PID 1 and the program. Only the program returns."""
    try:
        os.setsid()
        namespaces.unshare_pids()
        if init := os.fork():
            _close(signals, answers)
            code = _exit_code(os.waitpid(init, 0)[1])
            groups.remove()
            os._exit(code)
        os.setsid()  # a signal to a process group reaches its members in any namespace
        groups.join()
        namespaces.seal(writable)
        program = os.fork()
    except OSError as error:
        os.write(answers, str(error).encode())
        os._exit(1)
    os.setpgid(program, program)  # in both, since either may come first
    if program:
        os.write(answers, _READY)
        _be_init(program, signals, limits if groups.refusal else None)
    _close(signals, answers)


def _be_init(program: int, signals: int, watched: Limits | None) -> NoReturn:
    ended = os.pidfd_open(program)
    while True:
        if signals in select.select([signals, ended], [], [], _LOOK_SECONDS)[0]:
            if not (number := os.read(signals, 1)):  # the caller is gone
                os._exit(1)
            with suppress(ProcessLookupError):
                os.killpg(program, number[0])
        while (child := os.waitpid(-1, os.WNOHANG))[0]:
            if child[0] == program:
                os._exit(_exit_code(child[1]))
        if watched and (killed := enforce(watched)):
            _say(killed)


def _say(text: str) -> None:
    print(f"\nconfinement: {text}", file=sys.stderr, flush=True)
