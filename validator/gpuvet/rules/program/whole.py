"""Rules for an input as a whole, rather than for any one of its files."""

import posixpath
from collections.abc import Iterator
from typing import Any

from gpuvet.model.machine import Machine, Origin
from gpuvet.model.programs import Kind, Program
from gpuvet.model.reasons import Reason
from gpuvet.model.report import Check, Finding, Severity, finding
from gpuvet.model.requirements import CudaSupport
from gpuvet.model.text import plain
from gpuvet.model.versions import newest
from gpuvet.nvidia.libraries import from_toolkit
from gpuvet.nvidia.releases import branch_for_cuda
from gpuvet.rules.cards import describe
from gpuvet.rules.cuda import Driver
from gpuvet.rules.problem import Problem
from gpuvet.rules.program.require import holds, required_cuda
from gpuvet.rules.program.roles import FileRoles, is_framework

_MOST_UNREADABLE = 10


def gate_problems(program: Program, machine: Machine) -> tuple[list[Problem], list[str]]:
    """Return the NVIDIA_REQUIRE_* that the machine fails, and a line for each that cannot be decided."""
    image = program.kind is Kind.IMAGE
    # This shell's variables say nothing of a container on another machine.
    applies = machine.origin is not Origin.NOWHERE if image else machine.origin is Origin.HERE
    answers = {name: holds(expression, machine) for name, expression in program.require.items() if applies}
    return (
        [
            _unmet(name, program.require[name], machine, image)
            for name, met in answers.items()
            if met is False
        ],
        [f"Whether the target meets {name}." for name, met in answers.items() if met is None],
    )


def _unmet(name: str, expression: str, machine: Machine, image: bool) -> Problem:
    cuda = required_cuda(expression)
    number = branch_for_cuda(cuda) if cuda else None
    target = str(Driver(machine.driver_version, machine.cuda_version))
    target += f" with {describe(machine.cards[0])}" if machine.cards else ""
    # Inside a container that has started, the runtime evidently let it through.
    effect = "refuses to start the image, except through CDI" if image else "may refuse this image"
    return Problem(
        Reason.REQUIREMENT_NOT_MET,
        f"{name} is `{plain(expression, 120)}`, which {target} does not meet. NVIDIA's runtime {effect}; "
        "NVIDIA_DISABLE_REQUIRE=true skips the test.",
        fatal=image,
        step=None if "cuda" in expression.lower() else f"Unset {name}, if the program can do without that.",
        driver=str(number) if number else None,
        machine=None if number else f"what {name} asks for",
        evidence={"variable": name},
    )


def doubts(roles: FileRoles, machine: Machine, *, cuda: bool) -> Iterator[Finding]:
    program, judged = roles.program, machine.origin is not Origin.NOWHERE
    if program.musl:
        text = f"{program.name} has musl and no glibc, so the driver's libraries cannot load in it."
        severity = None if judged else Severity.INFO
        yield finding(Check.PROGRAM, Reason.UNSUPPORTED_IMAGE, text, severity=severity, input=program.name)

    packages = {posixpath.dirname(p.path.removeprefix(program.base)) for p in program.parts if p.distribution}
    runs_its_own = any(map(roles.can_judge, roles.started))

    def matters(path: str) -> bool:
        place = path.removeprefix(program.base)
        folder, name = posixpath.split(place)
        needed = path in program.unread_starts or is_framework(place) or from_toolkit(name)
        # Any package's library may be the one with its GPU code.
        packaged = program.is_package or "-packages/" in place or folder in packages
        return judged and (needed or (packaged and ".so" in name and not runs_its_own) or not cuda)

    unreadable = sorted(program.unreadable, key=lambda item: not matters(item[0]))
    rest = len(unreadable) - _MOST_UNREADABLE
    for number, (path, why) in enumerate(unreadable[:_MOST_UNREADABLE], 1):
        more = f" Nor were {rest} more files." if number == _MOST_UNREADABLE and rest > 0 else ""
        severity = Severity.WARNING if matters(path) else Severity.INFO
        text = f"{path} was not read: {why}.{more}"
        yield finding(
            Check.PROGRAM, Reason.UNREADABLE_FILE, text, severity=severity, input=program.name, path=path
        )


def how_it_runs(roles: FileRoles, driver: Driver) -> Iterator[Finding]:
    runtimes = (each.versions[0] for part in roles.deciding for each in roles.evidence(part)[:1])
    runtime = newest(r for r in runtimes if driver.support(r) is not CudaSupport.NONE)
    if driver.compat:
        support, how = CudaSupport.FORWARD, f"runs through forward compatibility, on {driver}"
    elif runtime and driver.support(runtime) is CudaSupport.MINOR_VERSION:
        support = CudaSupport.MINOR_VERSION
        how = f"has code of CUDA {runtime}, which runs on {driver} by minor-version compatibility"
    else:
        return
    fix = "Nothing to fix, unless it calls a feature of a newer driver, or compiles PTX at run time."
    text = f"{roles.program.name} {how}."
    evidence: dict[str, Any] = {"support": support, "input": roles.program.name}
    yield finding(Check.PROGRAM, Reason.REQUIREMENT_MET, text, fix=fix, severity=Severity.INFO, **evidence)
