"""Will a program run on a GPU machine? Inputs are read once, and can then be judged for many machines.

Input that cannot be read raises UnreadableInput. When time runs out, the report is Unknown, with Timeout.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from gpuvet.collect.files import inputs
from gpuvet.collect.files.budget import Budget, OutOfTime, Progress, UnreadableInput
from gpuvet.collect.host import system
from gpuvet.model.facts import Facts
from gpuvet.model.machine import Machine, Origin
from gpuvet.model.programs import Kind, Program
from gpuvet.model.report import Finding, Report
from gpuvet.model.text import plain
from gpuvet.rules.machines import machine_of
from gpuvet.rules.program import judge
from gpuvet.rules.program.roles import FileRoles, assign_roles

Reading = tuple[FileRoles, ...]


def inspect_here(
    paths: Sequence[Path], machine: Facts, environ: Mapping[str, str], *, seconds: float | None = None
) -> Report:
    """Judge ELF files and folders of this system, as started with `environ`, against `machine`'s driver and
    GPUs. The report's facts are `machine`'s, with `inspection` added. A script is UnreadableInput."""
    budget = Budget(seconds)
    reading = _read(
        [str(path) for path in paths], budget, lambda n: inputs.of_this_system(n, environ, budget)
    )
    report = judge(reading, this_machine(machine))
    return replace(report, facts=replace(machine, inspection=report.facts.inspection))


def read_inputs(
    names: Sequence[str],
    environ: Mapping[str, str],
    *,
    cpu: str | None = None,
    seconds: float | None = None,
    progress: Progress | None = None,
) -> Reading:
    """Read files, wheels, folders and images. `cpu` picks an image's platform; this machine's by default."""
    return read_for_each_cpu(names, environ, [cpu], seconds=seconds, progress=progress)[cpu]


def read_for_each_cpu(
    names: Sequence[str],
    environ: Mapping[str, str],
    cpus: Iterable[str | None],
    *,
    seconds: float | None = None,
    progress: Progress | None = None,
) -> dict[str | None, Reading]:
    """Only an image can have a build for each CPU, so the rest is read once. All share the time limit."""
    budget = Budget(seconds, progress)
    same_for_all: dict[str, Program] = {}

    def read(cpu: str | None, name: str) -> Program:
        program = same_for_all.get(name) or inputs.of_any_kind(name, environ, cpu, budget)
        if program.kind is not Kind.IMAGE:
            same_for_all[name] = program
        return program

    return {cpu: _read(names, budget, partial(read, cpu)) for cpu in dict.fromkeys(cpus)}


def this_machine(facts: Facts) -> Machine:
    return replace(machine_of(facts, cpu=system.cpu()), origin=Origin.HERE, glibc=system.glibc())


def message_with_input(found: Finding) -> str:
    """For a report on several inputs, whose files may have the same names."""
    name = found.evidence.get("input")
    if name is None or re.search(rf"(?<!\S){re.escape(name)}[.,:;]?(?!\S)", found.message):
        return found.message
    return f"{name}: {found.message}"


def _read(names: Sequence[str], budget: Budget, read: Callable[[str], Program]) -> Reading:
    programs = []
    for name in names:
        budget.next_input(name)
        try:
            programs.append(read(name))
        except OutOfTime as error:
            programs.append(Program(name, Kind.FILE, out_of_time=str(error)))
        except (UnreadableInput, OSError) as error:
            why = (error.strerror if isinstance(error, OSError) else None) or str(error)
            raise UnreadableInput(plain(f"cannot inspect {name}: {why}")) from None
    return tuple(map(assign_roles, programs))
