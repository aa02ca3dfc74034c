"""A filesystem as a process rooted in it would see it: no link and no `..` leads out."""

import fnmatch
import os
import posixpath
import stat
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator
from enum import Enum, auto

from gpuvet.collect.files.binaries.data import BadBinary, Data
from gpuvet.collect.files.binaries.elf import MAGIC
from gpuvet.collect.files.binaries.reader import read_binary
from gpuvet.collect.files.budget import Budget, FileData
from gpuvet.model.programs import FILE_KINDS, Binary

MOST_LINKS, LONGEST_PATH = 40, 4096  # as in Linux
LARGEST_SETTINGS = 8 << 20
# Separate debugging symbols are ELF, but never loaded. The rest are most of a Python environment's files.
NEVER_LOADED = (".debug", ".dbg", ".dwo", ".py", ".pyc", ".pyi", ".h", ".hpp", ".cuh", ".json", ".txt")
_KERNELS_FOLDERS = ("/proc", "/sys", "/dev")

# What a file turns out to be: a program, something broken, or (None) no ELF at all.
Content = Binary | BadBinary | None


class Entry(Enum):
    FILE = auto()
    FOLDER = auto()


def content_of(data: Data, budget: Budget, *, as_dependency: bool = False) -> Content:
    try:
        binary = read_binary(data, as_dependency=as_dependency)
    except BadBinary as error:
        return type(error)(*error.args)  # without the traceback, which would keep the bytes alive
    texts = (*binary.needed, *binary.rpath, *binary.runpath, *binary.defines_versions, *binary.opens)
    pairs = (name + version for name, version in binary.needs_versions)
    codes = sum(200 * len(group.codes) for group in binary.kernels)
    budget.keep(500 + codes + sum(len(text) + 100 for text in (*texts, *pairs)))
    return binary


def within(path: str, top: str) -> bool:
    return path == top or path.startswith(top.rstrip("/") + "/")


class Tree(ABC):
    """Paths are absolute. Except for `real` and `glob`, none may go through a link."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.suffixes: Counter[str] = Counter()  # of the files that `walk` has passed

    @abstractmethod
    def entry(self, path: str) -> Entry | str | None:
        """Return what is there; for a symbolic link, its target."""

    @abstractmethod
    def children(self, folder: str) -> Iterator[tuple[str, Entry | str | None]]:
        """May raise OSError."""

    @abstractmethod
    def content(self, path: str) -> Content: ...

    @abstractmethod
    def _bytes(self, path: str) -> bytes: ...

    def real(self, path: str, *, may_be_new: bool = False) -> str | None:
        """Follow links. Return None for a loop, or unless `may_be_new`, for a path that does not exist."""
        self.budget.tick()
        done, left, links = "", path.split("/")[::-1], 0
        while left:
            name = left.pop()
            if name == "..":
                done = done.rpartition("/")[0]
            elif name not in ("", "."):
                entry = self.entry(f"{done}/{name}")
                if isinstance(entry, str):
                    self.budget.tick()
                    if (links := links + 1) > MOST_LINKS:
                        return None
                    done = "" if entry.startswith("/") else done
                    left += entry.split("/")[::-1]
                elif (entry is None and not may_be_new) or len(done) > LONGEST_PATH:
                    return None
                else:
                    done = f"{done}/{name}"
        return done or "/"

    def settings(self, path: str) -> bytes:
        real = self.real(path)
        return self._bytes(real) if real and self.entry(real) is Entry.FILE else b""

    def glob(self, pattern: str) -> list[str]:
        self.budget.lookup()
        folder, name = posixpath.split(pattern)
        real = self.real(folder)
        try:
            names = [child for child, _ in self.children(real)] if real else []
        except OSError:
            return []
        return [posixpath.join(folder, match) for match in sorted(fnmatch.filter(names, name))]

    def walk(self, top: str) -> Iterator[tuple[str, Content | str]]:
        """Yield each ELF file, each folder that cannot be listed, and each link with its target."""
        if self.entry(top) is Entry.FILE:
            yield from self._file(top)
            return
        folders = [top]
        while folders:
            folder = folders.pop()
            try:
                children = sorted(self.children(folder), key=lambda child: child[0])
            except OSError as error:
                yield folder, BadBinary(f"it cannot be listed: {error.strerror}")
                continue
            for name, entry in children:
                path = posixpath.join(folder, name)
                if entry is Entry.FOLDER and path not in _KERNELS_FOLDERS:
                    folders.append(path)
                elif isinstance(entry, str):
                    yield path, entry
                elif entry is Entry.FILE:
                    yield from self._file(path)

    def _file(self, path: str) -> Iterator[tuple[str, Content]]:
        suffix = path[path.rfind(".") :]
        self.suffixes[suffix if suffix in FILE_KINDS else ""] += 1
        if not path.endswith(NEVER_LOADED) and (content := self.content(path)) is not None:
            yield path, content


class DiskTree(Tree):
    def __init__(self, root: str, budget: Budget, subject: str = "/") -> None:
        """Files outside `subject` are read only as far as the loader's rules need."""
        super().__init__(budget)
        self._root, self._subject = root.rstrip("/"), subject
        self._entries: dict[str, Entry | str | None] = {}
        self._contents: dict[tuple[int, int], Content] = {}

    def entry(self, path: str) -> Entry | str | None:
        if path not in self._entries:
            self.budget.keep(len(path) + 100)
            try:
                mode = os.lstat(self._root + path).st_mode
                kind = Entry.FILE if stat.S_ISREG(mode) else Entry.FOLDER if stat.S_ISDIR(mode) else None
                self._entries[path] = self._target(self._root + path) if stat.S_ISLNK(mode) else kind
            except (OSError, ValueError):
                self._entries[path] = None
        return self._entries[path]

    @staticmethod
    def _target(link: str) -> str:
        return os.readlink(link)  # noqa: PTH115 (pathlib would tidy the target)

    def children(self, folder: str) -> Iterator[tuple[str, Entry | str | None]]:
        with os.scandir(self._root + folder) as entries:
            for entry in entries:
                self.budget.file()
                if entry.is_symlink():
                    yield entry.name, self._target(entry.path)
                else:
                    yield (
                        entry.name,
                        Entry.FILE if entry.is_file() else Entry.FOLDER if entry.is_dir() else None,
                    )

    def open(self, path: str) -> int:
        # It may have become a link or a FIFO since it was looked at.
        return os.open(self._root + path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)

    def content(self, path: str) -> Content:
        try:
            descriptor = self.open(path)
            try:
                if os.read(descriptor, len(MAGIC)) != MAGIC:
                    return None
                status = os.fstat(descriptor)
                key = status.st_dev, status.st_ino
                if key not in self._contents:
                    self.budget.doing = path
                    data, outside = FileData(descriptor, self.budget), not within(path, self._subject)
                    self._contents[key] = content_of(data, self.budget, as_dependency=outside)
                return self._contents[key]
            finally:
                os.close(descriptor)
        except OSError as error:
            # An unreadable file matters only if it could be a program or a library.
            maybe_program = ".so" in posixpath.basename(path) or os.access(self._root + path, os.X_OK)
            return BadBinary(f"it cannot be read: {error.strerror}") if maybe_program else None

    def _bytes(self, path: str) -> bytes:
        try:
            with os.fdopen(self.open(path), "rb") as file:
                return file.read(min(os.fstat(file.fileno()).st_size, LARGEST_SETTINGS))
        except OSError:
            return b""
