"""Scans a file tree for its executables and the libraries that each would load."""

import posixpath
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from gpuvet.collect.files.binaries.data import BadBinary
from gpuvet.collect.files.binaries.elf import NotAProgram
from gpuvet.collect.files.environments import Interpreter, Owners, interpreter_at
from gpuvet.collect.files.loader import Found, LoadedObject, Loader, link_to, shortfalls
from gpuvet.collect.files.tree import Content, within
from gpuvet.model.facts import Candidate
from gpuvet.model.needs import Link
from gpuvet.model.programs import OFF_PATH, Binary, Distribution, ElfFile, Kind, OwnLibcuda, Program
from gpuvet.model.versions import newest_symbol_version
from gpuvet.nvidia.libraries import LIBCUDA, LIBCUDA_LINK, cuda_of, from_driver
from gpuvet.nvidia.packages import supplier
from gpuvet.rules.program.evidence import uses_cuda

_COMPAT = f"/usr/local/cuda/compat/{LIBCUDA}"  # the one place where NVIDIA's runtime looks
_MOST_STARTS = 64
_ENVIRONMENT_FILES = ("pyvenv.cfg", "conda-meta", "*.dist-info", "etc")


@dataclass
class Scanner:
    name: str
    kind: Kind
    loader: Loader
    top: str = "/"  # the input's place in the loader's tree
    package: Distribution | None = None  # if that is what the input is
    _places: tuple[str, ...] = ()  # those that were searched
    _files: dict[str, Binary] = field(default_factory=dict)
    _by_name: dict[str, list[str]] = field(default_factory=dict)
    _unreadable: dict[str, str] = field(default_factory=dict)
    _not_followed: list[str] = field(default_factory=list)

    def of_file(self, binary: Binary) -> Program:
        self._places, self._files[self.top] = (self.top,), binary
        return self._program([self.top])

    def of_environment(self, python: Interpreter) -> Program:
        self._search(python.places)
        return self._program([], [python])

    def of_tree(self, entrypoints: Sequence[str] = (), pythons: Sequence[str] = ()) -> Program:
        """`entrypoints` go through no link. `pythons` are the interpreters among them, as they are named."""
        self._search([self.top])
        if self.kind is Kind.FOLDER:
            folders = self._program_folders()
            starts = self._own_programs(folders)
            unread = [p for p in self._unreadable if posixpath.dirname(p) in folders and not _is_library(p)]
        else:
            starts = [path for path in entrypoints if path in self._files]
            unread = [path for path in entrypoints if path in self._unreadable]
        loader = self.loader
        interpreters = [interpreter_at(path, loader.tree, loader.environ, loader.cwd) for path in pythons]
        return replace(self._program(starts, interpreters), unread_starts=tuple(unread))

    def _search(self, places: Sequence[str]) -> None:
        tree = self.loader.tree
        self._places = tuple(p for p in places if not any(within(p, other) for other in {*places} - {p}))
        for place in self._places:
            for path, content in tree.walk(place):
                if isinstance(content, str):
                    self._link(path)
                else:
                    self._add(path, content)

    def _add(self, path: str, content: Content | str) -> None:
        if isinstance(content, Binary):
            self._files[path] = content
            for name in {posixpath.basename(path), content.soname or ""} - {""}:
                self._by_name.setdefault(name, []).append(path)
        elif isinstance(content, BadBinary) and not isinstance(content, NotAProgram):
            self._unreadable[path] = str(content)

    def _link(self, path: str) -> None:
        """uv, Nix and Spack can make an environment of links. Only an interpreter's are followed."""
        tree = self.loader.tree
        real = tree.real(path) if _is_library(path) or _is_package(path) else None
        if real is None or self._searched(real):
            return
        if self.kind is not Kind.ENVIRONMENT:
            self._not_followed.append(path)
            return
        for found, content in tree.walk(real):
            self._add(path + found.removeprefix(real), content)

    def _searched(self, path: str) -> bool:
        return any(within(path, place) for place in self._places)

    def _inside(self, found: Found) -> bool:
        """What a lone file finds through $ORIGIN is taken to be shipped with it."""
        beside = found.path.startswith(posixpath.dirname(self.top) + "/") and "PATH of " in found.through
        return self._searched(found.real) or (self.kind is Kind.FILE and beside)

    def _program_folders(self) -> tuple[str, ...]:
        """Where an application keeps its executables. An environment's are tools that may never be used."""
        environment = any(self.loader.tree.glob(f"{self.top}/{pattern}") for pattern in _ENVIRONMENT_FILES)
        return () if environment else (self.top, posixpath.join(self.top, "bin"))

    def _own_programs(self, folders: Sequence[str]) -> list[str]:
        programs = [p for p, b in self._files.items() if b.executable and posixpath.dirname(p) in folders]
        if len(programs) > _MOST_STARTS or len({self._files[path].cpu for path in programs}) > 1:
            return []
        closures = {
            path: self.loader.closure(LoadedObject(path, self._files[path]), self._inside)
            for path in programs
        }
        cuda = [path for path, closure in closures.items() if any(uses_cuda(p.binary) for _, p in closure)]
        return programs if len(programs) == 1 else cuda

    def _program(self, starts: Sequence[str], pythons: Sequence[Interpreter] = ()) -> Program:
        closures = [
            self.loader.closure(LoadedObject(path, self._files[path]), self._inside) for path in starts
        ]
        started = {part.path for closure in closures for _, part in closure}
        broken = dict(self.loader.broken)  # only what stops a program that is started
        parts = [self._part(path, binary) for path, binary in self._files.items() if path not in started]
        program = Program(
            self.name,
            self.kind,
            base=self.top.rstrip("/") if self.kind in (Kind.FOLDER, Kind.ENVIRONMENT) else "",
            starts=tuple(tuple(part for _, part in closure) for closure in closures),
            parts=tuple(self._with_owners(parts, pythons)),
            interpreters=tuple(python.name for python in pythons),
            package=self.package,
            suffixes=dict(self.loader.tree.suffixes),
            libcuda=tuple(self._libcudas([requester for closure in closures for requester, _ in closure])),
            absent=self._absent([*parts, *(part for closure in closures for _, part in closure)]),
            unreadable=tuple((broken | self._unreadable).items()),
            not_followed=tuple(self._not_followed),
        )
        return self._with_libc(program) if program.self_contained else program

    def _absent(self, parts: Iterable[ElfFile]) -> frozenset[str]:
        named = {name: part for part in parts for name in part.binary.opens if cuda_of(name)}
        return frozenset(
            name
            for name, part in named.items()
            if name not in self._by_name and not self.loader.find(name, LoadedObject(part.path, part.binary))
        )

    def _with_owners(self, parts: Sequence[ElfFile], pythons: Sequence[Interpreter]) -> Iterable[ElfFile]:
        owner = Owners(self.loader.tree, self._places, pythons).of
        return (replace(part, distribution=self.package or owner(part.path)) for part in parts)

    def _part(self, path: str, binary: Binary) -> ElfFile:
        """Whoever opens this file may have loaded any other of the input's first, as Python packages do."""
        requester = LoadedObject(path, binary)
        found = {name: self.loader.linked(name, requester) for name in binary.needed}
        links = tuple(self._unresolved_link(name, binary.cpu) for name, file in found.items() if file is None)
        lacks = tuple(
            lack
            for lack in shortfalls(binary, found, self._inside)
            if lack.version.startswith("GLIBC_")
            or not any(
                lack.version in self._files[p].defines_versions for p in self._by_name.get(lack.library, ())
            )
        )
        self.loader.tree.budget.keep(200 * (len(links) + len(lacks)))
        return ElfFile(path, binary, links, lacks)

    def _unresolved_link(self, name: str, cpu: str) -> Link:
        if from_driver(name):
            return link_to(name, None)
        for path in self._by_name.get(posixpath.basename(name), ()):
            if self._files[path].cpu == cpu and "/stubs/" not in path:
                return Link(name, path, OFF_PATH)
        requires = self.package.requires if self.package else ()
        packaged = self.kind in (Kind.WHEEL, Kind.CONDA_PACKAGE)
        return Link(name, None, supplier(name, requires) if packaged else None)

    def _default_requester(self) -> LoadedObject:
        """A file with no search path of its own."""
        cpus = Counter(binary.cpu for binary in self._files.values())
        return LoadedObject("/", Binary(cpus.most_common(1)[0][0] if cpus else ""))

    def _libcudas(self, loaded: Sequence[LoadedObject]) -> Iterator[OwnLibcuda]:
        names = {LIBCUDA, LIBCUDA_LINK}
        requesters = [
            a for a in loaded if a.binary.static_cudart or names & {*a.binary.needed, *a.binary.opens}
        ]
        for name in (LIBCUDA, LIBCUDA_LINK):
            found = (
                self.loader.find(name, requester) for requester in requesters or [self._default_requester()]
            )
            if own := next(filter(None, (self._own_libcuda(name, file) for file in found)), None):
                yield own
            elif name == LIBCUDA and self.kind in (Kind.IMAGE, Kind.ROOT):
                yield from self._compat_off_path()

    def _compat_off_path(self) -> Iterator[OwnLibcuda]:
        own = self._own_libcuda(LIBCUDA, self.loader.find(_COMPAT, self._default_requester()))
        if own and not own.stub:
            through = "NVIDIA's container runtime, which prefers it to an older driver"
            yield replace(own, file=replace(own.file, found_through=through), on_path=False)

    def _own_libcuda(self, name: str, found: Found | None) -> OwnLibcuda | None:
        driver = found.binary.driver if found else None
        if found is None or driver is None or (name == LIBCUDA_LINK and not driver.stub):
            return None
        inside = self._inside(found)
        compat = any("compat" in posixpath.basename(posixpath.dirname(path)) for path in found[:2])
        brought = inside and (self.kind not in (Kind.FOLDER, Kind.ENVIRONMENT) or "PATH of " in found.through)
        if not (driver.stub or compat or brought):
            return None  # this system's driver
        file = Candidate(found.path, found.real, found.through, driver.version, driver.note)
        return OwnLibcuda(name, file, driver.stub, inside=inside)

    def _with_libc(self, program: Program) -> Program:
        libc = self.loader.find("libc.so.6", self._default_requester())
        glibc = newest_symbol_version("GLIBC", libc.binary.defines_versions) if libc else None
        musl = libc is None and bool(self.loader.tree.glob("/lib/ld-musl-*"))
        return replace(program, own_glibc=glibc, musl=musl)


def _is_library(path: str) -> bool:
    return ".so" in posixpath.basename(path)


def _is_package(path: str) -> bool:
    return posixpath.dirname(path).endswith("-packages") and "." not in posixpath.basename(path)


def requirements_in(environ: Mapping[str, str]) -> dict[str, str]:
    """Return the variables whose conditions NVIDIA's container runtime enforces."""
    if environ.get("NVIDIA_DISABLE_REQUIRE", "").lower() in ("1", "t", "true"):
        return {}
    return {
        name: value
        for name, value in environ.items()
        if name.startswith("NVIDIA_REQUIRE_")
        and not name.startswith("NVIDIA_REQUIRE_JETPACK")
        and value.strip()
    }
