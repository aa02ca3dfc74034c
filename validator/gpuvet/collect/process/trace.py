"""Runs a command under strace, and keeps what a diagnosis needs of the trace."""

import errno
import os
import re
from collections import deque
from typing import TypeVar

from gpuvet.collect.process.observe import LIBCUDA
from gpuvet.model.process import FailedOpen

T = TypeVar("T")

LAST_CALLS = 20
_MOST_NAMES = 4096
_LONGEST_LINE = 8192

_OPEN = re.compile(r'(\d*) *open(?:at2?)?\((?:[^,"]+, )?"((?:[^"\\]|\\.)*)"')
_RESUMED = re.compile(r"(\d*) *<\.\.\. open(?:at2?)? resumed>")
_RESULT = re.compile(r"\) += (?:\d+|-1 (E[A-Z0-9]+) \([^()]*\))$")
_LIBRARY = re.compile(r"\.so(\.\d[\w.]*)?$")
_HARMLESS = ("/dev/tty", "/dev/shm/", "/dev/pts/", "/dev/fd/", "/dev/log")
_ESCAPE = re.compile(rb'\\([0-3][0-7]{2}|["\\])')


def strace_argv(strace: str, pipe: int) -> list[str]:
    """-D keeps the command our own child, and -s 0 keeps the data that it reads and writes out of the trace.

    strace opens our end of the pipe through /proc, so the command inherits no descriptor from it.
    """
    ours = os.path.realpath("/proc/self/fd")  # our own PID is another, if /proc is of an outer namespace
    return [strace, "-D", "-f", "-q", "-s", "0", "-o", f"{ours}/{pipe}", "--"]


class Trace:
    def __init__(self) -> None:
        self.start_error: int | None = None
        self.libcuda: dict[str, None] = {}
        self._last: deque[bytes] = deque(maxlen=LAST_CALLS)
        self._partial = b""
        self._unfinished: dict[str, str] = {}
        self._failed: dict[str, FailedOpen] = {}  # by a library's name, or a device's path
        self._opened: dict[str, None] = {}

    def add(self, chunk: bytes) -> None:
        *lines, partial = (self._partial + chunk).split(b"\n")
        self._partial = partial[:_LONGEST_LINE]
        if lines and not self._last and (failed := re.search(rb"execve\(.* = -1 (E[A-Z]+)", lines[0])):
            self.start_error = getattr(errno, failed[1].decode(), errno.EINVAL)
        self._last += lines
        for line in lines:
            if b"open" in line:
                self._read(line.decode(errors="replace"))

    def _read(self, line: str) -> None:
        if call := _OPEN.match(line):
            path = call[2]
            if line.endswith("<unfinished ...>"):
                _remember(self._unfinished, call[1], path)
        elif resumed := _RESUMED.match(line):
            path = self._unfinished.pop(resumed[1], "")
        else:
            return
        path = _unescaped(path.encode())
        is_device = path.startswith("/dev/") and not path.startswith(_HARMLESS)
        if not (result := _RESULT.search(line)) or not (is_device or _LIBRARY.search(path)):
            return
        name = path if is_device else path.rpartition("/")[2]
        # The loader tries many folders for each library. Only one that it never finds is of interest.
        if not result[1]:
            self._failed.pop(name, None)
            _remember(self._opened, name, None)
            if LIBCUDA.fullmatch(name):
                _remember(self.libcuda, os.path.realpath(path) if path.startswith("/") else path, None)
        elif is_device or result[1] != "ENOENT":
            _remember(self._failed, name, FailedOpen(path, result[1]))
        elif name not in self._opened and name not in self._failed:
            _remember(self._failed, name, FailedOpen(name, result[1]))

    @property
    def failed_opens(self) -> tuple[FailedOpen, ...]:
        return tuple(self._failed.values())[-LAST_CALLS:]

    @property
    def last_calls(self) -> tuple[str, ...]:
        return tuple(map(_unescaped, self._last))


def _remember(known: dict[str, T], key: str, value: T) -> None:
    known[key] = value
    if len(known) > _MOST_NAMES:
        del known[next(iter(known))]


def _unescaped(text: bytes) -> str:
    plain = _ESCAPE.sub(lambda m: bytes([int(m[1], 8)]) if m[1].isdigit() else m[1], text)
    return plain.decode(errors="replace")
