"""Reading files that may be absent, hidden or odd, where that is a gap in the facts and no error."""

from pathlib import Path


def read_text(path: Path, limit: int = 1 << 20) -> str:
    try:
        if not path.is_file():  # opening a FIFO would block
            return ""
        with path.open(errors="replace") as file:
            return file.read(limit)
    except OSError:
        return ""


def children(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []


def exists(path: Path) -> bool:
    """Say whether the name exists, even as a dangling link."""
    try:
        path.lstat()
    except OSError:
        return False
    return True


def under(root: Path, path: str) -> Path:
    """Return where an absolute path lies under another root."""
    return root / path.lstrip("/") if path.startswith("/") else Path(path)
