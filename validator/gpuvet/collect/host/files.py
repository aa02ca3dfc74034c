"""Reading files that may be absent, hidden or odd, where that is a gap in the facts and no error."""

import contextlib
import mmap
from collections.abc import Iterator
from pathlib import Path


def read_text(path: Path, limit: int = 1 << 20) -> str:
    try:
        if not path.is_file():  # opening a FIFO would block
            return ""
        with path.open(errors="replace") as file:
            return file.read(limit)
    except OSError:
        return ""


@contextlib.contextmanager
def mapped(path: Path) -> Iterator[mmap.mmap | bytes]:
    """Give a large file's bytes without reading them all; none if it cannot be read."""
    with contextlib.ExitStack() as stack:
        data: mmap.mmap | bytes = b""
        with contextlib.suppress(OSError, ValueError):  # mmap refuses an empty file
            if path.is_file():
                file = stack.enter_context(path.open("rb"))
                data = stack.enter_context(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        yield data


def children(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []


def under(root: Path, path: str) -> Path:
    """Return where an absolute path lies under another root."""
    return root / path.lstrip("/") if path.startswith("/") else Path(path)
