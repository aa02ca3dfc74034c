"""Starts a command, passes signals to it, and waits for its end."""

import contextlib
import math
import os
import signal
import subprocess
import time
from dataclasses import replace
from signal import Signals

from gpuvet.collect.process import signals, terminal
from gpuvet.collect.process.observe import LibcudaWatch, oom_kills
from gpuvet.collect.process.program import exit_code_for, locate, refusal
from gpuvet.collect.process.stdio import Stdio
from gpuvet.collect.process.streams import Pump, drain_in_background
from gpuvet.collect.process.trace import Trace, strace_argv
from gpuvet.model.process import Command, Ending

_KILL_AFTER = 2.0  # and as long again before we give up on a process that is stuck in the driver
_LATE_OUTPUT = 0.5  # from the command's helpers, such as a tee, once it has ended
_POLL_SECONDS = 0.5  # a thread of the caller's may swallow our SIGCHLD
_SI_KERNEL = 0x80
_FROM_TERMINALS = (Signals.SIGHUP, Signals.SIGINT, Signals.SIGQUIT)


def execute(command: Command) -> Ending:
    program = locate(command.argv[0], {**os.environ, **command.env})
    if program.refusal:
        return Ending(exit_code_for(program.refusal), refusal=program.refusal)
    stdio = Stdio(command)
    awaited = signals.FORWARDED if command.attached else signals.stop_signals()
    with signals.blocking(awaited, [Signals.SIGTSTP] if stdio.interactive else []) as blocked:
        return _Supervisor(command, program.path, stdio, blocked).run()


class _Supervisor:
    def __init__(self, command: Command, path: str, stdio: Stdio, blocked: signals.BlockedSignals) -> None:
        self._command, self._path, self._stdio, self._blocked = command, path, stdio, blocked
        self._pid = 0
        self._stopped_by: int | None = None
        self._timed_out = False
        self._trace = Trace()

    def run(self) -> Ending:
        command, stdio = self._command, self._stdio
        argv, pumps, trace_end = list(command.argv), list(stdio.pumps), None
        if command.strace:
            source, trace_end = os.pipe()
            log = command.logs.get("trace")
            pumps.append(Pump(source, None, [self._trace.add, *([log] if log else [])]))
            pumps[-1].start()
            argv = strace_argv(command.strace, trace_end) + argv
        kills, started, status, error = oom_kills(), time.monotonic(), 0, None
        seen: tuple[str, ...] = ()
        with contextlib.ExitStack() as stack:
            try:
                child = self._start(argv)
            except OSError as failure:
                error = failure.errno
                stdio.start()
            else:
                if stdio.interactive:
                    keyboard = terminal.KeyboardRelay(stdio.pumps[0].source, child.pid)
                    keyboard.start()
                    stack.callback(keyboard.close)
                stdio.start()
                watch = LibcudaWatch(child.pid)
                watch.start()
                child.returncode = status = self._wait()
                watch.close()
                seen = watch.seen
            seconds = time.monotonic() - started
            if trace_end is not None:
                os.close(trace_end)
            self._collect(pumps)
        left_open = [pump.source for pump in pumps if pump.still_open]
        if left_open and command.attached and os.getpid() != 1:
            drain_in_background(left_open)
        for pump in pumps:
            pump.close()
        if error := error or self._trace.start_error:
            found = refusal(self._path, error)
            return Ending(exit_code_for(found), refusal=found)
        return replace(self._ending(status, seen), seconds=seconds, oom_kills=max(0, oom_kills() - kills))

    def _start(self, argv: list[str]) -> "subprocess.Popen[bytes]":
        stdio = self._stdio

        def prepare() -> None:
            # Popen's `env` would rebuild the environment, and lose whatever a dict cannot hold.
            for name, value in self._command.env.items():
                os.putenv(name, value)
            if stdio.interactive:
                terminal.adopt()
            self._blocked.restore_in_child()

        child = subprocess.Popen(
            argv,
            executable=self._command.strace or self._path,
            stdin=stdio.stdin,
            stdout=stdio.stdout,
            stderr=stdio.stderr,
            close_fds=not self._command.attached,
            start_new_session=not stdio.shares_group,
            preexec_fn=prepare,
        )
        self._pid = child.pid
        return child

    def _wait(self) -> int:
        limit = self._command.timeout
        due = math.inf if limit is None else time.monotonic() + limit
        steps = [Signals.SIGTERM, Signals.SIGKILL]
        while (status := signals.reap(self._pid)) is None:
            if taken := self._blocked.take(min(_POLL_SECONDS, due - time.monotonic())):
                self._forward(taken)
                if self._stopped_by and not self._command.attached:
                    due = min(due, time.monotonic() + _KILL_AFTER)
            if time.monotonic() >= due:
                self._timed_out = self._stopped_by is None
                if not steps:
                    return -Signals.SIGKILL
                self._send(steps.pop(0), group=True)
                due = time.monotonic() + _KILL_AFTER
        if self._timed_out or not self._command.attached:
            self._send(Signals.SIGKILL, group=True)
        elif self._stopped_by == Signals.SIGTERM and not self._stdio.shares_group:
            self._send(Signals.SIGTERM, group=True)  # a shell script leaves its running child behind
        return status

    def _forward(self, taken: signal.struct_siginfo) -> None:
        number, shared = taken.si_signo, self._stdio.shares_group
        if number == Signals.SIGCHLD or (shared and taken.si_pid == self._pid):
            return
        if number in signals.stop_signals():
            self._stopped_by = number
        if number == Signals.SIGWINCH:
            self._stdio.resize()
        # A terminal signals its whole group, except that a hang-up goes to the session's leader alone.
        for_group = number in _FROM_TERMINALS
        ours_alone = number == Signals.SIGHUP and os.getsid(0) == os.getpid()
        has_it_already = shared and for_group and taken.si_code == _SI_KERNEL and not ours_alone
        if not has_it_already:
            self._send(number, group=for_group and not shared)

    def _send(self, number: int, *, group: bool) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(-self._pid if group else self._pid, number)

    def _collect(self, pumps: list[Pump]) -> None:
        """Wait until the output has been passed on, but not for a daemon that keeps a pipe open."""
        until = time.monotonic() + _LATE_OUTPUT
        for pump in pumps:
            pump.join(max(0, until - time.monotonic()))
            pump.finish()
        for pump in pumps:
            while pump.is_alive():  # our reader may be slow
                pump.join(0.05)
                if (taken := self._blocked.take(0)) and taken.si_signo in signals.stop_signals():
                    self._stopped_by = taken.si_signo
                    return
        while taken := self._blocked.take(0):  # these were meant for the command, and must not end us
            if taken.si_signo in signals.stop_signals():
                self._stopped_by = taken.si_signo

    def _ending(self, status: int, seen: tuple[str, ...]) -> Ending:
        stdio, trace, traced = self._stdio, self._trace, bool(self._command.strace)
        return Ending(
            exit_code=128 - status if status < 0 else status,
            signal=-status if status < 0 else None,
            timed_out_after=self._command.timeout if self._timed_out else None,
            stopped_by=self._stopped_by,
            write_error=next((pump.write_error for pump in stdio.pumps if pump.write_error), None),
            stdout=stdio.kept["stdout"].value(),
            stderr=stdio.kept["stderr"].value(),
            merged=stdio.merged,
            libcuda=tuple(dict.fromkeys([*seen, *trace.libcuda])),
            failed_opens=trace.failed_opens if traced else None,
            last_calls=trace.last_calls if traced else None,
        )
