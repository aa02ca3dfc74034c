"""`test`, `[` and `[[`, where the answer follows from the image. Otherwise it is None."""

import fnmatch
import operator
import posixpath
import re
from collections.abc import Sequence

from gpuvet.collect.files.shell.state import Value
from gpuvet.collect.files.tree import Entry, Tree

_NUMERIC = {f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_FILE_TESTS = {"-e": tuple(Entry), "-f": (Entry.FILE,), "-r": (Entry.FILE,), "-d": (Entry.FOLDER,)}


def holds(words: Sequence[Value], tree: Tree, cwd: Value, *, patterns: bool = False) -> bool | None:
    """`patterns` is for `[[`, in which the right side of a comparison is one."""
    known = [word for word in words if word is not None]
    if len(known) < len(words):
        return None
    match known:
        case []:
            return False
        case [text] | ["-n", text]:
            return bool(text)
        case ["-z", text]:
            return not text
        case [left, "=" | "==" | "!=" as sign, right]:
            return (fnmatch.fnmatchcase(left, right) if patterns else left == right) == (sign != "!=")
        case [left, sign, right] if sign in _NUMERIC and re.fullmatch(
            r"\d{1,18} \d{1,18}", f"{left} {right}"
        ):
            return bool(_NUMERIC[sign](int(left), int(right)))
        case [kind, path] if kind in _FILE_TESTS and (cwd or path.startswith("/")):
            # What the image lacks may be on a volume, or come with the driver.
            real = tree.real(posixpath.join(cwd or "/", path))
            return tree.entry(real) in _FILE_TESTS[kind] if real else None
        case ["!", *rest] if len(rest) <= 3:
            answer = holds(rest, tree, cwd, patterns=patterns)
            return None if answer is None else not answer
    return None
