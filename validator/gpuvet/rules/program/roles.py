"""Which of an input's files the verdict rests on.

An environment or an image is full of files that are never loaded: plugins, builds for other CUDA versions,
tools. Failing it for any one of them would fail nearly all that work. So files are grouped into components,
such as a Python package, and each component is judged by its main files.
"""

import posixpath
import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from gpuvet.model.programs import Distribution, ElfFile, Installer, Kind, Program
from gpuvet.nvidia.packages import has_optional_cuda, is_toolkit, without_cuda_tag
from gpuvet.rules.program.evidence import Evidence, evidence_of, is_cudart, is_nvidias, runtime_of, uses_cuda

K = TypeVar("K", bound=Hashable)

_FRAMEWORK = re.compile(
    r"/(?:lib)?(torch(?=/|_cuda)|tensorflow(?=[/_.])|jax(?=lib/|_plugins/|_cuda)|cupy(?=/|_backends/)|"
    r"paddle(?=[/.])|mxnet(?=[/.])|onnxruntime(?=[/_]))"
)
_NVIDIAS_FOLDERS = re.compile(
    r"^/nvidia/|-packages/nvidia/|^/opt/nvidia/|^/usr/local/cuda[^/]*/|/nsight[-_]|/compute-sanitizer/|"
    r"/targets/\w+-linux/|/__nvcc_device_query$|(?i:/cuda[-_][\d._]*samples/)"
)
_UNUSED_FOLDERS = re.compile(
    r"/stubs/|/lib/debug/|/\.cache/(?:pip|uv)/|/(?:ana|mini)?(?:conda|forge)\d?/pkgs/|^/pkgs/|"
    r"/CMakeFiles/"
)
_FOR_ONE_GPU = re.compile(r"[/_]sm_?\d{2,3}[af]?[/_.]")  # a helper that the other GPUs never load
_MAIN_SHARE = 4  # main files have at least a quarter of the kernels of the largest
MOST_PROGRAMS = 256  # that are followed to their libraries


@dataclass(frozen=True)
class Component:
    files: tuple[ElfFile, ...]  # its main files, one of which must work
    distribution: Distribution | None = None
    optional: bool = False  # a plugin: what opens it may bring its libraries, or do without it


@dataclass(frozen=True)
class Candidate:
    """Something that may be run: an environment, a program or a library. Each component must work."""

    name: str
    components: tuple[Component, ...]
    is_program: bool = False


@dataclass(frozen=True)
class FileRoles:
    program: Program  # each of its `starts` must work
    candidates: tuple[Candidate, ...] = ()  # if all fail, so does the input, and if some do, it is unknown
    bystanders: tuple[Candidate, ...] = ()  # less likely to be run; if one fails, the verdict is unknown
    others: tuple[ElfFile, ...] = ()  # a problem with these is worth a warning at most
    runtimes: tuple[str, ...] = ()  # the versions of the CUDA runtimes in it

    @property
    def components(self) -> list[Component]:
        return [each for candidate in (*self.candidates, *self.bystanders) for each in candidate.components]

    @property
    def started(self) -> list[ElfFile]:
        return [part for closure in self.program.starts for part in closure]

    @property
    def deciding(self) -> list[ElfFile]:
        chosen = (part for component in self.components for part in component.files)
        return list({part.path: part for part in (*self.started, *chosen)}.values())

    def evidence(self, part: ElfFile) -> list[Evidence]:
        return evidence_of(part, self.runtimes)

    def can_judge(self, part: ElfFile) -> bool:
        return bool(part.binary.kernels or self.evidence(part))

    def name_of(self, part: ElfFile) -> str:
        relative = self.program.base or self.program.is_package
        return part.path.removeprefix(self.program.base + "/") if relative else part.path


def is_framework(path: str) -> bool:
    return _FRAMEWORK.search(path) is not None


def assign_roles(program: Program) -> FileRoles:
    parts = [part for part in program.parts if not _UNUSED_FOLDERS.search(_place(part, program))]
    cudarts = (runtime_of(part.binary) for part in parts if is_cudart(part.binary))
    roles = FileRoles(program, runtimes=tuple(dict.fromkeys(each.versions[0] for each in cudarts if each)))
    toolkit = {part.path: part for part in parts if _of_the_toolkit(part, program)}
    own = [part for part in parts if part.path not in toolkit]
    tiers = _tiers(own, roles)
    if any(map(roles.can_judge, roles.started)):
        tiers = _beside_started(tiers, roles)
    elif not tiers:
        tiers = _last_resort([part for part in toolkit.values() if roles.can_judge(part)], own, program)
    candidates, bystanders = tiers[0] if tiers else [], [each for tier in tiers[1:] for each in tier]
    chosen = {p.path for each in (*candidates, *bystanders) for c in each.components for p in c.files}
    others = tuple(part for part in own if part.path not in chosen)
    return FileRoles(program, tuple(candidates), tuple(bystanders), others, roles.runtimes)


def _beside_started(tiers: Sequence[Sequence[Candidate]], roles: FileRoles) -> list[list[Candidate]]:
    """Return what still counts when a CUDA program is known to be started."""
    program, rest = roles.program, [each for tier in tiers for each in tier]
    # An environment in a project's folder is as likely to be run as the programs there.
    environments = [each for each in rest if program.kind is Kind.FOLDER and each.components[0].distribution]
    if not program.unknown_command:
        # With no kernels of its own, a program may take them from a plugin, but not from another program.
        has_kernels = any(part.binary.kernels for part in roles.started)
        rest = [each for each in rest if not (has_kernels or each.is_program)]
    return [environments, [each for each in rest if each not in environments]]


def _place(part: ElfFile, program: Program) -> str:
    return part.path.removeprefix(program.base)


