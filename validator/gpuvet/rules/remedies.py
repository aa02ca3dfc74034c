"""The fix for a cause found in a log, made exact where the text gives versions and paths."""

from pathlib import PurePosixPath

from gpuvet.facts import Candidate, Kernel
from gpuvet.reasons import CATALOGUE
from gpuvet.reasons import Reason as R
from gpuvet.rules.fabric import fabric_manager_fix
from gpuvet.rules.libcuda import off_the_path
from gpuvet.rules.narrowing import compat_library, folder_named, is_newer, off_path_folder
from gpuvet.rules.program.driver import branch_for_cuda
from gpuvet.rules.symptoms import Circumstances
from gpuvet.tables import BRANCHES, FAMILIES
from gpuvet.versions import branch

# The catalogue words these for a check of a node.
_IN_A_LOG = {
    R.GPU_BUSY: (
        "Other work holds the GPU, or its compute mode keeps this process out.",
        "Wait for the other work or stop it, or share the GPU with `nvidia-smi -c DEFAULT`.",
    ),
    R.COMMAND_FAILED: (
        "The program itself may be at fault, as when it forks after starting CUDA.",
        "Start workers with spawn and not fork, or start CUDA only after forking.",
    ),
    R.DEVICES_HIDDEN: ("CUDA_VISIBLE_DEVICES hides the GPU.", CATALOGUE[R.DEVICES_HIDDEN].fix),
    R.DRIVER_TOO_OLD: ("The driver is too old for the program's CUDA.", CATALOGUE[R.DRIVER_TOO_OLD].fix),
    R.NO_KERNEL_IMAGE: (
        "The program has no code for this GPU.",
        "Install a build that covers the GPU's compute capability, or build with `-arch=native`.",
    ),
    R.PTX_TOO_NEW: ("The program's PTX is too new for its compiler.", CATALOGUE[R.PTX_TOO_NEW].fix),
    R.STUB_LIBCUDA: (
        "The toolkit's link-time stub loads in place of the driver.",
        "Take the stubs folder out of LD_LIBRARY_PATH and /etc/ld.so.conf.d, remove any copy of the stub, "
        "and run `ldconfig`. The stub is for linking only.",
    ),
    R.FORWARD_COMPAT_UNSUPPORTED: (
        "A libcuda newer than the driver loads, on a GPU with no forward compatibility.",
        CATALOGUE[R.FORWARD_COMPAT_UNSUPPORTED].fix,
    ),
    R.GPUS_NOT_ADVERTISED: ("No node advertises a GPU.", "Check the NVIDIA device plugin's pod and its log."),
    R.GPU_RESET_REQUIRED: ("The GPU needs a reset.", CATALOGUE[R.GPU_RESET_REQUIRED].fix),
    R.VGPU_UNLICENSED: ("The virtual GPU has no licence.", CATALOGUE[R.VGPU_UNLICENSED].fix),
    R.MISSING_PATH: ("A path that is needed does not exist.", CATALOGUE[R.MISSING_PATH].fix),
}


def meaning(reason: R) -> str:
    return _IN_A_LOG[reason][0] if reason in _IN_A_LOG else CATALOGUE[reason].meaning


def remedy(reason: R, known: Circumstances) -> str:
    usual = _IN_A_LOG[reason][1] if reason in _IN_A_LOG else CATALOGUE[reason].fix
    wanted, offered = known.program_cuda, known.facts.cuda_version
    if reason is R.FORWARD_COMPAT_UNSUPPORTED and (target := _driver_without_compat(known)):
        return f"{_take_off('compat', known) or 'Take the compat folder off the loader path'}, or {target}."
    if reason is R.COMPAT_LIBCUDA_MISMATCH and (step := _take_off("compat", known)):
        return f"{step}, so that the driver's own libcuda loads."
    if reason is R.STUB_LIBCUDA and (step := _take_off("stubs", known)):
        return f"{step}. The stub is for linking only."
    if reason is R.LIBCUDA_OFF_LOADER_PATH and (folder := off_path_folder(known)):
        return f"Add {folder} to LD_LIBRARY_PATH."
    if reason is R.FABRIC_NOT_READY:
        return fabric_manager_fix(known.facts, Kernel())  # a log shows only a part of the bus
    if reason in (R.DRIVER_TOO_OLD, R.PTX_TOO_NEW, R.REQUIREMENT_NOT_MET):
        older = f"use a build for CUDA {offered or 'of the version that nvidia-smi shows,'} or older"
        if wanted and is_newer(wanted, offered) and (needed := branch_for_cuda(wanted)):
            return f"Upgrade the driver to {needed} or newer for CUDA {wanted}, or {older}."
        if offered and reason is not R.REQUIREMENT_NOT_MET:
            return f"Upgrade the driver, or {older}."
    return usual


def _take_off(word: str, known: Circumstances) -> str | None:
    folder = next((path for path in known.library_path or () if word in PurePosixPath(path).parts), None)
    if folder:
        file = f"{folder}/libcuda.so.1"
        return off_the_path(Candidate(file, file, "LD_LIBRARY_PATH"))
    path = folder_named(word, known)
    return path and f"Take {PurePosixPath(path).parent} out of LD_LIBRARY_PATH and /etc/ld.so.conf.d"


def _driver_without_compat(known: Circumstances) -> str | None:
    """Say which driver makes the compat library needless."""
    facts = known.facts
    if is_newer(version := compat_library(known)[1], facts.driver_version):
        return f"upgrade the driver to {version} or newer"
    for cuda in (known.program_cuda, known.shown_cuda):
        if cuda and is_newer(cuda, facts.cuda_version) and (target := branch_for_cuda(cuda)):
            return f"upgrade the driver to {target} or newer, for CUDA {cuda}"
    if not (own := branch(facts.driver_version or "")):
        return None
    # The image's CUDA is not known, so name the last branch of each major version.
    last = {row.cuda.partition(".")[0]: number for number, row in sorted(BRANCHES.items())}
    steps = [f"{last[str(m)]} for any CUDA {m} image" for m in FAMILIES if last[str(m)] > own]
    return f"upgrade the driver to {', or to '.join(steps[:2])}" if steps else None
