"""Telling what kind of input a name stands for, and reading it. Archives' code loads only for archives."""

import os
import re
import stat
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from gpuvet.collect.files.binaries.data import BadBinary
from gpuvet.collect.files.binaries.elf import MAGIC
from gpuvet.collect.files.budget import Budget, UnreadableInput
from gpuvet.collect.files.environments import interpreter_at, is_interpreter
from gpuvet.collect.files.loader import Loader
from gpuvet.collect.files.scanner import Scanner, requirements_in
from gpuvet.collect.files.tree import DiskTree
from gpuvet.model.programs import Kind, Program

_KINDS = "an ELF program or library, a wheel, a conda package, a folder, or a container image"
_ROOT_FILES = ("/etc/os-release", "/etc/ld.so.conf", "/etc/ld.so.cache", "/lib*/ld-linux*", "/lib/ld-musl-*")
# By how a file starts.
_OTHER_FORMATS = {
    rb".{32}SIF_MAGIC": "a SIF image, which gpuvet cannot read. Unpack it with `apptainer build --sandbox "
    "FOLDER IMAGE`, and inspect that folder",
    rb"hsqs": "a squashfs image, which gpuvet cannot read. Unpack it with `unsquashfs -d FOLDER IMAGE`, and "
    "inspect that folder",
    rb"#!": "a script. Inspect the program that it starts, or the `python` that runs it",
    rb"MZ": "a Windows program, and only Linux's can be inspected",
    rb"\xcf\xfa\xed\xfe": "a macOS program, and only Linux's can be inspected",
    rb"!<arch>": "a static library or a Debian package. Inspect the program that comes of it",
}
# By a file's name.
_OTHER_NAMES = {
    r".*[.-]lock(\.\w+)?|pylock.*\.toml|.*(requirements|constraints).*\.(txt|in)|environment.*\.ya?ml|Pipfile|"
    r"(pyproject|pixi)\.toml": "a lock file or a list of requirements, which holds none of the packages' "
    "code. Install them, and inspect that environment's `python`",
    r".*\.(py|ipynb)": "Python source. Inspect the `python` that runs it",
    r".*(Docker|Container)file.*": "the recipe for an image. Build the image, and inspect that",
}


def of_this_system(name: str, environ: Mapping[str, str], budget: Budget) -> Program:
    """Read an ELF file or a folder, and look up its libraries as this system's loader would."""
    if is_interpreter(name) and (program := _of_an_interpreter(name, environ, budget)):
        return replace(program, require=requirements_in(environ))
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
            raise UnreadableInput(f"it is {_what_else(Path(name).name, start)}")
        if isinstance(content, BadBinary):
            raise UnreadableInput(str(content))
        program = Scanner(name, Kind.FILE, loader, real).of_file(content)
    return replace(program, require=requirements_in(environ))


def _of_an_interpreter(name: str, environ: Mapping[str, str], budget: Budget) -> Program | None:
    """A venv is read even if its Python is gone, as when it was copied from another machine."""
    path = os.path.abspath(name)  # noqa: PTH100 (pathlib would follow the link that makes it a venv's)
    in_a_venv = os.path.lexists(path) and (Path(path).parent.parent / "pyvenv.cfg").is_file()
    if not (in_a_venv or (Path(path).is_file() and _start_of(path).startswith(MAGIC))):
        return None
    tree, cwd = DiskTree("/", budget), os.path.realpath(".")
    python = interpreter_at(path, tree, environ, cwd)
    return Scanner(name, Kind.ENVIRONMENT, Loader(tree, environ, cwd), python.prefix).of_environment(python)


def _what_else(name: str, start: bytes) -> str:
    if is_interpreter(name) and start.startswith(b"#!"):
        return (
            "a shim, as pyenv's. Name the Python that `python -c 'import sys; print(sys.executable)'` prints"
        )
    by_start = (what for magic, what in _OTHER_FORMATS.items() if re.match(magic, start, re.DOTALL))
    by_name = (what for form, what in _OTHER_NAMES.items() if re.fullmatch(form, name))
    return next(by_start, None) or next(by_name, None) or (f"not {_KINDS}" if start else "empty")


def _from_zip(name: str, budget: Budget) -> Program:
    from gpuvet.collect.files.conda import read_conda
    from gpuvet.collect.files.wheel import opened_zip, read_wheel

    with opened_zip(name, budget) as archive:
        tars = [
            each for each in archive.infolist() if re.fullmatch(r"(pkg|info)-.*\.tar\.zst", each.filename)
        ]
        return read_conda(name, archive, tars[:2], budget) if tars else read_wheel(name, archive, budget)


def of_any_kind(name: str, environ: Mapping[str, str], cpu: str | None, budget: Budget) -> Program:
    path, tag = Path(name), None
    if not os.path.lexists(name):
        stem, _, tag = name.partition(":")
        if not (tag and Path(stem).exists() and _is_image(Path(stem))):
            return _from_registry(name, cpu, budget)
        path = Path(stem)
    if is_interpreter(name) and not path.is_dir():
        return of_this_system(name, environ, budget)
    if _is_image(path):
        from gpuvet.collect.files.stored_images import read_stored

        return read_stored(name, path, tag, cpu, budget)
    if path.is_dir():
        root = os.path.realpath(path)
        tree = DiskTree(root, budget)
        if Path(root).name not in ("", "usr") and _is_root(tree):  # /usr holds the loader too
            return Scanner(name, Kind.ROOT, Loader(tree, {}, "/", injected=True)).of_tree()
    elif _start_of(path).startswith(b"PK"):
        return _from_zip(name, budget)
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
    return is_tar or start.startswith((b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"BZh"))


def _start_of(path: Path | str) -> bytes:
    if not stat.S_ISREG(Path(path).stat().st_mode):
        raise UnreadableInput("it is a pipe, a socket or a device. Save it to a file first")
    with Path(path).open("rb") as file:
        return file.read(512)
