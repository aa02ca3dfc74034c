"""Packs the suite into one file for `python3`, with gpuvet, its dependencies, the programs and the stub."""

import importlib.util
import shutil
import tempfile
import zipapp
from pathlib import Path

from gpuvet_lab import nvidia
from gpuvet_lab.cache import REPO
from gpuvet_lab.hardware.programs import programs

ARCHIVE = REPO / "dist/gpuvet-hardware.pyz"
# All are pure Python. gpuvet needs its other dependencies only to read images.
_MODULES = ("gpuvet", "gpuvet_lab.hardware.suite", "click", "dotenv", "pynvml", "rich", "webencodings")


def build_archive(target: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for module in _MODULES:
            _copy_module(module, folder / "lib")
        # Or else Python would prefer a gpuvet_lab that is installed on the machine.
        for package in ("gpuvet_lab", "gpuvet_lab/hardware"):
            (folder / "lib" / package / "__init__.py").touch()
        shutil.copytree(programs(), folder / "programs")
        (folder / "stubs").mkdir()
        shutil.copy(nvidia.stub_libcuda(), folder / "stubs")
        shutil.copy(Path(__file__).with_name("launcher.py"), folder / "__main__.py")
        target.parent.mkdir(parents=True, exist_ok=True)
        zipapp.create_archive(folder, target, "/usr/bin/env python3", compressed=True)


def _copy_module(name: str, lib: Path) -> None:
    spec = importlib.util.find_spec(name)
    assert spec
    source = Path(str(spec.origin))
    if spec.submodule_search_locations:
        target = lib.joinpath(*name.split("."))
        shutil.copytree(source.parent, target, ignore=shutil.ignore_patterns("__pycache__"))
    else:
        shutil.copy(source, lib)
