"""The progress of `revalidate --wait`, on stderr."""

import sys
import time
from collections import Counter
from collections.abc import Sequence
from itertools import islice

from gpuvet.model.text import plain
from gpuvet_operator.plugin.output import tell
from gpuvet_operator.plugin.rollout import NodeResult, count
from gpuvet_operator.plugin.screen import tally

_LOG_EVERY_SECONDS = 5
_MOST_NAMED = 20  # nodes named as they fail; the result has them all


class Progress:
    """One line that rewrites itself on a terminal, and a line now and then in a log."""

    def __init__(self) -> None:
        self._terminal, self._line, self._due = sys.stderr.isatty(), "", 0.0
        self._printed: set[str] = set()

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *_: object) -> None:
        self._erase()

    def _erase(self) -> None:
        if self._terminal and self._line:
            print("\r" + " " * len(self._line), end="\r", file=sys.stderr, flush=True)
            self._line = ""

    def show(self, answers: Sequence[NodeResult], warnings: Sequence[str]) -> None:
        bad = (f"{a.name}: {a.cause}" for a in answers if a.state not in ("passed", "pending"))
        first = () if len(self._printed) >= _MOST_NAMED else islice(bad, _MOST_NAMED)
        for message in (each for each in (*warnings, *first) if each not in self._printed):
            self._erase()
            self._printed.add(message)
            tell(message)
        waits = Counter(answer.message for answer in answers if answer.state == "pending")
        line = plain(f"{tally(count(answers))}. {waits.most_common(1)[0][0]}", 79 if self._terminal else 300)
        if line != self._line and (self._terminal or time.monotonic() >= self._due):
            self._erase()
            print(line, end="" if self._terminal else "\n", file=sys.stderr, flush=True)
            self._line, self._due = line, time.monotonic() + _LOG_EVERY_SECONDS
