"""Whether this machine runs programs built with a given CUDA version, and by what means."""

from gpuvet.model.facts import Candidate, CompatNote, Facts
from gpuvet.model.reasons import Reason
from gpuvet.model.requirements import CudaSupport
from gpuvet.model.text import some
from gpuvet.model.versions import branch, numbers, order
from gpuvet.nvidia.releases import FAMILIES
from gpuvet.rules.cuda import Driver, dropped_problems
from gpuvet.rules.machines import machine_of
from gpuvet.rules.shadowing import is_older_than, takes_compat


def note_objections(note: CompatNote, facts: Facts) -> list[str]:
    """Say what a compat library's own note has against this machine."""
    objections = []
    own = branch(facts.driver_version or "")
    if own and own not in note.branches:
        objections.append(f"it lists driver branches {', '.join(map(str, note.branches))}, and not {own}")
    if models := sorted({g.name or "this GPU" for g in facts.gpus if g.brand and g.brand not in note.brands}):
        objections.append(f"it does not list the brand of {some(models)}")
    return objections


def describe_fit(library: Candidate, facts: Facts) -> str | None:
    """Say whether a compat library can work here. Its note lists branches, and so misses a newer release."""
    if not (library.note and facts.driver_version):
        return None
    if is_older_than(library, facts.driver_version):
        return "it is older than the driver, so it cannot work here"
    objections = note_objections(library.note, facts)
    return "by its own note it " + (
        f"cannot work here: {'; '.join(objections)}" if objections else "can work here"
    )


def without_forward_compat(facts: Facts) -> list[str]:
    """Name the models whose brand has no forward compatibility."""
    return sorted({card.name or "" for card in machine_of(facts).cards if takes_compat(card) is False})


def cuda_support(wanted: str, facts: Facts) -> tuple[CudaSupport, str, Reason] | None:
    """Return how CUDA `wanted` is met, why, and the reason if that will not do; None if not known."""
    need, have, driver = numbers(wanted), numbers(facts.cuda_version or ""), facts.driver_version
    if need is None or have is None or driver is None:
        return None
    unmet, offers = Reason.REQUIREMENT_NOT_MET, f"driver {driver} supports CUDA {facts.cuda_version}"
    machine = machine_of(facts)
    if dropped := next(dropped_problems("A program", wanted, machine.cards), None):
        return CudaSupport.NONE, dropped.text.removesuffix("."), unmet
    support = Driver(driver, facts.cuda_version).support(wanted)
    if support in (CudaSupport.NATIVE, CudaSupport.MINOR_VERSION):
        return support, offers, unmet
    if machine.compat_cuda and order(machine.compat_cuda) >= need[:1]:
        why = f"{offers}, and a compat library for CUDA {machine.compat_cuda} works here"
        return CudaSupport.FORWARD, why, unmet
    if not machine.compat_cuda and (models := without_forward_compat(facts)):
        why = f"{some(models)} has no forward compatibility, so a compat library gives error 804"
        return CudaSupport.NONE, f"{offers}, and {why}", Reason.FORWARD_COMPAT_UNSUPPORTED
    for library in facts.libcuda.candidates + facts.libcuda.unused_compat if facts.libcuda else ():
        if (note := library.note) and note.cuda_version == wanted and not note_objections(note, facts):
            why = f"{offers}; {library.path} can bridge that if it is on the loader path"
            return CudaSupport.FORWARD, why, unmet
    if need[0] > max(FAMILIES):
        return None  # too new to forecast
    if (family := FAMILIES.get(need[0])) and family.too_old_for_compat(branch(driver) or 0):
        why = f"{offers}, and CUDA {need[0]}'s compat libraries need {family.forward_floor}"
        return CudaSupport.NONE, why, unmet
    why = f"{offers}, so workloads must bring a compat library that lists its branch"
    return CudaSupport.FORWARD, why, unmet
