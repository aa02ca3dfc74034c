"""Fatbin containers: which cubins and PTX each holds, and what built them. Nothing is decompressed."""

import functools
import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpuvet.collect.files.binaries import cubin
from gpuvet.collect.files.binaries.data import BadBinary, Data, Span, literal, search, unpack
from gpuvet.model.programs import Code
from gpuvet.model.versions import order
from gpuvet.nvidia.releases import cuda_for_ptx

MOST_ENTRIES = 1024  # in one container
_MOST_MISSES = 100
_START = struct.pack("<IHH", 0xBA55ED50, 1, 16)  # the magic, the version and this header's size
_HEADER = struct.Struct("<8sQ")
_ENTRY = struct.Struct("<H2xIQ8xHHI8xQ8xQ")
_PTX, _CUBIN = 1, 2
_LZ4, _ZSTD = 0x2000, 0x8000
_COMPRESSED, _SUFFIX_A, _SUFFIX_F = _LZ4 | _ZSTD, 0x100000, 0x200000
# A file with no kernel still gets a container, as does nvcc's link step. Such code is this small at most.
_EMPTY_CUBIN, _EMPTY_PTX = 8192, 80
# For GPUs from this one on, a cubin with one empty kernel is larger than this. With CUDA 12.4, it has 1,896
# bytes for sm_52, 2,472 for sm_75 and 2,608 for sm_90.
_BELOW_ANY_KERNEL = {90: 2600, 75: 2400, 0: 1800}


class Container(NamedTuple):
    where: Span
    codes: tuple[Code, ...]
    has_kernels: bool
    built_with: tuple[str, ...]  # the toolkit, or each that it could be
    zstd: bool  # all its code is packed so


def in_section(data: Data, section: Span) -> Iterator[Container]:
    """Containers lie end to end, with zeros between them where the linker aligned one."""
    at = section.start
    while at < section.end:
        if data[at : at + 1] == b"\0":
            window = data[at : min(at + 4096, section.end)]
            at += len(window) - len(window.lstrip(b"\0"))
            continue
        container = _container(data, at, section.end)
        yield container
        at = container.where.end


def among(data: Data, places: Iterable[Span]) -> Iterator[Container]:
    """Find those that a program keeps with its other data, to load through the driver API."""
    start, misses = literal(_START), 0
    for place in places:
        after = 0
        for at, _ in search(data, place, start):
            if at >= after:
                try:
                    container = _container(data, at, place.end)
                except BadBinary:
                    if (misses := misses + 1) > _MOST_MISSES:
                        raise
                    continue  # the same bytes by chance, or a reader's own constant
                after = container.where.end
                yield container


def _container(data: Data, start: int, limit: int) -> Container:
    magic, size = unpack(_HEADER, data, start, "a fatbin")
    at = start + _HEADER.size
    end = at + size
    if magic != _START or end > limit:
        raise BadBinary(f"it is corrupt: the fatbin at byte {start} has a bad header")
    codes: list[Code] = []
    hollow: list[bool] = []
    zstd = True
    toolkits: dict[tuple[int, int, int, bool], tuple[str, ...]] = {}
    for _ in range(MOST_ENTRIES + 1):
        if at == end:
            has_kernels = bool(codes) and not (hollow and all(hollow))
            # PTX alone asks only for a driver that compiles it, whichever toolkit wrote it.
            built_with = _newest(*toolkits.values()) if any(not code.ptx for code in codes) else ()
            return Container(Span(start, end), tuple(codes), has_kernels, built_with, zstd)
        kind, header, payload, minor, major, arch, flags, plain = unpack(_ENTRY, data, at, "a fatbin entry")
        body = Span(at + header, at + header + payload)
        if header < _ENTRY.size or body.end > end:
            raise BadBinary(f"it is corrupt: the fatbin entry at byte {at} has a bad size")
        if kind in (_PTX, _CUBIN):
            codes.append(_code(kind, arch, flags, major, minor))
            zstd = zstd and bool(flags & _ZSTD)
            if (alike := (kind, major, minor, arch >= cubin.BLACKWELL)) not in toolkits:
                toolkits[alike] = _built_with(data, body, codes[-1], (major, minor), flags)
            if all(hollow) and (empty := _is_empty(data, body, codes[-1], flags, plain)) is not None:
                hollow.append(empty)
        at = body.end
    raise BadBinary(f"the fatbin at byte {start} has more than {MOST_ENTRIES} entries")


@functools.lru_cache(256)
def _code(kind: int, arch: int, flags: int, major: int, minor: int) -> Code:
    suffix = "a" if flags & _SUFFIX_A else "f" if flags & _SUFFIX_F else ""
    return Code(arch, suffix, f"{major}.{minor}" if kind == _PTX else "")


def _built_with(data: Data, body: Span, code: Code, version: tuple[int, int], flags: int) -> tuple[str, ...]:
    if code.ptx:
        return tuple(filter(None, [cuda_for_ptx(code.ptx)]))
    if flags & _ZSTD and version == (1, cubin.OLD_FORMAT):  # its header is hidden
        return ("12",)
    start = data[body.start : min(body.start + 32, body.end)]
    return cubin.built_with(start, version[1], code.arch) if version[0] == 1 else ()


@functools.lru_cache(64)
def _newest(*toolkits: tuple[str, ...]) -> tuple[str, ...]:
    """PTX may be older than the toolkit that packed it. PTX of 12.8 or later settles a Blackwell cubin's."""
    return max(filter(None, toolkits), key=lambda each: (order(each[0]), -len(each)), default=())


def _is_empty(data: Data, body: Span, code: Code, flags: int, plain_size: int) -> bool | None:
    """Say whether an entry has no function in it; None if compression hides that."""
    if flags & _COMPRESSED:
        small = next(size for first, size in _BELOW_ANY_KERNEL.items() if code.arch >= first)
        if 0 < plain_size <= (_EMPTY_PTX if code.ptx else small):
            return True
        return False if plain_size > _EMPTY_CUBIN else None
    if body.end - body.start > _EMPTY_CUBIN:
        return False
    content = data[slice(*body)]
    if code.ptx:
        return b".entry" not in content if b".version" in content else None
    return b".text." not in content if b".shstrtab" in content else None
