"""Chooses a command's standard streams, so that it behaves as it would with nothing in between."""

import os
import stat
import subprocess

from gpuvet.collect.process import terminal
from gpuvet.collect.process.streams import HeadAndTail, Pump
from gpuvet.model.process import Command


class Stdio:
    def __init__(self, command: Command) -> None:
        self.kept = {"stdout": HeadAndTail(), "stderr": HeadAndTail()}
        self.pumps: list[Pump] = []
        self._command = command
        self._terminals: dict[int, Pump] = {}
        attached = command.attached
        # If stdout and stderr go to one place, share one pipe, so that their lines stay in order.
        self.merged = attached and _same_place(1, 2)
        keyboard = attached and _same_place(0, 1) and terminal.in_foreground()
        self.stdout = self._connect("stdout", 1, translating=keyboard)
        self.stderr = self.stdout if self.merged else self._connect("stderr", 2, translating=False)
        # The command has a terminal of its own for input too, since programs set its modes through stdout.
        self.interactive = keyboard and 1 in self._terminals
        self.stdin = self.stdout if self.interactive else None if attached else subprocess.DEVNULL
        # To read from our terminal and get its Ctrl-C, the command has to stay in our process group.
        self.shares_group = (
            attached
            and not self.interactive
            and command.timeout is None
            and terminal.has_controlling_terminal()
        )

    def _connect(self, name: str, ours: int, *, translating: bool) -> int:
        target = ours if self._command.attached else None
        pair = None if target is None else terminal.open_like(target, translating=translating)
        source, theirs = pair or os.pipe()
        log = self._command.logs.get(name)
        pump = Pump(source, target, [self.kept[name].add, *([log] if log else [])])
        self.pumps.append(pump)
        if pair:
            self._terminals[ours] = pump
        return theirs

    def start(self) -> None:
        for theirs in {self.stdout, self.stderr}:
            os.close(theirs)
        for pump in self.pumps:
            pump.start()

    def resize(self) -> None:
        for ours, pump in self._terminals.items():
            terminal.copy_size(ours, pump.source)


def _same_place(one: int, other: int) -> bool:
    status = os.fstat(one)
    discards = stat.S_ISCHR(status.st_mode) and not os.isatty(one)
    return os.path.samestat(status, os.fstat(other)) and not discards
