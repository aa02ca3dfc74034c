"""Telling what kind of input a name stands for, and reading it. Archives' code loads only for archives."""

import os
import stat
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from gpuvet.collect.files.binaries.data import BadBinary
from gpuvet.collect.files.budget import Budget, UnreadableInput
from gpuvet.collect.files.loader import Loader
from gpuvet.collect.files.scanner import Scanner, requirements_in
from gpuvet.collect.files.tree import DiskTree
from gpuvet.model.programs import Kind, Program

_KINDS = "an ELF program or library, a wheel, a folder, or a container image"
_ROOT_FILES = ("/etc/os-release", "/etc/ld.so.conf", "/etc/ld.so.cache", "/lib*/ld-linux*", "/lib/ld-musl-*")
_OTHER_FORMATS = {
    b"#!": "a script. Inspect the program that it starts, or its Python environment's folder",
    b"MZ": "a Windows program, and only Linux's can be inspected",
    b"\xcf\xfa\xed\xfe": "a macOS program, and only Linux's can be inspected",
    b"!<arch>": "a static library or a Debian package. Inspect the program that comes of it",
}


def of_this_system(name: str, environ: Mapping[str, str], budget: Budget) -> Program:
    """Read an ELF file or a folder, and look up its libraries as this system's loader would."""
    real = os.path.realpath(name, strict=True)
    tree = DiskTree("/", budget, real)
    loader = Loader(tree, environ, os.path.realpath("."))
    if Path(real).is_dir():
        os.scandir(real).close()
        program = Scanner(name, Kind.FOLDER, loader, real).of_tree()
    else:
        start = _start_of(real)
        content = tree.content(real)
        if content is None:
            what = next((what for magic, what in _OTHER_FORMATS.items() if start.startswith(magic)), None)
            raise UnreadableInput(f"it is {what or ('not ' + _KINDS if start else 'empty')}")
        if isinstance(content, BadBinary):
            raise UnreadableInput(str(content))
        program = Scanner(name, Kind.FILE, loader, real).of_file(content)
    return replace(program, require=requirements_in(environ))


def of_any_kind(name: str, environ: Mapping[str, str], cpu: str | None, budget: Budget) -> Program:
    path, tag = Path(name), None
    if not os.path.lexists(name):
        stem, _, tag = name.partition(":")
        if not (tag and Path(stem).exists() and _is_image(Path(stem))):
            return _from_registry(name, cpu, budget)
        path = Path(stem)
    if _is_image(path):
        from gpuvet.collect.files.stored_images import read_stored

        return read_stored(name, path, tag, cpu, budget)
    if path.is_dir():
        root = os.path.realpath(path)
        tree = DiskTree(root, budget)
        if Path(root).name not in ("", "usr") and _is_root(tree):  # /usr holds the loader too
            return Scanner(name, Kind.ROOT, Loader(tree, {}, "/", injected=True)).of_tree()
    elif _start_of(path).startswith(b"PK"):
        from gpuvet.collect.files.wheel import read_wheel

        return read_wheel(name, budget)
    return of_this_system(name, environ, budget)


def _from_registry(name: str, cpu: str | None, budget: Budget) -> Program:
    from gpuvet.collect.files.references import parse_reference

    reference = parse_reference(name)
    try:
        from gpuvet.collect.files.registry import read_registry
    except ImportError:
        raise UnreadableInput(
            "there is no such file, and this build of gpuvet has no registry client. Use `docker save` first"
        ) from None
    return read_registry(name, reference, cpu, budget)


def _is_root(tree: DiskTree) -> bool:
    patterns = (pattern.replace("/lib*", folder) for pattern in _ROOT_FILES for folder in ("/lib", "/lib64"))
    return any(tree.glob(pattern) for pattern in patterns)


def _is_image(path: Path) -> bool:
    if path.is_dir():
        saved = (path / "manifest.json").exists() and (path / "repositories").exists()
        return saved or (path / "oci-layout").exists()
    start = _start_of(path)
    is_tar = start[257:262] == b"ustar" and not start.startswith((b"\x7fELF", b"PK\3\4"))
    return is_tar or start.startswith((b"\x1f\x8b", b"\x28\xb5\x2f\xfd"))


def _start_of(path: Path | str) -> bytes:
    if not stat.S_ISREG(Path(path).stat().st_mode):
        raise UnreadableInput("it is a pipe, a socket or a device. Save it to a file first")
    with Path(path).open("rb") as file:
        return file.read(512)
