"""PTX kept as plain text, outside any fatbin, as Rust's Candle and cudarc ship it."""

import re

from gpuvet.collect.files.binaries.data import Data
from gpuvet.model.programs import Code

_GAP = rb"(?:\s|//[^\n\0]{0,100}\n){1,16}"
HEADER = re.compile(
    rb"\.version[ \t]{1,8}([0-9]{1,2}\.[0-9]{1,2})" + _GAP + rb"\.target[ \t]{1,8}sm_([0-9]{2,3})([af]?)\b"
)
_STEP, _LONGEST_PREAMBLE = 1 << 14, 1 << 22


def module_at(data: Data, at: int, header: re.Match[bytes]) -> Code | None:
    """Compilers hold such headers as templates, so only one with a kernel behind it counts."""
    body = at + len(header[0])
    for start in range(body, min(body + _LONGEST_PREAMBLE, len(data)), _STEP):
        # Rust's strings lie end to end, with no NUL between them.
        text, *ended = re.split(rb"\0|\.version[ \t]", data[start : start + _STEP + 16], maxsplit=1)
        if re.search(rb"\.entry\s+[\w$]", text):
            return Code(int(header[2]), header[3].decode(), header[1].decode())
        if ended:
            break
    return None
