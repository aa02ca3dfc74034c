"""A cubin's ELF header: the GPU that it is for, and the toolkit that built it (see LLVM's ELF.h)."""

import re
from collections.abc import Iterable, Iterator

from gpuvet.collect.files.binaries.data import Data, Span, search
from gpuvet.model.programs import Code

# The version of the format. CUDA 12.8 began the newer one with Blackwell, and CUDA 13 uses it for every GPU.
OLD_FORMAT, NEW_FORMAT, BLACKWELL = 7, 8, 100
# In the older format, e_version is the toolkit's: 129 for 12.9. It follows e_machine, and LZ4 leaves both as
# they are, since neither repeats an earlier byte.
_TOOLKIT = re.compile(rb"\xbe\0([\x46-\x81])")
_HEADER = re.compile(rb"\x7fELF\x02\x01\x01[\x33\x41]([\x07\x08])\0{7}\x02\0\xbe\0.{28}(....)", re.DOTALL)


def built_with(start: bytes, form: int, arch: int) -> tuple[str, ...]:
    """Return the toolkit, or each that it could be. `start` is the cubin's first bytes, plain or in LZ4."""
    if form == NEW_FORMAT:
        return ("12.8", "13") if arch >= BLACKWELL else ("13",)
    found = _TOOLKIT.search(start[:32]) if form == OLD_FORMAT else None
    return (f"{found[1][0] // 10}.{found[1][0] % 10}",) if found else ()


def among(data: Data, places: Iterable[Span]) -> Iterator[tuple[Code, tuple[str, ...]]]:
    """Find those that a program keeps with its other data, outside any fatbin."""
    for place in places:
        for _, header in search(data, place, _HEADER):
            form, flags = header[1][0], int.from_bytes(header[2], "little")
            arch, specific = (
                (flags & 0xFF, flags & 0x800) if form == OLD_FORMAT else (flags >> 8 & 0xFF, flags & 8)
            )
            yield Code(arch, "a" if specific else ""), built_with(header[0], form, arch)
