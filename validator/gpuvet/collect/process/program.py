"""Whether the paths that a command needs are there, and why the kernel will not start it."""

import errno
import itertools
import os
import platform
import re
import shlex
import stat
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from gpuvet.collect.files.binaries.elf import cpu_name
from gpuvet.collect.host.files import mapped
from gpuvet.collect.process.truncation import missing_bytes
from gpuvet.model.reasons import Reason, Trait
from gpuvet.model.report import Check, Finding, finding
from gpuvet.model.text import some

_MOST_LISTED = 20
_FOREIGN = {b"MZ": "Windows", b"\xcf\xfa\xed\xfe": "macOS", b"\xca\xfe\xba\xbe": "macOS"}
# Where the file itself is not at fault.
_FIXES: dict[int, str] = {
    errno.E2BIG: "Shorten its arguments and environment, or raise `ulimit -s`.",
    errno.ETXTBSY: "Wait until whatever writes the file has closed it.",
    **dict.fromkeys((errno.EAGAIN, errno.ENOMEM), "Raise the limit on processes or memory."),
}


@dataclass(frozen=True)
class Program:
    path: str
    refusal: Finding | None = None


def exit_code_for(refused: Finding) -> int:
    """As shells do: 127 if the command or its interpreter is not there, and otherwise 126."""
    return 127 if refused.reason.has(Trait.ABSENT_FILE) else 126


def missing_path(path: str, what: str = "The required path") -> Finding | None:
    """Say what is there instead, which shows a volume that is empty or mounted elsewhere."""
    try:
        os.stat(path)  # noqa: PTH116 (Path would drop a trailing slash)
    except OSError as error:
        problem = "does not exist" if error.errno == errno.ENOENT else f"cannot be reached ({error.strerror})"
    else:
        return None
    try:
        whole = Path(path).absolute()
    except OSError:
        message = f"{what} {path} {problem}: the current folder has been deleted."
        return finding(
            Check.RUN, Reason.MISSING_PATH, message, fix="Start from a folder that exists.", path=path
        )
    if os.path.islink(whole):  # noqa: PTH114 (Path raises where access is denied)
        problem = f"is a link to {whole.readlink()}, which {problem}"
    nearest = next(folder for folder in whole.parents if os.path.isdir(folder))  # noqa: PTH112
    try:
        with os.scandir(nearest) as entries:
            names = sorted(
                e.name + "/" * e.is_dir(follow_symlinks=False) for e in itertools.islice(entries, 10_000)
            )
        there = f"holds {some(names, _MOST_LISTED)}" if names else "is empty"
    except OSError as error:
        names, there = [], f"cannot be listed ({error.strerror})"
    return finding(
        Check.RUN,
        Reason.MISSING_PATH,
        f"{what} {path} {problem}. {nearest} {there}.",
        fix="Correct the path, or mount or copy what should be there.",
        path=path,
        nearest=str(nearest),
        holds=names[:_MOST_LISTED],
    )


def locate(name: str, environ: Mapping[str, str]) -> Program:
    """Find the command as a shell would, and say if it plainly cannot start."""
    if "/" in name:
        return Program(name, missing_path(name, "The command") or _forbidden(name))
    folders = os.get_exec_path(environ)
    files = [path for folder in folders if os.path.isfile(path := f"{folder or '.'}/{name}")]  # noqa: PTH113
    if files:
        path = next((file for file in files if os.access(file, os.X_OK)), files[0])
        return Program(path, _forbidden(path))
    if os.path.isfile(name):  # noqa: PTH113
        fix = f"It is in the current folder: run it as {shlex.quote(f'./{name}')}."
    elif " " in name:
        fix = "Give the command and each of its arguments as separate words, or use `sh -c`."
    else:
        fix = "Install it, add its folder to PATH, or give its full path."
    message = f"The command {name or repr(name)} is in no folder of PATH ({os.pathsep.join(folders)})."
    return Program(name, finding(Check.RUN, Reason.MISSING_PATH, message, fix=fix, path=name))


def make_executable(path: str) -> None:
    """Let whoever may read the file run it. Raises OSError."""
    mode = stat.S_IMODE(Path(path).stat().st_mode)
    Path(path).chmod(mode | stat.S_IXUSR | (mode & 0o044) >> 2)


