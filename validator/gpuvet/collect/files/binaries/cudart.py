"""The version of a statically linked CUDA runtime, which has no version string."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

from gpuvet.collect.files.binaries.data import Data, Span, literal, search
from gpuvet.model.versions import cuda_version

SIGNATURE = literal(b"CUDA driver version is insufficient for CUDA runtime version\0")
# The runtime keeps the names of the driver functions that it uses shortly before its error texts. These are
# the first of each major version; checked in 11.8, 12.0, 12.9, 13.0 and 13.2.
_FIRST_USED_BY = {13: b"cuMemDiscardBatchAsync", 12: b"cuLibraryLoadData", 11: b"cuCtxResetPersistingL2Cache"}
_NEARBY = 1 << 16
# cudaRuntimeGetVersion, once plain and once traced: `movl $VERSION,(%rdi)`, or `mov w2,#VERSION; mov w0,#0;
# str w2,[x1]`.
_X86 = re.compile(rb"\xc7\x07(..)\0\0", re.DOTALL)
_ARM_TAIL = literal(b"\x52\x00\x00\x80\x52\x22\x00\x00\xb9")


def static_version(data: Data, signatures: Iterable[int], code: Iterable[Span], cpu: str) -> str | None:
    """Return "12.9", or "12" where the code does not show the minor version, or None with no runtime."""
    major = max((_major(data[max(0, at - _NEARBY) : at + _NEARBY]) for at in signatures), default=0)
    if not major:
        return None  # only its error texts, as in bindings and log readers
    newest = major == max(_FIRST_USED_BY)
    levels = [
        level
        for level, count in Counter(_stored_numbers(data, code, cpu)).items()
        if count >= 2 and level % 10 == 0 and level % 1000 < 200
        if level // 1000 == major or (newest and level // 1000 == major + 1 and count == 2)
    ]
    own = [level for level in levels if level // 1000 == major] or levels
    return cuda_version(own[0]) if len(own) == 1 else str(major)


def _major(nearby: bytes) -> int:
    return next((major for major, name in _FIRST_USED_BY.items() if name + b"\0" in nearby), 0)


def _stored_numbers(data: Data, code: Iterable[Span], cpu: str) -> Iterator[int]:
    for place in code:
        if cpu == "x86_64":
            yield from (int.from_bytes(found[1], "little") for _, found in search(data, place, _X86))
        elif cpu == "aarch64":
            for at, _ in search(data, place, _ARM_TAIL):
                yield int.from_bytes(data[max(0, at - 3) : at], "little") >> 5 & 0xFFFF
