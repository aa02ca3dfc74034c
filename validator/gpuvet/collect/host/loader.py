"""Why glibc's loader finds a library where it does. Reads files only; loads nothing."""

import glob
import os
import platform
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from gpuvet.collect.files.binaries.elf import Elf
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
from gpuvet.collect.files.binaries.libcuda import OWN_VERSION, compat_note
from gpuvet.collect.host.files import children, mapped, read_text, under
from gpuvet.model.facts import Candidate, CompatNote
from gpuvet.model.versions import DRIVER_VERSION
from gpuvet.nvidia.libraries import LIBCUDA_LINK

_TRIPLET = f"{platform.machine()}-linux-gnu"
_MULTIARCH = multiarch(_TRIPLET)
# Where GKE, the GPU Operator, WSL, NixOS and a host of the other family put the driver.
_DRIVER_FOLDERS = (
    "/usr/local/nvidia/lib64",
    "/home/kubernetes/bin/nvidia/lib64",
    f"/run/nvidia/driver/usr/lib/{_TRIPLET}",
    "/run/nvidia/driver/usr/lib64",
    "/usr/lib/wsl/lib",
    "/run/opengl-driver/lib",
    *LIB64,
    *_MULTIARCH,
)


class Loader:
    def __init__(self, environ: Mapping[str, str], etc: Path = Path("/etc")) -> None:
        self._environ = environ
        self._etc = etc

    def candidates(self, name: str) -> tuple[Candidate, ...]:
        """Return each file that could answer to `name`, in the loader's search order."""
        found: dict[str, Candidate] = {}
        for path, through in self._search(name):
            if os.path.lexists(path):
                candidate = describe(path, through)
                found.setdefault(candidate.real_path, candidate)
        return tuple(found.values())

    def explain(self, name: str, path: str) -> Candidate:
        """Describe the file that the loader really picked for `name`."""
        sources = (through for seen, through in self._search(name) if Path(seen) == Path(path))
        return describe(path, next(sources, "the program's own RPATH, or a path built into the loader"))

    def _search(self, name: str) -> Iterator[tuple[str, str]]:
        for entry, source in preloads(self._environ, str(self._etc / "ld.so.preload"), _text):
            if Path(entry).name.startswith(LIBCUDA_LINK):
                yield entry, source
        for folder in library_path(self._environ):
            yield str(Path(folder, name)), "LD_LIBRARY_PATH"
        for path in self._cached(name):
            yield path, self._conf_behind(Path(path).parent)
        for folder in (*(_MULTIARCH if os.path.lexists(Path(_MULTIARCH[1], "libc.so.6")) else LIB64), *LIB):
            yield f"{folder}/{name}", DEFAULTS

    def _cached(self, name: str) -> list[str]:
        try:
            entries = cache_entries((self._etc / "ld.so.cache").read_bytes())
        except OSError:
            return []
        # Driver packages install 32-bit x86 libraries too.
        return [path for key, path, wide in entries if wide and key == name]

    def _conf_behind(self, folder: Path) -> str:
        real = os.path.realpath(folder)
        folders = configured(str(self._etc / "ld.so.conf"), _text, glob.glob)
        confs = (conf for listed, conf in folders if os.path.realpath(listed) == real)
        return next(confs, str(self._etc / "ld.so.cache"))


def _text(file: str) -> str:
    return read_text(Path(file))


def off_path(root: Path, name: str) -> tuple[Candidate, ...]:
    """Look where platforms are known to put the driver without telling the loader."""
    return _existing(under(root, folder) / name for folder in _DRIVER_FOLDERS)


def installed_compat(root: Path, name: str) -> tuple[Candidate, ...]:
    return _existing(toolkit / "compat" / name for toolkit in children(root / "usr/local"))


def _existing(paths: Iterable[Path]) -> tuple[Candidate, ...]:
    found = (describe(str(path), None) for path in paths if os.path.lexists(path))
    return tuple({candidate.real_path: candidate for candidate in found}.values())


def describe(path: str, found_through: str | None) -> Candidate:
    real = os.path.realpath(path)
    return Candidate(path, real, found_through, _driver_version(Path(real)))


def _driver_version(library: Path) -> str | None:
    if named := re.fullmatch(rf"libcuda\.so\.({DRIVER_VERSION})", library.name):
        return named[1]
    with mapped(library) as data:
        found = OWN_VERSION.search(data)
        return found[1].decode() if found else None


def read_compat_note(library: Path) -> CompatNote | None:
    try:
        with mapped(library) as data:
            return compat_note(data, Elf(data))
    except ValueError:  # BadBinary is one
        return None
