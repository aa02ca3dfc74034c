"""The version of a statically linked CUDA runtime, which has no version string.

Linkers scatter the runtime's strings among the program's own, so nothing here depends on where one lies.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from gpuvet.collect.files.binaries.data import Data, Span, literal, search
from gpuvet.model.versions import cuda_version

# The name of its shared memory. Bindings and log readers copy the runtime's error texts, but not this.
SIGNATURE = literal(b"/cudart.shm.")
# The runtime holds the names of its functions, for tracing. These came with each major version.
_NEW_IN = {b"MemDiscardBatchAsync": 13, b"StreamGetId": 12, b"CtxResetPersistingL2Cache": 11}
_NEW_FUNCTION = re.compile(rb"cuda(%b)\0" % b"|".join(_NEW_IN))
# cudaRuntimeGetVersion, once plain and once traced: `movl $VERSION,(%rdi)` and a return of 0, or
# `mov w2,#VERSION; mov w0,#0; str w2,[x1]`.
_X86 = re.compile(rb"\xc7\x07(..)\0\0(?:[\x30\x31]\xc0|\x5d\xc3)", re.DOTALL)
_ARM_TAIL = literal(b"\x52\x00\x00\x80\x52\x22\x00\x00\xb9")
_LEVELS = range(7000, 30000, 10)


def static_version(data: Data, constants: Sequence[Span], code: Iterable[Span], cpu: str) -> str | None:
    """For a file with the SIGNATURE, return "12.9", or "12" where its code does not show the version."""
    stored = Counter(level for level in _stored_numbers(data, code, cpu) if level in _LEVELS)
    levels = [level for level, count in stored.items() if count >= 2 and level % 1000 < 200]
    if len(levels) == 1:
        return cuda_version(levels[0])
    # The program may name newer functions than its runtime has, so names are the second choice.
    named = (_NEW_IN[found[1]] for place in constants for _, found in search(data, place, _NEW_FUNCTION))
    major = max(named, default=None)
    own = [level for level in levels if level // 1000 == major]
    return cuda_version(own[0]) if len(own) == 1 else str(major) if major else None


def _stored_numbers(data: Data, code: Iterable[Span], cpu: str) -> Iterator[int]:
    for place in code:
        if cpu == "x86_64":
            yield from (int.from_bytes(found[1], "little") for _, found in search(data, place, _X86))
        elif cpu == "aarch64":
            for at, _ in search(data, place, _ARM_TAIL):
                yield int.from_bytes(data[max(0, at - 3) : at], "little") >> 5 & 0xFFFF
