"""Builds the small programs whose fate `inspect` is asked to predict.

They are chosen so that a pass, NoKernelImage and PtxTooNew all arise on any GPU and driver.
"""

import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from gpuvet_lab import nvidia
from gpuvet_lab.cache import cached
from gpuvet_lab.hardware.suite.predictions import RUNTIME_PREFIX
from gpuvet_lab.sim.build import zig_cc

_SOURCES = Path(__file__).with_name("sources")
_NVCC = "12.9"  # the last that builds for GPUs before Turing
_OLDEST = 50
_MAJORS = (50, 60, 70, 80, 90, 100, 120)
_FUTURE_PTX = "9.9"

# Each program's cubins, and its PTX as pairs of target and ISA version. nvcc's own version is 8.8. For the
# others only the number is changed, since no compiler writes PTX that is too new for the newest driver.
_FATBINS: dict[str, tuple[tuple[int | str, ...], tuple[tuple[int | str, str], ...]]] = {
    "ptx-6.3": ((), ((_OLDEST, "6.3"),)),
    "ptx-8.8": ((), ((_OLDEST, "8.8"),)),
    "ptx-9.0": ((), ((_OLDEST, "9.0"),)),
    "ptx-9.1": ((), ((_OLDEST, "9.1"),)),
    "ptx-future": ((), ((_OLDEST, _FUTURE_PTX),)),
    # NVIDIA does not say whether a driver falls back to older PTX. `inspect` assumes that it does.
    "ptx-old-and-future": ((), ((_OLDEST, "6.3"), (52, _FUTURE_PTX))),
    "cubins-and-future-ptx": (_MAJORS, ((_OLDEST, _FUTURE_PTX),)),
    "cubin-sm50": ((50,), ()),
    "ptx-sm90a": ((), (("90a", "8.0"),)),
    "ptx-sm120a": ((), (("120a", "8.7"),)),
}
_RUNTIME_CODE = {
    "cubins": ",".join(f"sm_{arch}" for arch in _MAJORS),
    "cubin-sm50": "sm_50",
    "ptx-8.8": f"compute_{_OLDEST}",
}


def programs() -> Path:
    """Return the folder of the programs. They need glibc 2.17 and a driver, and nothing else."""
    inputs = "".join(path.read_text() for path in (Path(__file__), *sorted(_SOURCES.iterdir())))
    what = "Compiling the hardware suite's programs"
    return cached("hardware-programs", inputs + nvidia.NVCC_VERSIONS[_NVCC], what, _build)


def _build(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        _build_on_driver_api(folder, scratch)
        _build_on_runtime(folder, scratch)


def _tool(name: str, *args: str | Path) -> None:
    subprocess.run([nvidia.nvcc(_NVCC).with_name(name), *args], check=True)


def _nvcc(*args: str | Path) -> None:
    _tool("nvcc", "-Wno-deprecated-gpu-targets", *args)


def _build_on_driver_api(folder: Path, scratch: Path) -> None:
    ptx = scratch / "kernel.ptx"
    _nvcc("-ptx", f"-arch=compute_{_OLDEST}", _SOURCES / "kernel.cu", "-o", ptx)
    for arch in _MAJORS:
        _tool("ptxas", f"-arch=sm_{arch}", ptx, "-o", scratch / f"{arch}.cubin")
    stub = shutil.copy(nvidia.stub_libcuda(), scratch)
    for name, (cubins, texts) in _FATBINS.items():
        images = [f"--image3=kind=elf,sm={arch},file={scratch}/{arch}.cubin" for arch in cubins]
        for target, version in texts:
            file = scratch / f"{name}-{target}.ptx"
            header = f".version {version}\n.target sm_{target}"
            file.write_text(re.sub(r"\.version \S+\s+\.target \S+", header, ptx.read_text()))
            images.append(f"--image3=kind=ptx,sm={target},file={file}")
        fatbin = scratch / f"{name}.fatbin"
        # The simulated driver cannot decompress.
        _tool("fatbinary", f"--create={fatbin}", "-64", "--compress=false", *images)
        options = ("-std=gnu23", "-s", f'-DFATBIN="{fatbin}"', f"-I{nvidia.include_dirs()[0]}")
        zig_cc(*options, _SOURCES / "driver_api.c", f"-L{Path(stub).parent}", "-lcuda", "-o", folder / name)


def _build_on_runtime(folder: Path, scratch: Path) -> None:
    """nvcc compiles and zig links, since the builder's own linker would ask for the builder's glibc."""
    runtime = nvidia.cudart(_NVCC).with_name("libcudart_static.a")
    host_options = "-Xcompiler=-fPIC,-fno-exceptions,-fno-threadsafe-statics"
    for name, code in _RUNTIME_CODE.items():
        compiled = scratch / f"{name}.o"
        target = f"-gencode=arch=compute_{_OLDEST},code=[{code}]"
        _nvcc("-c", target, host_options, _SOURCES / "runtime_api.cu", "-o", compiled)
        zig_cc("-s", compiled, runtime, "-ldl", "-lpthread", "-lrt", "-o", folder / f"{RUNTIME_PREFIX}{name}")
