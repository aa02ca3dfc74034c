"""One archive to attach to a bug report. It holds only what is listed here, with secrets removed."""

import io
import json
import os
import platform
import re
import shutil
import subprocess
import tarfile
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

from gpuvet import __version__
from gpuvet.cli.private_file import OWNER_ONLY
from gpuvet.collect.host.files import children, read_text
from gpuvet.collect.host.recording.model import Recording
from gpuvet.model.report import Report
from gpuvet.model.variables import KNOWN_TO_MATTER

_MOST_BYTES = 1 << 20


def write_bundle(
    out: BinaryIO,
    report: Report,
    root: Path,
    timeout: float,
    hide: Callable[[str], str],
    document: dict[str, Any],
    recording: Recording | None = None,
) -> list[str]:
    """Write a gzipped tar, and return the names in it.

    `document` is the report as JSON. It and `recording` have their secrets hidden, and `hide` does that for
    the other files.
    """
    kernel = report.facts.kernel
    loader = [Path("/etc/ld.so.preload"), Path("/etc/ld.so.conf"), *children(Path("/etc/ld.so.conf.d"))]
    cache = _output(["ldconfig", "-p"], timeout).splitlines()
    texts = {
        "system.txt": (
            f"gpuvet {__version__}\nPython {platform.python_version()}\n{' '.join(platform.libc_ver())}\n"
            f"Linux {platform.release()} {platform.machine()}\n\n{_files([root / 'etc/os-release'])}"
        ),
        # The table ends with processes, whose names may say too much.
        "nvidia-smi.txt": re.split(r"(?m)^.*Processes:", _output(["nvidia-smi"], timeout))[0],
        "nvcc.txt": _output(["nvcc", "--version"], timeout),
        "driver.txt": _files([root / "proc/driver/nvidia/version", root / "proc/modules"]),
        "kernel-log.txt": "\n".join(kernel.log) if kernel and kernel.log is not None else "(cannot be read)",
        "loader.txt": _files(loader)
        + "\n".join(line for line in cache if re.search(r"lib(cu|nv)|^\(", line)),
        "environment.txt": "\n".join(
            f"{name}={os.environ[name]}" for name in KNOWN_TO_MATTER if name in os.environ
        ),
    }
    texts = {"report.json": json.dumps(document, indent=2)} | {
        name: hide(text) for name, text in texts.items()
    }
    if recording:
        texts["recording.json"] = recording.to_text()
    with tarfile.open(fileobj=out, mode="w:gz") as archive:
        for name, text in texts.items():
            data = (text.rstrip() + "\n").encode(errors="backslashreplace")
            entry = tarfile.TarInfo(f"gpuvet-bundle/{name}")
            entry.size, entry.mode, entry.mtime = len(data), OWNER_ONLY, int(time.time())
            archive.addfile(entry, io.BytesIO(data))
    return list(texts)


def _files(paths: list[Path]) -> str:
    return "".join(f"# {path}\n{text}\n" for path in paths if (text := read_text(path, _MOST_BYTES)))


def _output(command: list[str], timeout: float) -> str:
    program = shutil.which(command[0], path=os.pathsep.join([*os.get_exec_path(), "/sbin", "/usr/sbin"]))
    if program is None:
        return f"({command[0]} is not on PATH)"
    try:
        return _run([program, *command[1:]], timeout)
    except OSError as error:  # a full disk too
        return f"({program} cannot be run: {error.strerror})"


def _run(command: list[str], timeout: float) -> str:
    # Not a pipe, and no wait after the kill: nvidia-smi can stick in the driver for good.
    with tempfile.TemporaryFile() as sink:
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=sink, stderr=sink)
        try:
            note = f"(exit code {code})\n" if (code := child.wait(timeout)) else ""
        except subprocess.TimeoutExpired:
            child.kill()
            note = f"(stopped after {timeout:g} s)\n"
        sink.seek(0)
        return note + sink.read(_MOST_BYTES).decode(errors="replace")
