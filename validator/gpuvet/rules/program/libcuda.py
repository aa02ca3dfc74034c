"""Which libcuda a program gets on the target: a stub, a compat library of its own, or the driver's."""

from dataclasses import dataclass, field

from gpuvet.model.facts import Candidate
from gpuvet.model.machine import Card, Machine, Origin
from gpuvet.model.programs import OwnLibcuda, Program
from gpuvet.model.reasons import Reason
from gpuvet.model.versions import at_least, branch, order
from gpuvet.nvidia.gpus import BRANDS_WITHOUT_FORWARD_COMPAT
from gpuvet.nvidia.libraries import LIBCUDA
from gpuvet.nvidia.releases import FAMILIES, branch_cuda
from gpuvet.rules.program.driver import Driver
from gpuvet.rules.program.gpus import describe
from gpuvet.rules.program.problem import Problem


@dataclass
class Outcome:
    driver: Driver
    problems: list[Problem] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)


def libcuda_outcome(program: Program, machine: Machine) -> Outcome:
    outcome = Outcome(Driver(machine.driver_version, machine.cuda_version))
    if machine.compat_cuda and not program.self_contained:
        outcome.driver = Driver(None, machine.compat_cuda, compat=True)
    for own in program.libcuda:
        if own.inside or machine.origin is not Origin.REPORT:
            if own.stub:
                outcome.problems.append(_stub(own))
            else:
                _compat(own, machine, outcome)
    return outcome


def _evidence(file: Candidate) -> dict[str, object]:
    return {"libcuda": file.real_path, "libcudaVersion": file.version, "foundThrough": file.found_through}


def _removal(own: OwnLibcuda) -> str:
    folder, through = own.file.path.rpartition("/")[0], own.file.found_through or ""
    if own.on_path and any(word in folder.rpartition("/")[2] for word in ("compat", "stubs")):
        return f"Take {folder} out of {through}{' and run `ldconfig`' if through.startswith('/etc') else ''}."
    return f"Remove {own.file.path if own.on_path else folder}."


def _stub(own: OwnLibcuda) -> Problem:
    fatal = own.name == LIBCUDA
    effect = "Every CUDA call fails" if fatal else "CUDA fails in programs that open that name"
    return Problem(
        Reason.STUB_LIBCUDA,
        f"{own.name} resolves to {own.file.real_path}, the toolkit's link-time stub and not the driver. "
        f"{effect}.",
        fatal=fatal,
        step=f"{_removal(own)} The stub is for linking only.",
        evidence={"cudaError": 34} | _evidence(own.file),
    )


def _takes_compat(card: Card, file: Candidate) -> bool | None:
    known = [brand for brand in card.brands if brand]  # NVML's 0 is "unknown"
    answers = {b in file.note.brands if file.note else b not in BRANDS_WITHOUT_FORWARD_COMPAT for b in known}
    return answers.pop() if len(answers) == 1 else None


def _lists_branch(file: Candidate, cuda: str | None, number: int) -> bool:
    if file.note:
        return number in file.note.branches
    family = FAMILIES.get((order(cuda) or (0,))[0])
    return not (family and family.too_old_for_compat(number))


def _compat(own: OwnLibcuda, machine: Machine, outcome: Outcome) -> None:
    file, host = own.file, machine.driver_version
    cuda = file.note.cuda_version if file.note else branch_cuda(file.version or "")
    bridged = Driver(file.version, cuda if order(cuda) else None, compat=True)
    if machine.origin is Origin.HERE and machine.working_libcuda == file.real_path:
        outcome.driver = outcome.driver if host == file.version else bridged
        return
    if not (host and file.version):
        what = "the driver's version" if file.version else "that file's version"
        outcome.unknown.append(f"Whether {file.real_path} fits the driver, without {what}.")
        return
    number, newer = branch(host) or 0, not at_least(host, file.version)
    lead = f"{LIBCUDA} {'resolves to' if own.on_path else 'would be'} {file.real_path}, a compat library"

    def problem(reason: Reason, code: int, why: str, *, fatal: bool = True) -> None:
        upgrade = file.version if newer and not own.on_path else None
        exact = f"exactly driver {file.version}" if newer and own.on_path else None
        evidence = {"cudaError": code} | _evidence(file)
        text = f"{lead}, over driver {host}. {why}"
        outcome.problems.append(Problem(reason, text, None, fatal, _removal(own), upgrade, exact, evidence))

    if not newer:
        if own.on_path and order(host) > order(file.version):
            problem(Reason.COMPAT_LIBCUDA_MISMATCH, 803, "That library is older than the driver.")
        elif own.on_path and host != file.version:
            outcome.unknown.append(
                f"Whether {file.real_path} fits: it does only up to driver {file.version}."
            )
        return
    listed = _lists_branch(file, cuda, number)
    if not own.on_path and (branch(file.version) == number or not listed):
        # The container toolkit's releases differ on these, and the newest leaves a misfit alone.
        if not listed:
            why = f"It does not support branch {number}, which matters before container toolkit 1.20."
            problem(Reason.COMPAT_LIBCUDA_MISMATCH, 803, why, fatal=False)
        return
    answers = [(card, _takes_compat(card, file)) for card in machine.cards or (Card(),)]
    if refusing := [card for card, takes in answers if takes is False]:
        why = f"There is no forward compatibility on {describe(refusing[0])}."
        problem(Reason.FORWARD_COMPAT_UNSUPPORTED, 804, why)
    elif not listed:
        problem(Reason.COMPAT_LIBCUDA_MISMATCH, 803, f"That library does not support branch {number}.")
    else:
        outcome.driver = bridged
        if any(takes is None for _, takes in answers):
            outcome.unknown.append("The GPU's brand, which decides whether the compat library works.")
            why = "That works on data-center GPUs, and fails on GeForce and Titan."
            problem(Reason.FORWARD_COMPAT_UNSUPPORTED, 804, why, fatal=False)
