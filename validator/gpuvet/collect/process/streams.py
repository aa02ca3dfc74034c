"""Copies a command's output as it comes, and keeps a bounded part of it."""

import contextlib
import os
import select
import threading
from collections.abc import Sequence

from gpuvet.model.process import Sink
from gpuvet.model.text import LONGEST_SECRET

HEAD_BYTES = 64 << 10  # a failure to start CUDA may be followed by any amount of noise
TAIL_BYTES = 512 << 10
_CHUNK = 64 << 10
_LARGEST_PIPE = 1 << 20


class HeadAndTail:
    """The start and the end of a stream."""

    def __init__(self) -> None:
        self._head, self._tail = bytearray(), bytearray()
        self._cut = False

    def add(self, chunk: bytes) -> None:
        room = HEAD_BYTES - len(self._head)
        self._head += chunk[:room]
        self._tail += chunk[room:]
        if len(self._tail) > TAIL_BYTES:
            del self._tail[:-TAIL_BYTES]
            self._cut = True

    def value(self) -> bytes:
        if not self._cut:
            return bytes(self._head + self._tail)
        # Part of a line could hold part of a secret, which nothing would recognise.
        end = self._head.rfind(b"\n", -LONGEST_SECRET) + 1 or HEAD_BYTES
        start = self._tail.find(b"\n", 0, LONGEST_SECRET) + 1
        return bytes(self._head[:end] + b"...\n" + (b"" if start else b"...") + self._tail[start:])


class Pump(threading.Thread):
    """Reads one stream. Each has a thread, so a slow reader of one holds up no other, and no signal."""

    def __init__(self, source: int, target: int | None, sinks: Sequence[Sink]) -> None:
        super().__init__(daemon=True)
        self.source, self._target, self._sinks = source, target, sinks
        self.write_error: int | None = None
        self.still_open = False  # something that the command left behind may write more
        self._finishing = os.eventfd(0)

    def run(self) -> None:
        waiting = select.poll()
        for descriptor in (self.source, self._finishing):
            waiting.register(descriptor, select.POLLIN)
        allowed = _LARGEST_PIPE
        while True:
            ready = dict(waiting.poll())
            if self.source not in ready or allowed <= 0:
                self.still_open = True
                return
            if not (copied := self._copy()):
                os.close(self.source)  # if it is our write that failed, the command now gets SIGPIPE
                return
            if self._finishing in ready:
                allowed -= copied

    def _copy(self) -> int:
        try:
            chunk = os.read(self.source, _CHUNK)
        except OSError:  # how a terminal ends
            return 0
        for sink in self._sinks:
            sink(chunk)
        try:
            if self._target is not None:
                write_all(self._target, chunk)
        except OSError as error:
            self.write_error = error.errno
            return 0
        return len(chunk)

    def finish(self) -> None:
        """Copy what has been written already, and end without waiting for more."""
        os.eventfd_write(self._finishing, 1)

    def close(self) -> None:
        if not self.is_alive():
            os.close(self._finishing)
            if self.still_open:
                os.close(self.source)


def write_all(target: int, chunk: bytes) -> None:
    rest = memoryview(chunk)
    while rest:
        try:
            rest = rest[os.write(target, rest) :]
        except BlockingIOError:  # another process made the descriptor non-blocking
            select.select((), (target,), ())


def drain_in_background(sources: Sequence[int]) -> None:
    """Leave a reader behind, or a daemon that the command started would die of SIGPIPE at its next line."""
    with contextlib.suppress(OSError):
        if os.fork():
            return
        try:
            os.setsid()
            os.chdir("/")
            edges = [-1, *sorted(sources), os.sysconf("SC_OPEN_MAX")]
            for below, above in zip(edges, edges[1:], strict=False):  # noqa: RUF007
                if below + 1 < above:
                    os.closerange(below + 1, above)
            pumps = [Pump(source, None, ()) for source in sources]
            for pump in pumps:
                pump.start()
            for pump in pumps:
                pump.join()
        finally:
            os._exit(0)
