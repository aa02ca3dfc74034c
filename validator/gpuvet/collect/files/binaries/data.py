"""Bytes that are read a piece at a time, so that memory does not grow with a file's size."""

import re
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

_CHUNK = 1 << 16
_OVERLAP = 512  # no pattern that is searched for is longer


class BadBinary(ValueError):
    """The bytes are cut short, corrupt, or past a limit. The message says which."""


class Data(Protocol):
    """Anything that has a length and can be sliced, such as `bytes`."""

    def __len__(self) -> int: ...
    def __getitem__(self, span: slice, /) -> bytes: ...


class Span(NamedTuple):
    start: int
    end: int


def span(data: Data, start: int, size: int, what: str) -> Span:
    if start + size > len(data):
        raise BadBinary(f"it is cut short or corrupt: {what} ends at byte {start + size} of {len(data)}")
    return Span(start, start + size)


def take(data: Data, start: int, size: int, what: str) -> bytes:
    piece = data[slice(*span(data, start, size, what))]
    if len(piece) != size:
        raise BadBinary("it shrank while it was read")
    return piece


def unpack(layout: struct.Struct, data: Data, start: int, what: str) -> tuple[Any, ...]:
    piece = data[start : start + layout.size]  # a large library has thousands, so only a short one is checked
    return layout.unpack(piece if len(piece) == layout.size else take(data, start, layout.size, what))


def search(
    data: Data, where: Span, *patterns: re.Pattern[bytes], common: re.Pattern[bytes] | None = None
) -> Iterator[tuple[int, re.Match[bytes]]]:
    """Yield each match with its offset. Patterns that start with a literal are by far the fastest.

    `common` is found in every match of any of them, so that one pass rules out most of the data.
    """
    for start in range(where.start, where.end, _CHUNK):
        chunk = data[start : min(start + _CHUNK + _OVERLAP, where.end)]
        for pattern in patterns if common is None or common.search(chunk) else ():
            for found in pattern.finditer(chunk):
                if found.start() < _CHUNK:
                    yield start + found.start(), found


def literal(text: bytes) -> re.Pattern[bytes]:
    return re.compile(re.escape(text))
