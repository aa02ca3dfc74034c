"""The commands that install builds of Python packages which fit a machine, where the tables know them."""

import shlex
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpuvet.model.machine import Machine
from gpuvet.model.programs import Distribution, Installer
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


class Installs(NamedTuple):
    builds: str | None = None  # a sentence with the commands that get other builds
    without_command: tuple[str, ...] = ()  # the packages for which there is none
    libraries: tuple[tuple[str, str], ...] = ()  # a missing library, and the requirement that brings it


def fitting_major(machine: Machine) -> int | None:
    """The newest major version of CUDA that the driver runs and that builds for every GPU."""
    driver = Driver.of(machine, own_libraries=True)
    runs = [major for major in FAMILIES if driver.support(str(major)) is not CudaSupport.NONE]
    major = max((major for major in runs if major <= (last_cuda(machine.cards) or major)), default=None)
    return major if major and (major,) >= order(first_cuda(machine.cards))[:1] else None


def torch_command(names: Iterable[str], machine: Machine) -> str | None:
    major, archs = fitting_major(machine) or 0, list(filter(None, map(arch_of, machine.cards)))
    fits = (i for i in TORCH_INDEXES if order(i.cuda)[0] <= major and all(arch in i.archs for arch in archs))
    index = next(fits, None)
    return index and _pip("install --force-reinstall", [*names, "--index-url", TORCH_INDEX_URL + index.name])


def _pip(action: str, words: Iterable[str]) -> str:
    return f"pip {action} {shlex.join(dict.fromkeys(words))}"


def installs_for(problems: Sequence[Problem], roles: FileRoles, machine: Machine) -> Installs:
    to_replace: dict[Distribution, Problem] = {}
    for problem in problems:
        if problem.distribution and problem.reason.has(Trait.CUDA_BUILD):
            to_replace.setdefault(problem.distribution, problem)
    commands, left = _commands(to_replace, roles, machine)
    # Those builds would be for the same CPU and glibc.
    if not to_replace or any(p.reason in (Reason.WRONG_ARCHITECTURE, Reason.GLIBC_TOO_OLD) for p in problems):
        commands, left = [], list(dict.fromkeys(p.distribution for p in problems if p.distribution))
    fixed = some([package.name for package in to_replace if package not in left])
    sentence = f"Install a build of {fixed} that fits: `{' && '.join(commands)}`." if commands else None
    return Installs(sentence, tuple(package.name for package in left), tuple(_wheels(problems, roles)))


def _commands(
    to_replace: dict[Distribution, Problem], roles: FileRoles, machine: Machine
) -> tuple[list[str], list[Distribution]]:
    """Return the commands, and the packages that they leave as they are."""
    major = fitting_major(machine)
    from_pip = [package for package in to_replace if package.installer is Installer.PIP]
    torch = [package.name for package in from_pip if package.name in FROM_TORCH_INDEX]
    # PyTorch's companions are each built for one build of it, so they change together.
    installed = [c.distribution.name for c in roles.components if c.distribution] if torch else []
    for_torch = torch and torch_command(["torch", *(n for n in installed if n in FROM_TORCH_INDEX)], machine)
    builds = {
        package: build
        for package in from_pip
        if major and _cuda_of(package, roles) != major and (build := build_for(package.name, major))
    }
    # Two builds of one package would share its files.
    renamed = [
        p.name for p, build in builds.items() if p.name != name_in(build) and not roles.program.is_package
    ]
    from_conda = [package for package in to_replace if package.installer is Installer.CONDA and major]
    from_conda = [package for package in from_conda if _cuda_of(package, roles) != major]
    commands = (
        renamed and _pip("uninstall -y", renamed),
        builds and _pip("install", builds.values()),
        for_torch,
        from_conda
        and f"conda install {shlex.join([*(p.name for p in from_conda), f'cuda-version={major}.*'])}",
    )
    done = {*builds, *from_conda, *(package for package in from_pip if for_torch and package.name in torch)}
    return [each for each in commands if isinstance(each, str)], [p for p in to_replace if p not in done]


def _cuda_of(package: Distribution, roles: FileRoles) -> int | None:
    files = (part for part in roles.deciding if part.distribution == package)
    versions = (each.versions[0] for part in files for each in roles.evidence(part)[:1])
    return max((order(version)[0] for version in versions), default=None)


def _wheels(problems: Iterable[Problem], roles: FileRoles) -> Iterable[tuple[str, str]]:
    for problem in problems:
        package = problem.distribution
        libraries = problem.evidence.get("libraries", ())
        if (
            libraries
            and package
            and package.installer is Installer.PIP
            and (cuda := _cuda_of(package, roles))
        ):
            yield from ((name, wheel) for name in libraries if (wheel := wheel_with(name, cuda)))