def _of_the_toolkit(part: ElfFile, program: Program) -> bool:
    """These count through the files that use them."""
    if (package := part.distribution) and package.version:
        bundled = is_cudart(part.binary) and not program.is_package
        return bundled or is_toolkit(package.name, conda=package.installer is Installer.CONDA)
    return uses_cuda(part.binary) and bool(is_nvidias(part) or _NVIDIAS_FOLDERS.search(_place(part, program)))


def _grouped(parts: Iterable[ElfFile], key: Callable[[ElfFile], K]) -> dict[K, list[ElfFile]]:
    groups: dict[K, list[ElfFile]] = {}
    for part in parts:
        groups.setdefault(key(part), []).append(part)
    return groups


def _tiers(own: Sequence[ElfFile], roles: FileRoles) -> list[list[Candidate]]:
    """Return what may be run, the likeliest first: environments, then programs, then other libraries."""
    program = roles.program
    unread = {posixpath.dirname(path) for path, _ in program.unreadable if ".so" in posixpath.basename(path)}
    environments: dict[str, list[Component]] = {}
    for files in _grouped(own, lambda part: _project(part, program)).values():
        package = files[0].distribution if _project(files[0], program) else None
        # A library that could not be read may be the package's main one, and a lesser must not stand in.
        whole = unread.isdisjoint(posixpath.dirname(part.path) for part in files)
        if package and whole and (component := _component(files, roles, package)):
            environments.setdefault(package.environment, []).append(component)
    imported = [each for name in program.interpreters for each in environments.get(name, ())]
    known = [Candidate(program.interpreters[0], tuple(imported))] if imported else []
    if known and not program.unknown_command:
        return [known]
    rest = {name: each for name, each in environments.items() if name not in program.interpreters}
    loose = [part for part in own if not part.distribution]
    programs = _programs(loose, roles)
    linked = {part.path for candidate in programs for each in candidate.components for part in each.files}
    libraries = _component([part for part in loose if part.path not in linked], roles)
    tiers = (
        known,
        [Candidate(name or "/", tuple(components)) for name, components in rest.items()],
        programs,
        [Candidate(roles.name_of(libraries.files[0]), (libraries,))] if libraries else [],
    )
    return [tier for tier in tiers if tier]


def _project(part: ElfFile, program: Program) -> tuple[str, str] | None:
    """Packages whose names differ only in their CUDA are builds of one, of which it picks one at run time."""
    package = part.distribution
    if package is None or (has_optional_cuda(package.name) and not program.is_package):
        return None
    return package.environment, without_cuda_tag(package.name)


def _component(
    files: Sequence[ElfFile], roles: FileRoles, package: Distribution | None = None
) -> Component | None:
    users = [part for part in files if roles.can_judge(part)]
    users = [part for part in users if not is_nvidias(part)] or users
    if package and not any(part.binary.kernels for part in users):
        users = [part for part in users if not _FOR_ONE_GPU.search(_place(part, roles.program))]
    if not users:
        return None
    main = _main_files(users)
    essential = any(is_framework(_place(p, roles.program)) or p.binary.executable for p in main)
    if package and not essential:
        essential = any(p.binary.kernels for p in main) or all(uses_cuda(p.binary) for p in files)
    return Component(tuple(main), package, optional=not essential)


def _main_files(users: Sequence[ElfFile]) -> list[ElfFile]:
    """Of files built for a list of GPUs, the largest count. Those for one GPU each are often optional."""
    general = [part for part in users if _built_for_several(part)]
    most = max((part.binary.containers for part in general), default=0)
    large = [part for part in general if part.binary.containers * _MAIN_SHARE >= most]
    families = {family_of(part) for part in large or [part for part in users if part.binary.kernels] or users}
    return [part for part in users if family_of(part) in families]


def _built_for_several(part: ElfFile) -> bool:
    return len({code.arch for group in part.binary.kernels for code in group.codes if not code.suffix}) > 1


def family_of(part: ElfFile) -> str:
    """Builds of one library for several versions of CUDA differ only in the numbers in their names."""
    return re.sub(r"(?<=\D)\d[\d.]*", "", posixpath.basename(part.path))


def _programs(loose: Sequence[ElfFile], roles: FileRoles) -> list[Candidate]:
    """Each program that uses CUDA, itself or through the input's libraries."""
    libraries = [part for part in loose if not part.binary.executable]
    by_name = _grouped(libraries, lambda part: part.binary.soname or posixpath.basename(part.path))
    reaches = {name: [part for part in files if roles.can_judge(part)] for name, files in by_name.items()}
    programs: list[Candidate] = []
    for part in loose:
        if part.binary.executable and len(programs) < MOST_PROGRAMS:
            direct = [library for name in part.binary.needed for library in by_name.get(name, ())[:1]]
            names = (*part.binary.needed, *(name for library in direct for name in library.binary.needed))
            used = {name: reaches[name] for name in names if reaches.get(name)}
            own = [Component((part,))] if roles.can_judge(part) else []
            if components := (*own, *(Component(tuple(files)) for files in used.values())):
                programs.append(Candidate(roles.name_of(part), components, is_program=True))
    return programs


def _last_resort(
    toolkit: Sequence[ElfFile], own: Sequence[ElfFile], program: Program
) -> list[list[Candidate]]:
    """With no CUDA code of its own, an input can still fail by its runtime, its CPU or its glibc."""
    files = [part for part in toolkit if is_cudart(part.binary)] or toolkit
    if not (files or program.starts or program.kind is Kind.ENVIRONMENT):
        files = [part for part in own if not uses_cuda(part.binary)] or [p for p in own if not p.distribution]
    component = Component(tuple(files), program.package, not any(part.binary.executable for part in files))
    return [[Candidate(program.name, (component,))]] if files else []
