"""What a driver lacks although it runs every runtime of its major version of CUDA."""

import posixpath
import re
from collections.abc import Iterable, Iterator

from gpuvet.model.programs import ElfFile, Installer
from gpuvet.model.reasons import Reason
from gpuvet.model.requirements import CudaSupport
from gpuvet.model.versions import order
from gpuvet.nvidia.libraries import stem
from gpuvet.nvidia.packages import wheel_with
from gpuvet.nvidia.releases import FIRST_WITH_ZSTD, branch_for_cuda
from gpuvet.rules.cuda import Driver
from gpuvet.rules.problem import Problem


def zstd_problems(name: str, part: ElfFile, driver: Driver) -> Iterator[Problem]:
    if part.binary.zstd and driver.support(FIRST_WITH_ZSTD) is CudaSupport.MINOR_VERSION:
        number = branch_for_cuda(FIRST_WITH_ZSTD)
        text = f"{name} has its kernels packed with zstd (nvcc's --compress-mode), which takes driver "
        text += f"{number} or newer, and not {driver}."
        yield Problem(
            Reason.DRIVER_TOO_OLD, text, name, driver=str(number), evidence={"lowestDriver": str(number)}
        )


def nvrtc_problems(
    name: str, part: ElfFile, installed: Iterable[ElfFile], driver: Driver
) -> Iterator[Problem]:
    """NVRTC writes the PTX of its own version, and that is all the GPU code that such a file has."""
    if not part.binary.makes_ptx or part.binary.kernels:
        return
    library = next(needed for needed in part.binary.needed if stem(needed) == "nvrtc")
    versions = [
        version for each in installed if each.binary.soname == library and (version := _version(each))
    ]
    oldest = min(versions, key=order, default=None)
    if oldest and driver.support(oldest) is CudaSupport.MINOR_VERSION:
        text = f"{name} compiles its kernels to PTX with NVRTC {oldest}, and {driver} cannot load that PTX."
        wheel = wheel_with(library, order(oldest)[0])
        from_pip = wheel and part.distribution and part.distribution.installer is Installer.PIP
        how = f": `pip install '{wheel}=={driver.cuda}.*'`" if from_pip else ""
        number = branch_for_cuda(oldest)
        step = f"Install NVRTC {driver.cuda}{how}."
        needs = str(number) if number else None
        yield Problem(Reason.PTX_TOO_NEW, text, name, step=step, driver=needs, evidence={"cudaError": 222})


def _version(nvrtc: ElfFile) -> str | None:
    """NVIDIA's wheels leave the minor version out of the file's name."""
    package = nvrtc.distribution.version if nvrtc.distribution and "nvrtc" in nvrtc.distribution.name else ""
    found = re.search(r"\.so\.(\d+\.\d+)\.\d", posixpath.basename(nvrtc.path)) or re.match(
        r"(\d+\.\d+)", package
    )
    return found[1] if found else None
