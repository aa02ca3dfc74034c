"""Which of an input's files the verdict rests on.

An environment or an image is full of files that are never loaded: plugins, builds for other CUDA versions,
tools. Failing it for any one of them would fail nearly all that work.
"""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass

from gpuvet.model.programs import Binary, ElfFile, Kind, Program
from gpuvet.model.versions import order
from gpuvet.nvidia.libraries import cuda_of, from_driver, from_toolkit, stem

_FRAMEWORK = re.compile(
    r"/(?:lib)?(torch(?=/|_cuda)|tensorflow(?=[/_.])|jax(?=lib/|_plugins/|_cuda)|cupy(?=/|_backends/)|"
    r"paddle(?=[/.])|mxnet(?=[/.])|onnxruntime(?=[/_]))"
)
_NVIDIAS_FOLDERS = re.compile(
    r"^/nvidia/|-packages/nvidia/|^/opt/nvidia/|^/usr/local/cuda[^/]*/|/nsight[-_]|/compute-sanitizer/|"
    r"/targets/\w+-linux/|/__nvcc_device_query$"
)
_UNUSED_FOLDERS = re.compile(
    r"/stubs/|/lib/debug/|/\.cache/(?:pip|uv)/|/(?:ana|mini)?(?:conda|forge)\d?/pkgs/|^/pkgs/"
)
_CORE_SHARE = 4  # a framework's core is its files with at least a quarter of the most kernels


@dataclass(frozen=True)
class FileRoles:
    program: Program  # each of its `starts` must work
    alternatives: tuple[ElfFile, ...]  # one of these must work
    others: tuple[ElfFile, ...]  # a problem with these is worth a warning at most
    framework: bool = False  # the alternatives are the core of one

    @property
    def deciding(self) -> tuple[ElfFile, ...]:
        return (*(part for closure in self.program.starts for part in closure), *self.alternatives)

    def name_of(self, part: ElfFile) -> str:
        relative = self.program.base or self.program.kind is Kind.WHEEL
        return part.path.removeprefix(self.program.base + "/") if relative else part.path


def is_cudart(binary: Binary) -> bool:
    return stem(binary.soname or "") == "cudart"


def runtime_of(binary: Binary) -> tuple[str, str] | None:
    """Return the newest CUDA that a file needs, and how it comes to."""
    needs = [(version, f"links {name}") for name in binary.needed if (version := cuda_of(name))]
    own = cuda_of(binary.soname or "")
    if binary.static_cudart:
        needs.append(
            (binary.static_cudart, "is the runtime" if is_cudart(binary) else "links the runtime statically")
        )
    if own:
        needs.append((own, "is a library of the toolkit"))
    return max(needs, key=lambda need: order(need[0]), default=None)


def uses_cuda(binary: Binary) -> bool:
    named = (*binary.needed, *(name for name in binary.opens if stem(name) == "cuda" and binary.executable))
    linked = any(stem(name) == "cuda" or from_toolkit(name) for name in named)
    return not binary.driver and bool(binary.kernels or linked or runtime_of(binary))


def is_nvidias(part: ElfFile) -> bool:
    """NVIDIA's libraries choose among their kernels by architecture, and keep most outside fatbins."""
    name = part.binary.soname or posixpath.basename(part.path)
    return from_toolkit(name) or from_driver(name)


def is_framework(path: str) -> bool:
    return _FRAMEWORK.search(path) is not None


def assign_roles(program: Program) -> FileRoles:
    places = {part.path: part.path.removeprefix(program.base) for part in program.parts}
    parts = [part for part in program.parts if not _UNUSED_FOLDERS.search(places[part.path])]
    users = [part for part in parts if uses_cuda(part.binary)]
    nvidias = {p.path: p for p in users if is_nvidias(p) or _NVIDIAS_FOLDERS.search(places[p.path])}
    own = [part for part in users if part.path not in nvidias]
    # Opening libcuda by name says little: ffmpeg does, and monitors do.
    own = [p for p in own if p.binary.kernels or runtime_of(p.binary)] or ([] if nvidias else own)
    runtimes = [part for part in nvidias.values() if is_cudart(part.binary)]
    core = _framework_core([(places[part.path], part) for part in own], runtimes)
    started = (part.binary for closure in program.starts for part in closure)
    alternatives: Sequence[ElfFile]
    if any(binary.kernels or runtime_of(binary) for binary in started):
        alternatives = core = []
    elif users:
        alternatives = core or own or runtimes or list(nvidias.values())
    else:
        alternatives = [] if program.starts else parts
    chosen = {part.path for part in alternatives}
    others = (part for part in parts if part.path not in chosen and part.path not in nvidias)
    return FileRoles(program, tuple(alternatives), tuple(others), framework=bool(core))


def _framework_core(users: Sequence[tuple[str, ElfFile]], runtimes: Sequence[ElfFile]) -> list[ElfFile]:
    """Of several frameworks, the one with the most kernels is what the environment is for."""
    members = [(found[1], part) for place, part in users if (found := _FRAMEWORK.search(place))]
    if not members:
        return []
    name, largest = max(members, key=lambda member: member[1].binary.containers)
    most = largest.binary.containers
    files = [part for of, part in members if of == name]
    core = [part for part in files if part.binary.containers * _CORE_SHARE >= most]
    if any(runtime_of(part.binary) for part in core):
        return core
    # JAX and TensorFlow open the runtime by name, so its version has to come from the files around them.
    return [*core, *([part for part in files if runtime_of(part.binary)] or runtimes)]
