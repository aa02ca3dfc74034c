"""Which libcuda a program gets on the target: a stub, a compat library of its own, or the driver's."""

from dataclasses import dataclass, field, replace

from gpuvet.model.facts import Candidate
from gpuvet.model.machine import Card, Machine, Origin
from gpuvet.model.programs import OwnLibcuda, Program
from gpuvet.model.versions import at_least, branch, order
from gpuvet.nvidia.releases import FAMILIES, branch_cuda
from gpuvet.rules.cards import describe
from gpuvet.rules.cuda import Driver
from gpuvet.rules.problem import Problem
from gpuvet.rules.shadowing import compat_problem, is_older_than, stub_problem, takes_compat


@dataclass
class Outcome:
    driver: Driver
    problems: list[Problem] = field(default_factory=list)
    unknown: list[str] = field(default_factory=list)


def libcuda_outcome(program: Program, machine: Machine) -> Outcome:
    outcome = Outcome(Driver.of(machine, own_libraries=program.self_contained))
    for own in program.libcuda:
        if own.inside or machine.origin is not Origin.REPORT:
            if own.stub:
                outcome.problems.append(_about(own, stub_problem(own.name, own.file)))
            else:
                _compat(own, machine, outcome)
    return outcome


def _about(own: OwnLibcuda, problem: Problem) -> Problem:
    return replace(problem, evidence=problem.evidence | {"libcuda": own.file.real_path})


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

    def problem(code: int, why: str, *, fatal: bool = True) -> None:
        found = compat_problem(code, file, host, why, on_path=own.on_path)
        outcome.problems.append(_about(own, replace(found, fatal=fatal)))

    if not newer:
        if own.on_path and is_older_than(file, host):
            problem(803, "That library is older than the driver.")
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
            problem(803, why, fatal=False)
        return
    answers = [(card, takes_compat(card, file.note)) for card in machine.cards or (Card(),)]
    if refusing := [card for card, takes in answers if takes is False]:
        why = f"There is no forward compatibility on {describe(refusing[0])}."
        problem(804, why)
    elif not listed:
        problem(803, f"That library does not support branch {number}.")
    else:
        outcome.driver = bridged
        if any(takes is None for _, takes in answers):
            outcome.unknown.append("The GPU's brand, which decides whether the compat library works.")
            why = "That works on data-center GPUs, and fails on GeForce and Titan."
            problem(804, why, fatal=False)
