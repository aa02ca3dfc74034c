"""The commands that install builds of Python packages which fit a machine, where the tables know them."""

import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gpuvet.model.machine import Machine
from gpuvet.model.programs import Distribution, ElfFile, Installer
from gpuvet.model.reasons import Reason, Trait
from gpuvet.model.requirements import CudaSupport
from gpuvet.model.text import some
from gpuvet.model.versions import order
from gpuvet.nvidia.packages import (
    FROM_TORCH_INDEX,
    TORCH_INDEX_URL,
    TORCH_INDEXES,
    build_for,
    name_in,
    wheel_with,
)
from gpuvet.nvidia.releases import FAMILIES
from gpuvet.rules.cards import arch_of, first_cuda, last_cuda
from gpuvet.rules.cuda import Driver
from gpuvet.rules.problem import Problem
from gpuvet.rules.program.roles import FileRoles

Command = tuple[str, Sequence[Distribution]]  # with the packages that it replaces


class Installs(NamedTuple):
    builds: str | None = None  # a sentence with the commands that get other builds
    without_command: tuple[str, ...] = ()  # the packages for which there is none
    libraries: tuple[tuple[str, str], ...] = ()  # a missing library, and the requirement that brings it


def _fitting_majors(machine: Machine) -> list[int]:
    """The major versions of CUDA that the driver runs and that build for every GPU, newest first."""
    driver = Driver.of(machine, own_libraries=True)
    first, last = (order(first_cuda(machine.cards)) or (0,))[0], last_cuda(machine.cards) or max(FAMILIES)
    runs = (major for major in FAMILIES if driver.support(str(major)) is not CudaSupport.NONE)
    return sorted((major for major in runs if first <= major <= last), reverse=True)


def _archs(machine: Machine) -> list[int]:
    return list(filter(None, map(arch_of, machine.cards)))


def torch_command(names: Iterable[str], machine: Machine) -> str | None:
    for index in TORCH_INDEXES:
        if order(index.cuda)[0] in _fitting_majors(machine) and set(_archs(machine)) <= set(index.archs):
            return _typed(
                "pip install --force-reinstall", [*names, "--index-url", TORCH_INDEX_URL + index.name]
            )
    return None


def _typed(command: str, words: Iterable[str]) -> str:
    return f"{command} {shlex.join(dict.fromkeys(words))}"


def installs_for(problems: Sequence[Problem], roles: FileRoles, machine: Machine) -> Installs:
    cuda_builds = [problem for problem in problems if problem.reason.has(Trait.CUDA_BUILD)]
    # Those builds would be for the same CPU and glibc.
    ported = any(problem.reason in (Reason.WRONG_ARCHITECTURE, Reason.GLIBC_TOO_OLD) for problem in problems)
    unfit = _packages(each for each in cuda_builds if each.fatal and not (each.step or ported))
    # A name from the input becomes a word of a command, and must not read as an option.
    named = [package for package in unfit if re.fullmatch(r"[A-Za-z0-9][\w.-]*", package.name)]
    commands = [
        *_from_pypi([each for each in named if each.installer is Installer.PIP], roles, machine),
        *_from_torch_index([each for each in named if each.installer is Installer.PIP], roles, machine),
        *_from_conda([each for each in named if each.installer is Installer.CONDA], roles, machine),
    ]
    replaced = [package.name for _, packages in commands for package in packages]
    typed = " && ".join(command for command, _ in commands)
    at_fault = _packages(problems if ported else cuda_builds)
    return Installs(
        f"Install another build of {some(replaced)}: `{typed}`." if commands else None,
        tuple(package.name for package in at_fault if package.name not in replaced),
        tuple(_wheels(problems, roles)),
    )


def _packages(problems: Iterable[Problem]) -> list[Distribution]:
    return list(dict.fromkeys(problem.distribution for problem in problems if problem.distribution))


def _other_majors(package: Distribution, roles: FileRoles, machine: Machine) -> list[int]:
    own = _major((part for part in roles.deciding if part.distribution == package), roles)
    majors = _fitting_majors(machine)
    # Where its own CUDA would do, the build lacks code for a new GPU, and an older build would too.
    return [major for major in majors if own not in majors or major > own]


def _from_pypi(unfit: Sequence[Distribution], roles: FileRoles, machine: Machine) -> Iterator[Command]:
    builds = {}
    for package in unfit:
        offers = (build_for(package.name, m, _archs(machine)) for m in _other_majors(package, roles, machine))
        if build := next(filter(None, offers), None):
            builds[package] = build
    # Two builds of one package would share its files.
    renamed = [package.name for package, build in builds.items() if package.name != name_in(build)]
    if renamed and not roles.program.is_package:
        yield _typed("pip uninstall -y", renamed), []
    if builds:
        yield _typed("pip install", builds.values()), list(builds)


def _from_torch_index(unfit: Sequence[Distribution], roles: FileRoles, machine: Machine) -> Iterator[Command]:
    """PyTorch's companions are each built for one build of it, so they change together."""
    installed = (each.distribution.name for each in roles.components if each.distribution)
    command = torch_command(["torch", *(name for name in installed if name in FROM_TORCH_INDEX)], machine)
    if command and (packages := [package for package in unfit if package.name in FROM_TORCH_INDEX]):
        yield command, packages


def _from_conda(unfit: Sequence[Distribution], roles: FileRoles, machine: Machine) -> Iterator[Command]:
    for major in _fitting_majors(machine)[:1]:
        if packages := [package for package in unfit if major in _other_majors(package, roles, machine)]:
            yield (
                _typed("conda install", [*(each.name for each in packages), f"cuda-version={major}.*"]),
                packages,
            )


def _major(parts: Iterable[ElfFile], roles: FileRoles) -> int | None:
    versions = (each.versions[0] for part in parts for each in roles.evidence(part)[:1])
    return max((order(version)[0] for version in versions), default=None)


def _wheels(problems: Iterable[Problem], roles: FileRoles) -> Iterator[tuple[str, str]]:
    for problem in problems:
        libraries, package = problem.evidence.get("libraries", ()), problem.distribution
        if libraries and package and package.installer is Installer.PIP:
            cuda = _major((part for part in roles.deciding if roles.name_of(part) == problem.path), roles)
            yield from ((name, wheel) for name in libraries if (wheel := wheel_with(name, cuda or 0)))
