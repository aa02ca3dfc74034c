"""The fix for a cause found in a log. With enough facts, it is the one that a machine or a file would get."""

from dataclasses import replace

from gpuvet.model.facts import Kernel
from gpuvet.model.reasons import Reason, Trait
from gpuvet.model.symptoms import LogFacts
from gpuvet.model.versions import branch
from gpuvet.nvidia.codes import Cuda
from gpuvet.nvidia.libraries import LIBCUDA
from gpuvet.nvidia.releases import BRANCHES, FAMILIES, branch_for_cuda
from gpuvet.rules.fabric import fabric_manager_fix
from gpuvet.rules.fixes import Build, combined_fix
from gpuvet.rules.logs.problems import is_newer, libcuda_in, machine_in, off_path_folder, version_problems
from gpuvet.rules.problem import Problem
from gpuvet.rules.shadowing import compat_problem, stub_problem

_COMPAT_ERRORS = {
    Reason.FORWARD_COMPAT_UNSUPPORTED: Cuda.COMPAT_NOT_SUPPORTED,
    Reason.COMPAT_LIBCUDA_MISMATCH: Cuda.SYSTEM_DRIVER_MISMATCH,
}


def meaning(reason: Reason) -> str:
    return (reason.entry.in_a_log or (reason.entry.meaning,))[0]


def remedy(reason: Reason, known: LogFacts) -> str:
    if problems := _problems(reason, known):
        image = "image" in known.seen or reason is Reason.REQUIREMENT_NOT_MET
        build = Build(published="wheel" in known.seen, image=image)
        return combined_fix(problems, machine_in(known), build)
    if reason is Reason.LIBCUDA_OFF_LOADER_PATH and (folder := off_path_folder(known)):
        return f"Add {folder} to LD_LIBRARY_PATH."
    if reason is Reason.FABRIC_NOT_READY:
        return fabric_manager_fix(known.facts, Kernel())  # a log shows only a part of the bus
    return reason.entry.in_a_log[1] if reason.entry.in_a_log else reason.entry.fix


def _problems(reason: Reason, known: LogFacts) -> list[Problem]:
    if reason is Reason.STUB_LIBCUDA and (stub := libcuda_in("stubs", known)):
        return [stub_problem(LIBCUDA, stub)]
    if reason in _COMPAT_ERRORS:
        return _compat(reason, known)
    certain = list(version_problems(known))
    if any(problem.reason is reason for problem in certain):
        return certain
    wanted, offered = known.program_cuda, known.facts.cuda_version
    needed = branch_for_cuda(wanted) if wanted and is_newer(wanted, offered) else None
    if reason is Reason.NO_KERNEL_IMAGE:
        has_gpu = any(card.compute_capability for card in machine_in(known).cards)
        return [Problem(reason, "")] if has_gpu else []
    if reason.has(Trait.CUDA_BUILD) and (needed or (offered and reason is not Reason.REQUIREMENT_NOT_MET)):
        newer = (
            Problem(reason, "", driver=str(needed))
            if needed
            else Problem(reason, "", machine="a newer driver")
        )
        return [newer]
    return []


def _compat(reason: Reason, known: LogFacts) -> list[Problem]:
    file = libcuda_in("compat", known)
    problem = Problem(reason, "", step="Take the compat folder off the loader path.")
    if file:
        problem = compat_problem(_COMPAT_ERRORS[reason], file, known.facts.driver_version, "")
    if reason is Reason.FORWARD_COMPAT_UNSUPPORTED and not problem.machine:
        problem = _with_the_driver_that_needs_none(problem, known)
    return [problem] if file or problem.driver or problem.machine else []


def _with_the_driver_that_needs_none(problem: Problem, known: LogFacts) -> Problem:
    facts = known.facts
    for cuda in (known.program_cuda, known.shown_cuda):
        if cuda and is_newer(cuda, facts.cuda_version) and (target := branch_for_cuda(cuda)):
            return replace(problem, driver=str(target))
    # The image's CUDA is not known, so name the last branch of each major version.
    own = branch(facts.driver_version or "")
    last = {row.cuda.partition(".")[0]: number for number, row in sorted(BRANCHES.items())}
    steps = [f"{last[str(m)]} for any CUDA {m} image" for m in FAMILIES if own and last[str(m)] > own]
    return replace(problem, machine=f"driver {', or '.join(steps[:2])}") if steps else problem
