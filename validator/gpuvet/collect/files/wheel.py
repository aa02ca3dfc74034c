"""A wheel, as it would lie in site-packages beside its declared dependencies."""

import posixpath
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import IO, cast

from gpuvet.collect.files import metadata
from gpuvet.collect.files.binaries.data import BadBinary
from gpuvet.collect.files.budget import Budget, UnreadableInput
from gpuvet.collect.files.loader import Loader
from gpuvet.collect.files.scanner import Scanner
from gpuvet.collect.files.unpacked import MemoryTree, Node, member_path
from gpuvet.model.programs import Distribution, Kind, Program

_LARGEST_DIRECTORY = 16 << 20
# zipfile says that a member is corrupt, encrypted or oddly packed in all these ways.
_CORRUPT = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, UnicodeError)


class _DirectoryLimiter:
    """zipfile reads an archive's whole directory at once, however long it is said to be."""

    def __init__(self, file: IO[bytes]) -> None:
        self._read, self.seek, self.tell, self.seekable = file.read, file.seek, file.tell, file.seekable

    def read(self, size: int = -1) -> bytes:
        if size > _LARGEST_DIRECTORY:
            raise UnreadableInput(f"its list of files is longer than {_LARGEST_DIRECTORY >> 20} MiB")
        return self._read(size)


@contextmanager
def opened_zip(name: str, budget: Budget) -> Iterator[zipfile.ZipFile]:
    try:
        with open(name, "rb") as file, zipfile.ZipFile(cast(IO[bytes], _DirectoryLimiter(file))) as archive:  # noqa: PTH123
            # zipfile gives no more of a member than its stated size, so a bomb shows before it is opened.
            budget.unpack(packed=file.seek(0, 2), unpacked=sum(each.file_size for each in archive.infolist()))
            yield archive
    except (*_CORRUPT, ValueError, OverflowError) as error:
        raise UnreadableInput(f"it is cut short or corrupt as a zip archive: {error}") from None


def read_wheel(name: str, archive: zipfile.ZipFile, budget: Budget) -> Program:
    tree = MemoryTree(budget)
    for member in archive.infolist():
        if member.filename[-1:] not in "/":
            budget.file()
            _add(tree, archive, member)
    folder = next(iter(tree.glob("/*.dist-info")), None)
    package = metadata.of_wheel(folder[1:], tree.settings(f"{folder}/METADATA")) if folder else None
    return package_in(name, Kind.WHEEL, tree, package)


def package_in(name: str, kind: Kind, tree: MemoryTree, package: Distribution | None) -> Program:
    program = Scanner(name, kind, Loader(tree, {}, "/"), package=package).of_tree()
    return replace(program, unreadable=(*program.unreadable, *tree.refused.items()))


def open_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise zipfile.BadZipFile("it is not stored or deflated")  # zipfile puts no bound on the other methods
    return archive.open(member)


def _add(tree: MemoryTree, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> None:
    path = member_path(re.sub(r"^[^/]+\.data/(?:plat|pure)lib/", "", member.filename))
    if path is None:
        tree.refuse(member.filename, "its name leads out of the archive")
        return
    node: Node
    try:
        with open_member(archive, member) as file:
            node = tree.read_member(path, member.file_size, file)
    except _CORRUPT as error:
        node = BadBinary(f"it cannot be unpacked: {error}")
    folder, name = posixpath.split(path)
    tree.put(tree.make_folder(folder), name, node)
