"""Gives a command a terminal wherever we have one, so that it buffers, colours and prompts as usual."""

import contextlib
import fcntl
import os
import select
import signal
import termios
import threading
import tty

from gpuvet.collect.process.streams import write_all

_OFLAG, _LFLAG, _CC = 1, 3, 6
_POLL_SECONDS = 0.2  # a shell's `fg` sends a running job no signal


def has_controlling_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True


def in_foreground() -> bool:
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False


def open_like(terminal: int, *, translating: bool) -> tuple[int, int] | None:
    """Open a pseudo-terminal with this one's settings. None if this is no terminal, or none is free."""
    try:
        settings = termios.tcgetattr(terminal)
        ours, theirs = os.openpty()
    except (termios.error, OSError):
        return None
    if not translating:  # the real terminal still turns \n into \r\n
        settings[_OFLAG] &= ~termios.OPOST
    termios.tcsetattr(theirs, termios.TCSANOW, settings)
    copy_size(terminal, theirs)
    return ours, theirs


def copy_size(terminal: int, other: int) -> None:
    with contextlib.suppress(OSError):
        fcntl.ioctl(other, termios.TIOCSWINSZ, fcntl.ioctl(terminal, termios.TIOCGWINSZ, bytes(8)))


def adopt() -> None:
    """In the child, which leads a new session: make its standard input its controlling terminal."""
    fcntl.ioctl(0, termios.TIOCSCTTY, 0)


class KeyboardRelay(threading.Thread):
    """Passes every key to the command's terminal, whose settings then decide about echo and Ctrl-C."""

    def __init__(self, inner: int, pid: int) -> None:
        super().__init__(daemon=True)
        self._inner, self._pid = os.dup(inner), pid
        self._settings = termios.tcgetattr(0)
        self._raw = False
        self._closing = os.eventfd(0)

    def run(self) -> None:
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTSTP})  # so that `_suspend` stops at once
        with contextlib.suppress(OSError, termios.error):  # the terminal hung up
            while True:
                if not self._raw and in_foreground():
                    tty.setraw(0, termios.TCSANOW)
                    self._raw = True
                sources = (self._closing, 0) if self._raw else (self._closing,)
                ready = select.select(sources, (), (), None if self._raw else _POLL_SECONDS)[0]
                if self._closing in ready or (ready and not self._pass(os.read(0, 1024))):
                    return

    def _pass(self, keys: bytes) -> bool:
        settings = termios.tcgetattr(self._inner)
        suspends = settings[_LFLAG] & termios.ISIG and keys == settings[_CC][termios.VSUSP] != b"\0"
        # The kernel ignores Ctrl-Z for a session's leader. The jobs of an inner shell need no help.
        if suspends and os.tcgetpgrp(self._inner) == self._pid:
            self._suspend()
        else:
            write_all(self._inner, keys)
        return bool(keys)

    def _suspend(self) -> None:
        os.killpg(self._pid, signal.SIGSTOP)
        self._restore()
        os.kill(0, signal.SIGTSTP)
        os.killpg(self._pid, signal.SIGCONT)

    def _restore(self) -> None:
        if self._raw:
            self._raw = False
            with contextlib.suppress(termios.error):
                termios.tcsetattr(0, termios.TCSANOW, self._settings)

    def close(self) -> None:
        os.eventfd_write(self._closing, 1)
        self.join(1)
        self._restore()
        os.close(self._inner)
        os.close(self._closing)