def _forbidden(path: str) -> Finding | None:
    mode = Path(path).stat().st_mode
    if not stat.S_ISREG(mode):
        kind = "a folder" if stat.S_ISDIR(mode) else "not a regular file"
        return _not_executable(
            path, f"is {kind}", "Name the program itself, and check what is mounted there."
        )
    if os.statvfs(path).f_flag & os.ST_NOEXEC:
        fix = "Copy it to another volume, or mount this one without noexec."
        return _not_executable(path, "is on a volume that is mounted noexec", fix)
    if not os.access(path, os.X_OK):
        fix = f"Run `chmod +x {shlex.quote(path)}`, or give gpuvet run --chmod."
        problem = f"has mode {stat.S_IMODE(mode):04o}, so user {os.getuid()} may not run it"
        return _not_executable(path, problem, fix, mode=f"{stat.S_IMODE(mode):04o}")
    if missing := missing_bytes(path):
        problem = f"is cut short: at least {missing:,} bytes are missing from its end"
        return _not_executable(path, problem, "Copy or build it again, and check that the disk is not full.")
    return None


def refusal(path: str, error: int) -> Finding:
    """Say why exec failed with this errno, though the file is there and executable."""
    try:
        with Path(path).open("rb") as file:
            start = file.read(4096)
    except OSError:
        start = None
    explained = None
    if start is not None and error in (errno.ENOENT, errno.ENOEXEC, errno.EACCES):
        explained = (
            _binary(path, start, error) if start.startswith(b"\x7fELF") else _script(path, start, error)
        )
    return explained or _not_executable(path, f"cannot be started: {os.strerror(error)}", _FIXES.get(error))


def _binary(path: str, start: bytes, error: int) -> Finding | None:
    order = ">" if start[5:6] == b"\2" else "<"
    (machine,) = struct.unpack_from(f"{order}H", start.ljust(20), 18)
    built_for, here = cpu_name(machine, order), platform.machine()
    if built_for != here and len(start) >= 20:
        message = f"{path} is built for {built_for}, and this machine is {here}."
        return finding(Check.RUN, Reason.WRONG_ARCHITECTURE, message, path=path, builtFor=built_for)
    if error == errno.ENOEXEC:
        return _not_executable(path, "is cut short, damaged or not a program", "Copy or build it again.")
    if error != errno.ENOENT:
        return None
    named = re.search(rb"/[!-~]*ld[!-~]*\.so[.\d]*", start)
    loader = f"the loader {named[0].decode()}" if named else "a loader"
    message = f"{path} exists, but asks for {loader}, which this system lacks."
    fix = "It was built for another C library or distribution. Build it on this image's base."
    return finding(Check.RUN, Reason.MISSING_LIBRARY, message, fix=fix, path=path)


def _script(path: str, start: bytes, error: int) -> Finding | None:
    if start.startswith(b"#!"):
        interpreter = os.fsdecode(re.split(rb"[ \t\n\0]", start[2:].lstrip(b" \t"))[0])
        if interpreter.endswith("\r"):
            fix = f"Convert them: `sed -i 's/\\r$//' {shlex.quote(path)}`."
            return _not_executable(path, "has Windows line endings, which spoil its #! line", fix)
        what = f"{path} cannot start: its interpreter"
        return missing_path(interpreter, what) or _forbidden(interpreter) if interpreter else None
    if error != errno.ENOEXEC:
        return None
    if system := next((name for magic, name in _FOREIGN.items() if start.startswith(magic)), None):
        message = f"{path} is a {system} program."
        return finding(Check.RUN, Reason.WRONG_ARCHITECTURE, message, fix="Build it for Linux.", path=path)
    if start.startswith(b"\xef\xbb\xbf#!"):
        return _not_executable(path, "has a byte order mark before its #! line", "Save it without the mark.")
    if start.startswith(b"version https://git-lfs"):
        return _not_executable(path, "is a Git LFS pointer, not the program", "Run `git lfs pull`.")
    if not start:
        return _not_executable(path, "is empty", "Copy or build it again.")
    fix = "If it is a script, make its first line name the interpreter, as in `#!/bin/sh`."
    return _not_executable(path, "is not a Linux program, and has no #! line", fix)


def _not_executable(path: str, problem: str, fix: str | None, **evidence: str) -> Finding:
    found = finding(Check.RUN, Reason.NOT_EXECUTABLE, f"{path} {problem}.", fix=fix, path=path)
    found.evidence.update(evidence)
    return found


def names_cuda(path: str) -> bool:
    """Whether the program links or opens libcuda or the CUDA runtime by itself."""
    with mapped(Path(path)) as data:
        return data[:4] == b"\x7fELF" and re.search(rb"libcuda(rt)?\.so", data) is not None
