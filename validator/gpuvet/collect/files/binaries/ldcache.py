"""The loader's own settings: its variables, ld.so.preload, ld.so.cache, ld.so.conf and built-in folders."""

import re
import struct
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import PurePosixPath

DEFAULTS = "the loader's default folders"
# Debian's loader is built with `multiarch`, and Red Hat's with LIB64. Both end with LIB.
LIB64, LIB = ("/lib64", "/usr/lib64"), ("/lib", "/usr/lib")
_MAGIC = b"glibc-ld.so.cache1.1"
_HEADER, _ENTRY = struct.Struct("=20sI24x"), struct.Struct("=iII12x")
_ABI_MASK = 0xFF00
_LONGEST_PATH = 4096
_MOST_ENTRIES = 100_000
_MOST_CONF_FILES = 1000


def multiarch(triplet: str) -> tuple[str, str]:
    return f"/lib/{triplet}", f"/usr/lib/{triplet}"


def preloads(environ: Mapping[str, str], file: str, read: Callable[[str], str]) -> list[tuple[str, str]]:
    """Return each library that is preloaded by its path, with what lists it. `file` is ld.so.preload."""
    lists = {"LD_PRELOAD": environ.get("LD_PRELOAD", ""), file: read(file)}
    return [
        (path, source)
        for source, paths in lists.items()
        for path in re.split(r"[\s:]+", paths)
        if "/" in path
    ]


def library_path(environ: Mapping[str, str]) -> list[str]:
    """An empty entry means the current folder, but an empty variable means none."""
    folders = environ.get("LD_LIBRARY_PATH")
    return re.split("[:;]", folders) if folders else []


def cache_entries(cache: bytes) -> Iterator[tuple[str, str, bool]]:
    """Yield each name, its path, and whether it is for more than 32-bit x86. A corrupt cache has none."""
    start = cache.find(_MAGIC)  # before glibc 2.32 an older table comes first
    if start < 0 or len(cache) < start + _HEADER.size:
        return
    _, count = _HEADER.unpack_from(cache, start)
    first = start + _HEADER.size
    if count > _MOST_ENTRIES or len(cache) < first + count * _ENTRY.size:
        return

    def text(offset: int) -> str:
        end = cache.find(b"\0", start + offset, start + offset + _LONGEST_PATH)
        return cache[start + offset : max(end, 0)].decode(errors="surrogateescape")

    for flags, key, path in _ENTRY.iter_unpack(cache[first : first + count * _ENTRY.size]):
        yield text(key), text(path), bool(flags & _ABI_MASK)


def configured(
    conf: str, read: Callable[[str], str], glob: Callable[[str], Iterable[str]]
) -> Iterator[tuple[str, str]]:
    """Yield each folder that ld.so.conf lists, in order, with the file that lists it."""
    seen: set[str] = set()

    def folders(file: str, depth: int) -> Iterator[tuple[str, str]]:
        if file in seen or len(seen) >= _MOST_CONF_FILES or depth > 8:
            return
        seen.add(file)
        for line in read(file).splitlines():
            match line.partition("#")[0].replace("\0", "").split():
                case ["include", *patterns]:
                    for pattern in patterns:
                        for included in sorted(glob(str(PurePosixPath(file).parent / pattern))):
                            yield from folders(included, depth + 1)
                case [_, *_] as words:
                    yield " ".join(words), file

    return folders(conf, 0)
