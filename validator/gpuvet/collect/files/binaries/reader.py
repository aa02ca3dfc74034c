"""All that one ELF file needs and holds."""

import bisect
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpuvet.collect.files.binaries import cubin, cudart, fatbin, ptx
from gpuvet.collect.files.binaries.data import BadBinary, Data, Span, search
from gpuvet.collect.files.binaries.elf import Elf
from gpuvet.collect.files.binaries.libcuda import driver_file
from gpuvet.model.programs import Binary, Code, Kernels
from gpuvet.model.versions import order
from gpuvet.nvidia.libraries import LIBCUDA, OPENED_AT_RUN_TIME, from_toolkit, stem, toolkit_of

MOST_MODULES = 200_000  # fatbin containers, or PTX texts, in one file
_MOST_CODES, _MOST_NAMES = 20_000, 64
_CONSTANTS = (".rodata", ".lrodata", ".data")
_NAME = re.compile(OPENED_AT_RUN_TIME.encode())
_NVRTC_OUTPUT = re.compile(rb"nvrtcGet(PTX|CUBIN|LTOIR|NVVM|OptiXIR)\0")
_IN_ALL_THREE = re.compile(rb"\.(?:shm|version|so)")  # the runtime's signature, PTX's header and a name


def read_binary(data: Data, *, as_dependency: bool = False) -> Binary:
    """`as_dependency` leaves out the kernels of NVIDIA's own libraries, which are many and are not judged."""
    elf = Elf(data)
    soname, needed, (rpath, runpath) = elf.soname(), elf.needed(), elf.search_paths()
    constants = _sections(elf, _CONSTANTS) if elf.sections else elf.loaded(code=False)
    if soname == LIBCUDA:
        return Binary(elf.cpu, soname=soname, needed=needed, driver=driver_file(data, elf, constants))
    patterns: tuple[re.Pattern[bytes], ...] = (cudart.SIGNATURE, ptx.HEADER, _NAME)
    code = _sections(elf, (".text",)) if elf.sections else elf.loaded(code=True)
    # With relocatable device code, __nv_relfatbin holds the link's inputs, and .nv_fatbin what runs.
    section = elf.sections.get(".nv_fatbin")
    if soname and from_toolkit(soname) and stem(soname) != "cudart":
        section = None if as_dependency else section
        # NVIDIA's libraries are most of an environment's bytes, and only their major version is judged.
        patterns, code = () if toolkit_of(soname) else (cudart.SIGNATURE,), []
    has_runtime, texts, names = _scan(data, constants if patterns else (), patterns)
    static = cudart.static_version(data, constants, code, elf.cpu) if has_runtime else None
    # The runtime can load a fatbin too, but seldom does, and searching every library for one is slow.
    loaders = ("cuda",) if as_dependency else ("cuda", "cudart")
    can_load = any(stem(name) in loaders for name in (*needed, *names))
    held = _gpu_code(data, section, constants, texts, can_load=bool(code) and can_load)
    return Binary(
        cpu=elf.cpu,
        executable=elf.executable(),
        interpreter=elf.interpreter(),
        soname=soname,
        needed=needed,
        rpath=rpath,
        runpath=runpath,
        needs_versions=elf.needs_versions(),
        defines_versions=elf.defines_versions(),
        kernels=held.kernels,
        bare_cubins=held.bare_cubins,
        built_with=held.built_with,
        zstd=held.zstd,
        makes_ptx=any(stem(name) == "nvrtc" for name in needed) and _takes_only_ptx_from_nvrtc(data, elf),
        static_cudart=static,
        opens=tuple(sorted(names - {soname, *needed})),
    )


def _sections(elf: Elf, names: Iterable[str]) -> list[Span]:
    return [elf.sections[name] for name in names if name in elf.sections]


def _scan(
    data: Data, constants: Iterable[Span], patterns: Iterable[re.Pattern[bytes]]
) -> tuple[bool, dict[int, Code], set[str]]:
    """One pass over the constants, for the runtime's signature, PTX texts and the names of libraries."""
    has_runtime = False
    texts: dict[int, Code] = {}
    names: set[str] = set()
    headers = 0
    for place in constants:
        for at, found in search(data, place, *patterns, common=_IN_ALL_THREE):
            if found.re is ptx.HEADER:
                if code := ptx.module_at(data, at, found):
                    texts[at] = code
                if (headers := headers + 1) > MOST_MODULES:
                    raise BadBinary(f"it has more than {MOST_MODULES} PTX modules")
            elif found.re is _NAME:
                if len(names) < _MOST_NAMES:
                    names.add(found[0].decode())
            else:
                has_runtime = True
    return has_runtime, texts, names


def _takes_only_ptx_from_nvrtc(data: Data, elf: Elf) -> bool:
    places = _sections(elf, (".dynstr",))
    return {found[1] for place in places for _, found in search(data, place, _NVRTC_OUTPUT)} == {b"PTX"}


class _GpuCode(NamedTuple):
    kernels: tuple[Kernels, ...]
    built_with: tuple[str, ...]
    zstd: bool
    bare_cubins: tuple[Code, ...] = ()


def _gpu_code(
    data: Data, section: Span | None, constants: Sequence[Span], texts: dict[int, Code], *, can_load: bool
) -> _GpuCode:
    """nvcc gives even a file with no kernel a section of fatbins, so an empty one rules nothing out."""

    def with_loose(places: Sequence[Span]) -> _GpuCode:
        own = fatbin.in_section(data, section) if section else ()
        return _tally(itertools.chain(own, fatbin.among(data, places)), texts)

    held = with_loose(constants if texts else ())
    if can_load and not held.kernels:
        held = with_loose(constants)
    if held.kernels or not can_load:
        return held
    bare = dict(itertools.islice(cubin.among(data, constants), MOST_MODULES))
    built_with = _commonest(Counter(filter(None, bare.values()))) or held.built_with
    return held._replace(bare_cubins=tuple(sorted(bare)), built_with=built_with)


def _commonest(toolkits: Counter[tuple[str, ...]]) -> tuple[str, ...]:
    """A few of a file's kernels may be a third party's, built with another toolkit."""
    return max(toolkits, key=lambda each: (toolkits[each], order(each[0])), default=())


def _tally(containers: Iterable[fatbin.Container], texts: dict[int, Code]) -> _GpuCode:
    toolkits: Counter[tuple[str, ...]] = Counter()
    groups: Counter[tuple[tuple[Code, ...], bool]] = Counter()
    offsets = sorted(texts)
    codes = zstd = 0
    for number, container in enumerate(containers):
        if container.built_with:
            toolkits[container.built_with] += container.has_kernels
        if container.has_kernels:
            kind = tuple(sorted(set(container.codes))), False
            codes += 0 if kind in groups else len(kind[0])
            groups[kind] += 1
            zstd += container.zstd
        if number == MOST_MODULES or codes > _MOST_CODES:
            raise BadBinary(f"it has more than {MOST_MODULES} fatbins, or {_MOST_CODES} kinds of code")
        # PTX that a fatbin holds uncompressed is no module of its own.
        del offsets[slice(*(bisect.bisect(offsets, edge) for edge in container.where))]
    groups.update(((texts[at],), True) for at in offsets)
    kernels = tuple(Kernels(codes, count, as_text) for (codes, as_text), count in groups.most_common())
    return _GpuCode(kernels, _commonest(toolkits), zstd * 2 > groups.total())
