"""Standard streams that are closed, full or no longer read, for `gpuvet` and `kubectl gpuvet` alike.

Python, click and rich all exit 1 when a write fails, which would read as a verdict.
"""

import errno
import io
import os
import select
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from gpuvet.diagnose.outcome import NOT_WRITTEN, READER_LEFT


class _NeverFails(io.FileIO):
    """Remembers the first error and drops all later output, so that the command can finish its work."""

    error: OSError | None = None

    def write(self, data: Any, /) -> int:
        try:
            while self.error is None:
                if (written := super().write(data)) is not None:
                    return written
                select.select((), (self,), ())  # another process made the descriptor non-blocking
        except OSError as error:
            self.error = error
        return len(data)


def run_and_exit(command: Callable[[], object], *, reader_may_leave: bool = False) -> NoReturn:
    """Exit with the command's own code, unless its output was lost.

    With `reader_may_leave`, a closed pipe does not count as a loss.
    """
    _reopen_closed()
    stdout, _ = _guard("stdout", 1), _guard("stderr", 2)
    code: str | int | None = 0
    try:
        command()
    except SystemExit as end:
        code = end.code
    sys.stdout.flush()
    if stdout and stdout.error:
        if stdout.error.errno != errno.EPIPE:
            print(f"Error: cannot write the output: {stdout.error.strerror}.", file=sys.stderr)
            code = NOT_WRITTEN
        elif not reader_may_leave:
            code = READER_LEFT
    sys.exit(code)


def output_is_lost() -> bool:
    raw = getattr(getattr(sys.stdout, "buffer", None), "raw", None)
    return isinstance(raw, _NeverFails) and raw.error is not None


def _reopen_closed() -> None:
    """Otherwise the next file or socket to be opened would take a closed stream's descriptor."""
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)
            setattr(sys, name, os.fdopen(descriptor, "w" if descriptor else "r", closefd=False))


def _guard(name: str, descriptor: int) -> _NeverFails | None:
    old, errors = getattr(sys, name), "backslashreplace"  # a path need not fit the terminal's encoding
    if os.name == "nt" and old.isatty():  # the console is no file
        old.reconfigure(errors=errors)
        return None
    raw = _NeverFails(descriptor, "w", closefd=False)
    setattr(sys, name, io.TextIOWrapper(io.BufferedWriter(raw), old.encoding, errors, line_buffering=True))
    return raw
