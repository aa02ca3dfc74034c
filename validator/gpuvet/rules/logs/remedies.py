"""The fix for a cause found in a log, made exact where the text gives versions and paths."""

from pathlib import PurePosixPath

from gpuvet.model.facts import Candidate, Kernel
from gpuvet.model.reasons import Reason as R
from gpuvet.model.symptoms import LogFacts
from gpuvet.model.versions import branch
from gpuvet.nvidia.releases import BRANCHES, FAMILIES, branch_for_cuda
from gpuvet.rules.fabric import fabric_manager_fix
from gpuvet.rules.libcuda import off_the_path
from gpuvet.rules.logs.narrowing import compat_library, folder_named, is_newer, off_path_folder

# The catalogue words these for a check of a node.
_IN_A_LOG = {
    R.GPU_BUSY: (
        R.GPU_BUSY.entry.meaning,
        "Wait for the other work or stop it, or share the GPU with `nvidia-smi -c DEFAULT`.",
    ),
    R.COMMAND_FAILED: (
        "The program itself may be at fault, as when it forks after starting CUDA.",
        "Start workers with spawn and not fork, or start CUDA only after forking.",
    ),
}


def meaning(reason: R) -> str:
    return _IN_A_LOG[reason][0] if reason in _IN_A_LOG else reason.entry.meaning


def remedy(reason: R, known: LogFacts) -> str:
    usual = _IN_A_LOG[reason][1] if reason in _IN_A_LOG else reason.entry.fix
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


def _take_off(word: str, known: LogFacts) -> str | None:
    folder = next((path for path in known.library_path or () if word in PurePosixPath(path).parts), None)
    if folder:
        file = f"{folder}/libcuda.so.1"
        return off_the_path(Candidate(file, file, "LD_LIBRARY_PATH"))
    path = folder_named(word, known)
    return path and f"Take {PurePosixPath(path).parent} out of LD_LIBRARY_PATH and /etc/ld.so.conf.d"


def _driver_without_compat(known: LogFacts) -> str | None:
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
