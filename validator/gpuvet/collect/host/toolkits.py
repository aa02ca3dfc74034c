"""What is here to build CUDA programs with. Runs in a child process, since a stale mount can hang it."""

import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

from gpuvet.collect.host.files import children, read_text, under
from gpuvet.collect.host.isolate import CallTracker
from gpuvet.model.facts import BuildTools, Toolkit
from gpuvet.model.versions import cuda_version

_NVCC_SECONDS = 5
_HEADER_FOLDERS = ("include", f"targets/{platform.machine()}-linux/include", "targets/sbsa-linux/include")


def read_build_tools(root: Path, _: CallTracker) -> BuildTools:
    home = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or None
    search = os.pathsep.join(str(under(root, folder)) for folder in os.get_exec_path())
    nvcc = shutil.which("nvcc", path=search)
    active = Path(os.path.realpath(nvcc)).parent.parent if nvcc else None
    usual = [
        path for top in ("usr/local", "opt") for path in children(root / top) if path.name.startswith("cuda")
    ]
    named = [under(root, home)] if home else []
    folders = dict.fromkeys(
        Path(os.path.realpath(path)) for path in [*([active] if active else []), *named, *usual]
    )
    in_use = {active, *(Path(os.path.realpath(path)) for path in named)}
    # Programs under another root are not ours to run.
    found = (_toolkit(folder, in_use=folder in in_use, may_run=root == Path("/")) for folder in folders)
    places = dict.fromkeys((".", os.environ.get("TMPDIR", "/tmp"), os.environ.get("HOME", "/")))
    return BuildTools(
        toolkits=tuple(toolkit for toolkit in found if toolkit.version or toolkit.has_nvcc),
        cuda_home=home,
        cuda_home_exists=os.path.isdir(named[0]) if named else None,  # noqa: PTH112
        free_disk_mib={place: free for place in places if (free := _free_mib(place)) is not None},
    )


def _toolkit(folder: Path, *, in_use: bool, may_run: bool) -> Toolkit:
    nvcc = folder / "bin/nvcc"
    has_nvcc = os.access(nvcc, os.X_OK)
    headers = any(os.access(folder / name / "cuda_runtime.h", os.R_OK) for name in _HEADER_FOLDERS)
    version = _version_in_files(folder) or (_ask(nvcc) if in_use and has_nvcc and may_run else None)
    return Toolkit(str(folder), version, has_nvcc, headers, in_use)


def _version_in_files(folder: Path) -> str | None:
    for name in _HEADER_FOLDERS:
        if level := re.search(
            r"#define\s+CUDA_VERSION\s+(\d{4,5})\b", read_text(folder / name / "cuda.h", 1 << 16)
        ):
            return cuda_version(int(level[1]))
    text = read_text(folder / "version.json") + read_text(folder / "version.txt")
    found = re.search(r'(?:"cuda"\s*:\s*\{[^}]*"version"\s*:\s*"|CUDA Version )(\d{1,2}\.\d{1,2})', text)
    return found[1] if found else None


def _ask(nvcc: Path) -> str | None:
    try:
        done = subprocess.run([nvcc, "--version"], capture_output=True, timeout=_NVCC_SECONDS, check=False)
    except (OSError, subprocess.TimeoutExpired):
        return None
    found = re.search(rb"release (\d{1,2}\.\d{1,2})", done.stdout)
    return found[1].decode() if found else None


def _free_mib(place: str) -> int | None:
    try:
        return shutil.disk_usage(place).free >> 20
    except OSError:
        return None
