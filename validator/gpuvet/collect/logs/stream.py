"""Any chunks of bytes, as UTF-8 blocks of bounded size that do not depend on how the input was cut."""

import codecs
import itertools
import re
from collections.abc import Iterable, Iterator

BLOCK = 256 << 10
_OVERLAP = 4 << 10  # each block repeats the end of the one before, so that no message is cut in two
_SAMPLE = 512
# UTF-32's little-endian mark starts with UTF-16's.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_COLOUR = rb"\[[0-?]{0,40}[@-~]"
# Escape sequences as a terminal gets them, and as JSON, syslog and `cat -v` write them.
_ESCAPES = {
    b"\x1b": re.compile(rb"\x1b(?:%b|\][^\x07\x1b\n]{0,500}(?:\x07|\x1b\\)|\([0B])" % _COLOUR),
    b"\\": re.compile(rb"\\(?:u001[bB]|x1b)" + _COLOUR),
    b"#": re.compile(b"#033" + _COLOUR),
    b"^": re.compile(rb"\^\[" + _COLOUR),
}


def blocks(chunks: Iterable[bytes]) -> Iterator[bytes]:
    held, before = bytearray(), b""
    for piece in _as_utf8(_bounded(chunks)):
        held += piece
        while len(held) > BLOCK:
            end = _boundary(held, BLOCK - _OVERLAP, BLOCK)
            block = bytes(held[:end])
            del held[:end]
            yield _uncoloured(before + block)
            before = block[_boundary(block, end - 2 * _OVERLAP, end - _OVERLAP) :]
    yield _uncoloured(before + held)


def _boundary(data: bytes | bytearray, low: int, high: int) -> int:
    """The end of a line, or else of a word."""
    return data.rfind(b"\n", low, high) + 1 or data.rfind(b" ", low, high) + 1 or high


def _bounded(chunks: Iterable[bytes]) -> Iterator[bytes]:
    for chunk in chunks:
        for start in range(0, len(chunk), BLOCK):
            yield chunk[start : start + BLOCK]


def _as_utf8(chunks: Iterator[bytes]) -> Iterator[bytes]:
    head = b""
    while len(head) < _SAMPLE and (chunk := next(chunks, None)):
        head += chunk
    whole = itertools.chain([head], chunks)
    if encoding := _marked_encoding(head):
        decoder = codecs.getincrementaldecoder(encoding)("replace")
        return (decoder.decode(chunk).encode() for chunk in whole)
    # Without its NULs, the ASCII in unmarked UTF-16 is readable, even where it was appended to UTF-8.
    return (chunk.replace(b"\0", b"") for chunk in whole)


def _marked_encoding(head: bytes) -> str | None:
    # Stray bytes can look like a mark, but real UTF-16 of a log has NULs.
    marked = (encoding for mark, encoding in _MARKS.items() if head.startswith(mark))
    return next(marked, None) if b"\0" in head[:_SAMPLE] else None


def _uncoloured(block: bytes) -> bytes:
    for start, pattern in _ESCAPES.items():
        if start in block:  # the search for one byte is far the faster
            block = pattern.sub(b"", block)
    return block
