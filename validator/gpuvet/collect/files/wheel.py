"""A wheel, as it would lie in site-packages beside its declared dependencies."""

import email.parser
import posixpath
import re
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import IO, cast

from gpuvet.collect.files.binaries.data import BadBinary
from gpuvet.collect.files.budget import Budget, UnreadableInput
from gpuvet.collect.files.loader import Loader
from gpuvet.collect.files.scanner import Scanner
from gpuvet.collect.files.unpacked import MemoryTree, Node, member_path
from gpuvet.model.programs import Kind, Program
from gpuvet.model.versions import order
from gpuvet.nvidia.libraries import cuda_of, from_any_linux, from_toolkit, stem

_LARGEST_METADATA, _LARGEST_DIRECTORY = 1 << 20, 16 << 20
# zipfile says that a member is corrupt, encrypted or oddly packed in all these ways.
_CORRUPT = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, UnicodeError)
# The libraries of packages that are not named after them.
_SUPPLIES = {
    "torch": r"torch\w*|c10\w*|caffe2\w*|shm|gomp",
    "tensorflow": r"tensorflow\w*",
    "pyarrow": r"arrow\w*|parquet",
    "cudaruntime": "cudart",
    "nvtx": "nvToolsExt|nvtx3interop",
    "cublas": "nvblas",
    "tensorrt": r"nvinfer\w*|nvonnxparser",
}


def supplier(library: str, dependencies: Sequence[str]) -> str | None:
    """Name the dependency that brings a library. Only names are compared: nothing is downloaded."""
    if from_any_linux(library):
        return "any manylinux system"
    short = stem(library)
    for dependency in dependencies:
        name, _, extras = dependency.lower().rstrip("]").partition("[")
        words = [w for w in re.split("[-_.]", name) if not re.fullmatch(r"nvidia|libs?|cu(da)?\d+x?", w)]
        built_for = re.search(r"[-_]cu(\d\d)$", name)
        if built_for and int(built_for[1]) < order(cuda_of(library) or "0")[0]:
            continue
        own = "".join(words)
        names = {own.removeprefix("lib"), own.removeprefix("cuda")}
        if own == "cudatoolkit":
            names = {extra.strip() for extra in extras.split(",")}
        brings_cuda = own == "torch" or (own == "cudatoolkit" and "all" in names)
        named = any(len(n) > 2 and re.sub("[-_]", "", short.lower()).startswith(n) for n in names)
        listed = any(re.fullmatch(_SUPPLIES[n], short) for n in {own, *names} if n in _SUPPLIES)
        if named or listed or (brings_cuda and from_toolkit(library)):
            return f"its dependency {dependency}"
    return None


class _DirectoryLimiter:
    """zipfile reads an archive's whole directory at once, however long it is said to be."""

    def __init__(self, file: IO[bytes]) -> None:
        self._read, self.seek, self.tell, self.seekable = file.read, file.seek, file.tell, file.seekable

    def read(self, size: int = -1) -> bytes:
        if size > _LARGEST_DIRECTORY:
            raise UnreadableInput(f"its list of files is longer than {_LARGEST_DIRECTORY >> 20} MiB")
        return self._read(size)


def read_wheel(name: str, budget: Budget) -> Program:
    tree = MemoryTree(budget)
    try:
        with open(name, "rb") as file, zipfile.ZipFile(cast(IO[bytes], _DirectoryLimiter(file))) as archive:  # noqa: PTH123
            members = [member for member in archive.infolist() if member.filename[-1:] not in "/"]
            # zipfile gives no more of a member than its stated size, so a bomb shows before it is opened.
            budget.unpack(packed=file.seek(0, 2), unpacked=sum(member.file_size for member in members))
            dependencies = _dependencies(archive, members)
            for member in members:
                budget.file()
                _add(tree, archive, member)
    except (*_CORRUPT, ValueError, OverflowError) as error:
        raise UnreadableInput(f"it is cut short or corrupt as a zip archive: {error}") from None
    scanner = Scanner(
        name, Kind.WHEEL, Loader(tree, {}, "/"), supplier=partial(supplier, dependencies=dependencies)
    )
    program = scanner.of_tree()
    return replace(program, unreadable=(*program.unreadable, *tree.refused.items()))


def _open(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> IO[bytes]:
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
        with _open(archive, member) as file:
            node = tree.read_member(path, member.file_size, file)
    except _CORRUPT as error:
        node = BadBinary(f"it cannot be unpacked: {error}")
    if node is not None:
        folder, name = posixpath.split(path)
        tree.put(tree.make_folder(folder), name, node)


def _dependencies(archive: zipfile.ZipFile, members: Sequence[zipfile.ZipInfo]) -> list[str]:
    """Return those that are always installed with it, with their extras: not those of its own extras."""
    found = next((m for m in members if re.fullmatch(r"[^/]+\.dist-info/METADATA", m.filename)), None)
    if found is None:
        return []
    with _open(archive, found) as file:
        metadata = email.parser.HeaderParser().parsestr(file.read(_LARGEST_METADATA).decode(errors="replace"))
    lines = (
        line for line in metadata.get_all("Requires-Dist", [])[:1000] if not re.search(r"extra\s*==", line)
    )
    return [named[0] for line in lines if (named := re.match(r"[\w.-]+(?:\[[\w\s,.-]*\])?", line))]
