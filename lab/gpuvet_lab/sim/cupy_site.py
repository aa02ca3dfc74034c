"""The cupy that a simulated machine's containers have."""

import shutil
from pathlib import Path

from gpuvet_lab.sim.cupy_standin import __version__ as cupy_version


def write_cupy(behaviour: str, folder: Path) -> None:
    source = Path(__file__).parent / "cupy_standin"
    shutil.copytree(source, folder / "cupy", ignore=shutil.ignore_patterns("__pycache__"))
    (folder / "cupy/cuda/behaviour").write_text(behaviour)
    info = folder / f"cupy_cuda12x-{cupy_version}.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: cupy-cuda12x\nVersion: {cupy_version}\n")
    (info / "top_level.txt").write_text("cupy\n")
