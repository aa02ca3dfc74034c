"""Images on disk: an OCI layout or the output of `docker save`, as a folder or as a tar archive."""

import os
import posixpath
import re
import shutil
import tarfile
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TypeVar, cast

from gpuvet.collect.files.budget import Budget, UnreadableInput
from gpuvet.collect.files.conda import INDEX, conda_package_in
from gpuvet.collect.files.image import Config, Manifest, Opener, parse, program_in, read_image, read_layers
from gpuvet.collect.files.layers import BZIP2, GZIP, ZSTD, apply_layer, decompressed, members
from gpuvet.collect.files.tree import MOST_LINKS, DiskTree, Entry
from gpuvet.collect.files.unpacked import MemoryTree, member_path
from gpuvet.model.programs import Kind, Program
from gpuvet.model.text import some

_NAMES = ("org.opencontainers.image.ref.name", "io.containerd.image.name")
_MOST_BLOBS = 20_000  # an archive with more members is a filesystem, not an image

T = TypeVar("T")
Store = Callable[[str], IO[bytes] | None]


@dataclass(frozen=True)
class _Saved:
    """An entry of `docker save`'s manifest.json."""

    config: str
    layers: tuple[str, ...] | None = None
    repo_tags: tuple[str, ...] | None = None


def read_stored(name: str, path: Path, tag: str | None, cpu: str | None, budget: Budget) -> Program:
    if path.is_dir():
        return _read(name, _folder(path, budget), tag, cpu, budget)
    with ExitStack() as stack:
        file: IO[bytes] = stack.enter_context(path.open("rb"))
        if file.read(4).startswith((GZIP, ZSTD, BZIP2)):  # an image's members are not read in their order
            file.seek(0)
            with decompressed(file, None, budget) as plain:
                file = stack.enter_context(tempfile.TemporaryFile())
                if (start := plain.read(512))[257:262] != b"ustar":
                    raise UnreadableInput("it is compressed, and what it holds is not a tar archive")
                file.write(start)
                shutil.copyfileobj(plain, file, 1 << 20)
        if store := _archive(file, budget):
            return _read(name, store, tag, cpu, budget)
        tree = MemoryTree(budget)
        file.seek(0)
        with decompressed(file, None, budget) as plain:
            apply_layer(tree, plain)
        if tree.real(INDEX):
            return conda_package_in(name, tree)
        if not (tree.glob("/etc/ld.so.*") or tree.glob("/lib/ld-*") or tree.glob("/lib64/ld-*")):
            raise UnreadableInput(
                "it is a tar archive of neither an image, a root filesystem nor a conda package, or is cut "
                "short. If it holds a program, unpack it and inspect the folder"
            )
        return program_in(name, Kind.ROOT, tree, Config())


def _folder(path: Path, budget: Budget) -> Store:
    tree = DiskTree(os.path.realpath(path), budget)

    def store(name: str) -> IO[bytes] | None:
        real = tree.real(name)
        return os.fdopen(tree.open(real), "rb") if real and tree.entry(real) is Entry.FILE else None

    return store


class _Slice:
    def __init__(self, file: IO[bytes], member: tarfile.TarInfo) -> None:
        self._descriptor, self._at, self._end = (
            file.fileno(),
            member.offset_data,
            member.offset_data + member.size,
        )

    def read(self, size: int) -> bytes:
        data = os.pread(self._descriptor, min(size, self._end - self._at), self._at)
        self._at += len(data)
        return data

    def close(self) -> None:
        """The archive stays open."""


def _archive(file: IO[bytes], budget: Budget) -> Store | None:
    file.seek(0)
    index: dict[str | None, tarfile.TarInfo] = {}
    for member, _ in members(file, budget):
        member.pax_headers, member.sparse = {}, None
        budget.keep(len(member.name) + len(member.linkname) + 1000)
        index[member_path(member.name)] = member
        if len(index) > _MOST_BLOBS:
            return None

    def store(name: str) -> IO[bytes] | None:
        for _ in range(MOST_LINKS):  # Docker saves a repeated layer as a link
            member = index.get(member_path(name) or "")
            if member is None or not (member.issym() or member.islnk()):
                return cast(IO[bytes], _Slice(file, member)) if member and member.isreg() else None
            name = posixpath.join(posixpath.dirname(name) if member.issym() else "", member.linkname)
        return None

    return store if {"/index.json", "/manifest.json"} & index.keys() else None


def _read(name: str, store: Store, tag: str | None, cpu: str | None, budget: Budget) -> Program:
    def member(path: str) -> closing[IO[bytes]]:
        if (file := store(path)) is None:
            raise UnreadableInput(f"it lacks {path}")
        return closing(file)

    def blob(digest: str) -> closing[IO[bytes]]:
        return member(f"blobs/{digest.replace(':', '/')}")

    index, saved = store("index.json"), store("manifest.json")
    with ExitStack() as stack:
        for file in filter(None, (index, saved)):
            stack.callback(file.close)
        # Docker 25 writes both. Its index can list platforms that were not saved.
        if saved and not (cpu and index):
            return _docker_save(name, parse(tuple[_Saved, ...], saved, "manifest.json"), member, tag, budget)
        if index is None:
            raise UnreadableInput("it lacks index.json")
        listed = parse(Manifest, index, "index.json").manifests or ()
    named = [(tuple(filter(None, map((d.annotations or {}).get, _NAMES))), d) for d in listed]
    return read_image(name, Manifest(tuple(_with_tag(named, tag))), blob, blob, cpu, budget)


def _docker_save(
    name: str, images: Sequence[_Saved], member: Opener, tag: str | None, budget: Budget
) -> Program:
    image = _with_tag([(image.repo_tags or (), image) for image in images], tag)[0]
    with member(image.config) as file:
        config = parse(Config, file, "configuration")
    layers = [(path, _digest_in(path)) for path in image.layers or ()]
    return read_layers(name, config, layers, member, budget)


def _digest_in(path: str) -> str | None:
    found = re.fullmatch("blobs/sha256/([0-9a-f]{64})", path)
    return f"sha256:{found[1]}" if found else None


def _with_tag(images: Sequence[tuple[tuple[str, ...], T]], tag: str | None) -> list[T]:
    """Return the images of this name: several where each platform is listed apart."""
    if not images:
        raise UnreadableInput("it lists no image")
    known = some(sorted({names[0] for names, _ in images if names}), 8) or "no tag"
    if tag is not None:
        endings = (f":{tag}", f"/{tag}")
        images = [
            (names, image) for names, image in images if any(n == tag or n.endswith(endings) for n in names)
        ]
    if not images:
        raise UnreadableInput(f"it has no image tagged {tag}, but has {known}")
    if len({names for names, _ in images if names}) > 1 and any(image != images[0][1] for _, image in images):
        raise UnreadableInput(f"it holds several images ({known}). Name one as PATH:TAG")
    return [image for _, image in images]
