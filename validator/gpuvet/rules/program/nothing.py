"""Inputs that give no ground for a pass: what was looked at, and what to give instead."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator

from gpuvet.model.machine import Machine
from gpuvet.model.programs import FILE_KINDS, ElfFile, Kind, Program
from gpuvet.model.reasons import Reason
from gpuvet.model.text import some
from gpuvet.nvidia.packages import cuda_in_name
from gpuvet.rules.problem import Problem
from gpuvet.rules.program.evidence import uses_cuda
from gpuvet.rules.program.installs import torch_command
from gpuvet.rules.program.roles import FileRoles

_INSTALLED = "Install it with its CUDA libraries, and inspect that environment's `python`."
# By the commonest of these kinds of file.
_INSTEAD = {
    "archive": "Name each wheel, package or image in it, or unpack them.",
    "Python source": "Inspect the `python` that runs it, as in `gpuvet inspect .venv/bin/python`.",
    "CUDA source": "Build it, and inspect the program.",
    "unlinked code": "Link it, and inspect the program.",
    "separate GPU code": "Inspect the program that loads it.",
}
_SYSTEMS = (
    ("Windows", "Windows library", re.compile(r"-win(?:32|_amd64|_arm64)\.whl$")),
    ("macOS", "macOS library", re.compile(r"-macosx_\w+(?:\.\w+)*\.whl$")),
)


def nothing_to_judge(roles: FileRoles, machine: Machine) -> Iterator[Problem]:
    without_cuda = list(_torch_without_cuda(roles, machine))
    yield from without_cuda
    if not (without_cuda or any(map(roles.can_judge, roles.deciding))):
        text, step = _foreign(roles.program) or _no_cuda(roles)
        yield Problem(Reason.NOTHING_TO_JUDGE, text, fatal=False, step=step)
    elif links := [path for path in roles.program.not_followed if "-packages/" in path]:
        text = f"Packages in {roles.program.name} are links that lead out of it: {some(links, 3)}."
        step = "Inspect the environment's `python`, for which such links are followed."
        yield Problem(Reason.NOTHING_TO_JUDGE, text, fatal=False, step=step)


def _torch_without_cuda(roles: FileRoles, machine: Machine) -> Iterator[Problem]:
    """Such a PyTorch runs everywhere, and never on an NVIDIA GPU."""
    program = roles.program
    if any(map(roles.can_judge, roles.started)):
        return
    parts = [*roles.started, *program.parts]
    paths = {part.path for part in parts} | dict(program.unreadable).keys()
    for part in parts:
        folder, name = posixpath.split(part.path)
        package = part.distribution
        imported = not program.interpreters or not package or package.environment in program.interpreters
        # Another package may bundle a copy for its own use.
        own = not package or "torch" in package.name
        if name != "libtorch_cpu.so" or f"{folder}/libtorch_cuda.so" in paths or not (imported and own):
            continue
        if not uses_cuda(part.binary):
            build = "built for AMD's GPUs" if f"{folder}/libtorch_hip.so" in paths else "a CPU-only build"
            text = f"{package or roles.name_of(part)} in {program.name} is {build} of PyTorch, with no CUDA."
            command = torch_command(["torch"], machine)
            step = f"Install a CUDA build: `{command}`." if command else "Install a CUDA build of PyTorch."
            evidence = {"cpuOnly": True}
            yield Problem(
                Reason.NOTHING_TO_JUDGE, text, None, False, step, evidence=evidence, distribution=package
            )


def _kinds(program: Program) -> Counter[str]:
    kinds: Counter[str] = Counter()
    for suffix, count in program.suffixes.items():
        if suffix in FILE_KINDS:
            kinds[FILE_KINDS[suffix]] += count
    return kinds


def _foreign(program: Program) -> tuple[str, str] | None:
    for system, kind, tag in () if program.parts or program.starts else _SYSTEMS:
        if tag.search(program.name) or kind in _kinds(program):
            how = ": `pip download --platform manylinux_2_28_x86_64 --only-binary :all: NAME`"
            return (
                f"{program.name} is for {system}, and gpuvet judges only what runs on Linux.",
                f"Inspect its build for Linux{how if program.kind is Kind.WHEEL else ''}.",
            )
    return None


def _no_cuda(roles: FileRoles) -> tuple[str, str]:
    program = roles.program
    parts = {part.path: part for part in (*roles.started, *program.parts)}
    if optional := [roles.name_of(part) for part in roles.others if roles.can_judge(part)]:
        text = (
            f"The only CUDA code in {program.name} is optional, and may never be loaded: {some(optional, 3)}."
        )
        return text, "Name one of those files for a verdict on it."
    if callers := [roles.name_of(part) for part in parts.values() if _calls_cuda(part)]:
        text = f"{some(callers, 3)} can call CUDA, but nothing in {program.name} says which version, and it "
        step = _INSTALLED if program.is_package else "Try it on such a machine with `gpuvet run`."
        return text + "holds no GPU code.", step
    if program.kind is Kind.FILE:
        text = f"Neither {program.name} nor a library that it links holds GPU code, or uses a CUDA runtime."
        return text, "If it starts or loads other files, inspect those, or the folder that holds them."
    kinds = _kinds(program)
    text = f"No GPU code and no CUDA runtime is in {program.name}. {_looked_at(program, len(parts), kinds)}"
    if program.package and (cuda := cuda_in_name(program.package.name)):
        text += f" Only its name says CUDA {cuda}."
    if program.not_followed:
        return (
            f"{text} Links that lead out of it were not followed.",
            "Inspect its `python`, or where they lead.",
        )
    if program.is_package:
        return text, _INSTALLED
    if program.kind is not Kind.FOLDER or parts:
        return text, "Install the packages or programs that use the GPU, or inspect the place that has them."
    usual = max((kind for kind in _INSTEAD if kind in kinds), key=kinds.__getitem__, default=None)
    return text, _INSTEAD[usual] if usual else "Inspect a built program, a wheel, an environment or an image."


def _calls_cuda(part: ElfFile) -> bool:
    return uses_cuda(part.binary) and part.inside


def _looked_at(program: Program, elf_files: int, kinds: Counter[str]) -> str:
    counts = [f"programs and libraries: {elf_files:,}"]
    if program.kind in (Kind.FOLDER, Kind.WHEEL, Kind.ENVIRONMENT):  # a tar's other files are not kept
        counts += [f"{kind}: {count:,}" for kind, count in kinds.most_common(4)]
        counts.append(f"files in all: {sum(program.suffixes.values()):,}")
    return f"Looked at {'; '.join(counts)}."
