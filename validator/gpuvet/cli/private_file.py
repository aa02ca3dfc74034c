"""Writes a report or a bundle so that only its owner can read it."""

import contextlib
import os
import stat
from pathlib import Path

from gpuvet.collect.process.streams import write_all

OWNER_ONLY = 0o600


def write_private(file: Path, data: bytes, *, overwrite: bool) -> None:
    """Raises OSError, and then leaves no half of a new file behind."""
    is_new = not os.path.lexists(file)
    descriptor = os.open(
        file, os.O_WRONLY | os.O_CREAT | (os.O_TRUNC if overwrite else os.O_EXCL), OWNER_ONLY
    )
    try:
        if stat.S_ISREG(os.fstat(descriptor).st_mode):  # and not /dev/null, say
            with contextlib.suppress(OSError):  # it is another user's, or its file system has no modes
                os.fchmod(descriptor, OWNER_ONLY)
        write_all(descriptor, data)
    except OSError:
        if is_new:
            file.unlink(missing_ok=True)
        raise
    finally:
        os.close(descriptor)
