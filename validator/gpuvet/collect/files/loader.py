"""What glibc's loader would find, worked out from files alone (see ld.so(8))."""

import functools
import posixpath
import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gpuvet.collect.files.binaries.data import BadBinary
from gpuvet.collect.files.binaries.ldcache import (
    DEFAULTS,
    LIB,
    LIB64,
    cache_entries,
    configured,
    library_path,
    multiarch,
    preloads,
)
from gpuvet.collect.files.tree import Entry, Tree
from gpuvet.model.needs import Link
from gpuvet.model.programs import Binary, ElfFile, Shortfall
from gpuvet.nvidia.libraries import LIBCUDA, LIBCUDA_LINK, NVML, from_driver

DRIVER = "the driver, at run time"
_CACHE = "/etc/ld.so.cache"
_TRIPLETS = {"ppc64le": "powerpc64le-linux-gnu", "arm": "arm-linux-gnueabihf"}

Folders = tuple[tuple[str, str], ...]  # each with what puts it on the path


class Found(NamedTuple):
    path: str
    real: str
    through: str
    binary: Binary


class LoadedObject(NamedTuple):
    """A loaded ELF file, whose search paths decide where its dependencies are found."""

    path: str
    binary: Binary
    inherited: Folders = ()  # the RPATHs of those that loaded it

    @property
    def rpath(self) -> Folders:
        return self._folders(self.binary.rpath, "RPATH") + self.inherited

    @property
    def runpath(self) -> Folders:
        return self._folders(self.binary.runpath, "RUNPATH")

    def _folders(self, folders: Sequence[str], tag: str) -> Folders:
        through = f"the {tag} of {posixpath.basename(self.path)}"
        return tuple((folder, through) for entry in folders for folder in self.expand(entry))

    def expand(self, entry: str) -> list[str]:
        if "$" not in entry:
            return [entry]
        entry = re.sub(r"\$(ORIGIN\b|\{ORIGIN\})", lambda _: posixpath.dirname(self.path), entry)
        entry = re.sub(r"\$(PLATFORM\b|\{PLATFORM\})", lambda _: self.binary.cpu, entry)
        # What $LIB stands for was fixed when the loader was built.
        meanings = (f"lib/{_triplet(self.binary.cpu)}", "lib64", "lib")
        return list(dict.fromkeys(re.sub(r"\$(LIB\b|\{LIB\})", lib, entry) for lib in meanings))


def _triplet(cpu: str) -> str:
    return _TRIPLETS.get(cpu, f"{cpu}-linux-gnu")


def _default_folders(cpu: str) -> tuple[str, ...]:
    return *multiarch(_triplet(cpu)), *LIB64, *LIB


