"""Finds the secrets in any text, by their shape or by the name before them.

`plain` and `finding` call this, so it covers whatever gpuvet quotes. Every search takes linear time, and
patterns are compiled when they are first needed, so that no command starts slower for them.
"""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from gpuvet.model.redaction import named, shapes

REMOVED = "[removed]"
_LONGEST_REMEMBERED = 1000
_COLOUR = r"\x1b\[[0-9;]{0,40}[mK]"


def redact(text: str) -> str:
    """Replace each secret with `[removed]`. A text that has none is returned as it is."""
    return _remembered(text) if len(text) <= _LONGEST_REMEMBERED else _redacted(text)


def _redacted(text: str) -> str:
    bare = without_colour(text)  # a colour code may stand between a name and its value
    spans = [(start, end, REMOVED) for start, end in secret_spans(bare)]
    return replaced(bare, spans) if spans else text


_remembered = functools.lru_cache(maxsize=512)(_redacted)  # the operator meets the same texts on every node


def redact_data(data: Any) -> Any:
    """Redact every text in JSON data."""
    if isinstance(data, dict):  # some facts are keyed by path
        return {redact(key) if "/" in key else key: redact_data(item) for key, item in data.items()}
    if isinstance(data, list):
        return [redact_data(item) for item in data]
    return redact(data) if isinstance(data, str) else data


def command_line(argv: Sequence[str]) -> str:
    """Join arguments so that a secret is found in the one after its option, spaces and all."""
    return named.BETWEEN_ARGUMENTS.join(argv)


def arguments(line: str) -> tuple[str, ...]:
    """Undo `command_line`."""
    return tuple(line.split(named.BETWEEN_ARGUMENTS))


def secret_spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield where each secret starts and ends. Spans are in no order, and may overlap."""
    lowered = text.lower()
    for start, end in (*shapes.spans(text, lowered), *named.spans(text, lowered)):
        if not re.fullmatch(r"\[(?:removed|\$[\w.-]+)\]?", text[start:end]):  # hidden already
            yield start, end


def replaced(text: str, spans: Iterable[tuple[int, int, str]]) -> str:
    """Put each span's label in its place. Spans that overlap become one, with the label of the first."""
    parts, at = [], 0
    for start, end, label in sorted(spans, key=lambda span: (span[0], -span[1])):
        if start >= at:
            parts += [text[at:start], label]
        at = max(at, end)
    return "".join(parts) + text[at:]


def without_colour(text: str) -> str:
    return re.sub(_COLOUR, "", text) if "\x1b" in text else text
