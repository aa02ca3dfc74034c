"""Text from nodes, programs and logs stays text: no control characters, no secrets, and a bounded length."""

import functools
from collections.abc import Sequence

from gpuvet.model.redaction import redact

LONGEST_SECRET = 4096  # so much is searched beyond a cut, since part of a secret may not look like one


def plain(text: str, limit: int = 1000) -> str:
    """Return one printable line of at most `limit` characters, with its secrets removed."""
    text = redact(text[: limit * 4 + LONGEST_SECRET])
    line = " ".join("".join(c if c.isprintable() else " " for c in text[: limit * 4]).split())
    return line if len(line) <= limit and len(text) <= limit * 4 else line[: limit - 3] + "..."


def some(items: Sequence[str], limit: int = 4) -> str:
    """List the first few items, and count the rest."""
    rest = len(items) - limit
    return ", ".join(items[:limit]) + (f" and {rest} more" if rest > 0 else "")


@functools.lru_cache(maxsize=2048)
def shared(text: str) -> str:
    """Return one copy of a text that many nodes have. On Python 3.12, sys.intern would never free it."""
    return text
