"""NVIDIA's real libraries and tools, fetched on demand: their licence forbids committing them."""

import os
import platform
import subprocess
import sys
from pathlib import Path

from gpuvet_lab.cache import REPO, cached
from gpuvet_lab.conda import conda_prefix

COMPAT_VERSION = "575.57.08"
NVCC_VERSIONS = {"12.4": "12.4.131", "12.9": "12.9.86", "13.0": "13.0.88"}
TORCH = "torch==2.16.0"

# conda-forge's word for this machine, and NVIDIA's.
_SUBDIR, _TARGET = (
    ("linux-aarch64", "sbsa-linux") if platform.machine() == "aarch64" else ("linux-64", "x86_64-linux")
)


def _toolkit(name: str, spec: str) -> Path:
    return conda_prefix(name, [spec]) / "targets" / _TARGET


def _nvml_dev() -> Path:
    return _toolkit("nvidia-nvml", "cuda-nvml-dev==13.2.51")


def stub_libcuda() -> Path:
    """The toolkit's link-time `libcuda.so`."""
    return _toolkit("nvidia-stub", f"cuda-driver-dev_{_SUBDIR}==12.9.79") / "lib/stubs/libcuda.so"


def stub_nvml() -> Path:
    """The toolkit's link-time `libnvidia-ml.so`."""
    return _nvml_dev() / "lib/stubs/libnvidia-ml.so"


def include_dirs() -> list[Path]:
    """The folders of `cuda.h` and `nvml.h`."""
    cudart = _toolkit("nvidia-cudart", f"cuda-cudart-dev_{_SUBDIR}==12.9.79")
    return [cudart / "include", _nvml_dev() / "include"]


def compat_dir(version: str = COMPAT_VERSION) -> Path:
    """The folder of a real forward-compatibility libcuda, with its `libcuda.so.1` link."""
    prefix = conda_prefix("nvidia-compat", [f"cuda-compat-impl=={version}"])
    return next(prefix.rglob(f"libcuda.so.{version}")).parent


def ptxas() -> Path:
    """NVIDIA's PTX assembler."""
    return conda_prefix("nvidia-ptxas", ["cuda-nvcc-tools==12.9.86"]) / "bin/ptxas"


def nvcc(version: str) -> Path:
    """NVIDIA's compiler, with its runtime beside it. It needs a g++ on PATH."""
    return conda_prefix("nvidia-nvcc", [f"cuda-nvcc-impl=={NVCC_VERSIONS[version]}"]) / "bin/nvcc"


def cudart(version: str) -> Path:
    """The shared CUDA runtime that comes with `nvcc(version)`."""
    return (
        nvcc(version).parents[1] / "targets" / _TARGET / "lib" / f"libcudart.so.{version.partition('.')[0]}"
    )


def cuobjdump() -> Path:
    """NVIDIA's lister of fatbins."""
    return conda_prefix("nvidia-cuobjdump", ["cuda-cuobjdump 13.2.*"]) / "bin/cuobjdump"


def wheel(requirement: str, machine: str = "x86_64") -> Path:
    """A published wheel's file, as `NAME==VERSION`."""

    def download(folder: Path) -> None:
        tags = [f"--platform=manylinux{glibc}_{machine}" for glibc in ("1", "2014", "_2_27", "_2_28")]
        pip = [sys.executable, "-m", "uv", "tool", "run", "--quiet", "--python", sys.executable, "pip"]
        options = ["--quiet", "--no-deps", "--only-binary=:all:", "--python-version=3.11", *tags]
        subprocess.run([*pip, "download", *options, "--dest", folder, requirement], check=True)

    folder = cached("nvidia-wheel", f"{requirement} {machine}", f"Downloading {requirement}", download)
    return next(folder.glob("*.whl"))


def torch_site() -> Path:
    """A folder that holds an installed CUDA build of torch and all that it needs: over 5 GB."""
    return cached("nvidia-torch", TORCH, f"Installing {TORCH}", lambda folder: _install(folder, TORCH))


def _install(folder: Path, *what: str | Path) -> None:
    uv = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", sys.executable]
    subprocess.run([*uv, "--target", folder, *what], check=True)


def cupy_site() -> Path:
    """A folder for PYTHONPATH that holds real cupy, at the versions that the image installs."""
    requirements = REPO / "requirements/cuda12.txt"

    def install(folder: Path) -> None:
        _install(folder, "--requirement", requirements)

    inputs = requirements.read_text() + sys.implementation.cache_tag
    return cached("nvidia-cupy", inputs, "Installing cupy", install)


# The real /dev stays open as descriptor 9, so its harmless nodes can be bound back once it is covered.
_PRIVATE_DEV = """
exec 9</dev
mount -t tmpfs -o mode=755 tmpfs /dev
for node in null zero full random urandom; do
    : >/dev/$node
    mount --no-canonicalize --bind /proc/self/fd/9/$node /dev/$node
done
exec 9<&-
mkdir -m 1777 /dev/shm
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
exec "$@"
"""


def private_dev(command: list[str]) -> list[str]:
    """Give a command a /dev of its own: as root, real `cuInit` creates /dev/nvidiactl even with no driver."""
    if os.geteuid() != 0:
        return command
    return ["unshare", "--mount", "--propagation", "private", "sh", "-ec", _PRIVATE_DEV, "sh", *command]