class Loader:
    """`injected` is for a root that is not running yet: NVIDIA's runtime will put the driver's libraries
    in its default folders, and then run ldconfig."""

    def __init__(self, tree: Tree, environ: Mapping[str, str], cwd: str, *, injected: bool = False) -> None:
        self.tree, self.environ, self.cwd, self._injected = tree, environ, cwd, injected
        self._library_path = library_path(environ)
        self._preloads = preloads(environ, "/etc/ld.so.preload", self._text)
        self._broken: dict[str, str] = {}

    def _text(self, path: str) -> str:
        return self.tree.settings(path).decode(errors="surrogateescape")

    @functools.cached_property
    def _cache(self) -> dict[str, list[str]]:
        paths: dict[str, list[str]] = {}
        for name, path, _ in cache_entries(self.tree.settings(_CACHE)):
            self.tree.budget.keep(len(name) + len(path) + 200)
            paths.setdefault(name, []).append(path)
        return paths

    @functools.cached_property
    def _configured(self) -> dict[str, str]:
        folders: dict[str, str] = {}
        for folder, conf in configured("/etc/ld.so.conf", self._text, self.tree.glob):
            if self.tree.real(folder):
                folders.setdefault(folder.rstrip("/"), conf)
        return folders

    @property
    def broken(self) -> Mapping[str, str]:
        """The files at which the loader would have stopped, and why."""
        return self._broken

    def _places(self, name: str, requester: LoadedObject) -> Iterator[tuple[str, str]]:
        if "/" in name:
            yield from ((path, "its full path") for path in requester.expand(name))
            return
        # A preloaded file answers to its soname, which for the stub libcuda.so is libcuda.so.1.
        prefix = LIBCUDA_LINK if name == LIBCUDA else name
        yield from (
            preload for preload in self._preloads if posixpath.basename(preload[0]).startswith(prefix)
        )
        environment = tuple(
            (f, "LD_LIBRARY_PATH") for entry in self._library_path for f in requester.expand(entry)
        )
        for folder, through in (
            *(() if requester.binary.runpath else requester.rpath),
            *environment,
            *requester.runpath,
        ):
            yield posixpath.join(folder, name), through
        if self._injected:
            for folder, conf in self._configured.items():
                yield f"{folder}/{name}", conf
                if name == LIBCUDA:  # ldconfig makes a link for each soname that it finds
                    yield from ((path, conf) for path in self.tree.glob(f"{folder}/{LIBCUDA_LINK}*"))
        for path in self._cache.get(name, ()):
            yield path, self._configured.get(posixpath.dirname(path), _CACHE)
        musl = ("/usr/local/lib",) if "musl" in (requester.binary.interpreter or "") else ()
        yield from (
            (f"{folder}/{name}", DEFAULTS) for folder in (*_default_folders(requester.binary.cpu), *musl)
        )

    def find(self, name: str, requester: LoadedObject) -> Found | None:
        supplied = self._injected and from_driver(name) and name != LIBCUDA_LINK
        for place, through in self._places(name, requester):
            self.tree.budget.lookup()
            path = posixpath.join(self.cwd, place)
            if supplied and self._gets_the_driver(posixpath.dirname(path), requester.binary.cpu):
                return None
            real = self.tree.real(path)
            if real and self.tree.entry(real) is Entry.FILE:
                content = self.tree.content(real)
                if not isinstance(content, Binary):
                    self._broken[real] = str(content) if isinstance(content, BadBinary) else "it is not ELF"
                    return None
                if content.cpu == requester.binary.cpu:  # it passes over those of other CPUs
                    return Found(path, real, through, content)
        return None

    def linked(self, name: str, requester: LoadedObject) -> Found | None:
        """As `find`, but the driver's libraries are left to the target, unless NVML's stub is in the way."""
        found = self.find(name, requester) if name == NVML or not from_driver(name) else None
        return None if found and name == NVML and "/stubs/" not in found.real else found

    def _gets_the_driver(self, folder: str, cpu: str) -> bool:
        return posixpath.normpath(folder) in _default_folders(cpu)[:4] and self.tree.real(folder) is not None

    def closure(
        self, start: LoadedObject, inside: Callable[[Found], bool]
    ) -> list[tuple[LoadedObject, ElfFile]]:
        """Load a file and all that it needs, breadth first. A name that is loaded is not looked for again."""
        loaded: dict[str, Found | None] = {}
        if start.binary.soname:
            loaded[start.binary.soname] = Found(start.path, start.path, "its own name", start.binary)
        queue, seen, parts = deque([(start, start.path, True)]), {start.path}, []
        while queue:
            requester, real, own = queue.popleft()
            interpreter = (
                (start.binary.interpreter,) if requester is start and start.binary.executable else ()
            )
            names = tuple(filter(None, (*interpreter, *requester.binary.needed)))
            for name in names:
                if name not in loaded:
                    found = loaded[name] = self.linked(name, requester)
                    if found and found.binary.soname:
                        loaded.setdefault(found.binary.soname, found)
                    if found and "/ld-musl-" in name:  # musl's loader is its libc too
                        loaded["libc.so"] = found
                    if found and found.real not in seen:
                        seen.add(found.real)
                        queue.append(
                            (
                                LoadedObject(found.path, found.binary, requester.rpath),
                                found.real,
                                inside(found),
                            )
                        )
            links = tuple(link_to(name, loaded[name]) for name in names)
            lacks = shortfalls(requester.binary, loaded, inside)
            parts.append((requester, ElfFile(real, requester.binary, links, lacks, own)))
        return parts


def link_to(name: str, found: Found | None) -> Link:
    return (
        Link(name, found.real, found.through)
        if found
        else Link(name, None, DRIVER if from_driver(name) else None)
    )


def shortfalls(
    binary: Binary, libraries: Mapping[str, Found | None], inside: Callable[[Found], bool]
) -> tuple[Shortfall, ...]:
    """The loader only warns of a library that has no symbol versions at all."""
    return tuple(
        Shortfall(name, version, found.real, inside(found))
        for name, version in binary.needs_versions
        if (found := libraries.get(name)) and found.binary.defines_versions
        if version not in found.binary.defines_versions
    )
