"""Pure rules for programs: what was read of them and a machine in, a report out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from gpuvet.model.facts import Facts
from gpuvet.model.machine import Machine, Origin
from gpuvet.model.needs import Inspection, Needs
from gpuvet.model.programs import ElfFile, Kind
from gpuvet.model.reasons import Reason, Verdict
from gpuvet.model.report import Check, Finding, Report, Severity, finding, root_cause_first
from gpuvet.model.text import some
from gpuvet.nvidia.libraries import cuda_of, stem
from gpuvet.rules.cuda import Driver, dropped_problems, too_old_problems, unsupported_gpu_problems
from gpuvet.rules.fixes import Build, combined_fix
from gpuvet.rules.problem import Problem
from gpuvet.rules.program import whole
from gpuvet.rules.program.kernels import kernel_problems
from gpuvet.rules.program.libcuda import libcuda_outcome
from gpuvet.rules.program.loading import cpu_problem, library_problems, runs_on_cpu, version_problems
from gpuvet.rules.program.roles import FileRoles, is_cudart, is_framework, is_nvidias, runtime_of, uses_cuda
from gpuvet.rules.program.summary import needs_of, unknowns

Weighed = tuple[Severity, Problem]


def judge(reading: Sequence[FileRoles], machine: Machine) -> Report:
    """Judge what was read of the files. Passed means that nothing known stands in the way."""
    results = [_judge_one(roles, machine) for roles in reading]
    findings = root_cause_first(found for _, own in results for found in own)
    facts = Facts(
        machine.driver_version,
        machine.cuda_version,
        inspection=Inspection(machine, tuple(n for n, _ in results)),
    )
    return Report(findings[0].verdict if findings else Verdict.PASSED, findings, facts)


def _judge_one(roles: FileRoles, machine: Machine) -> tuple[Needs, list[Finding]]:
    program = roles.program
    if program.out_of_time:
        text = f"{program.name} was not read to the end: {program.out_of_time}."
        fix = "Allow more time, or name only the program's own folder."
        return Needs(program.name, "input"), [finding(Check.PROGRAM, Reason.TIMEOUT, text, fix=fix)]
    cuda = any(uses_cuda(part.binary) for part in roles.deciding)
    libcuda = libcuda_outcome(
        program if cuda or program.self_contained else replace(program, libcuda=()), machine
    )
    files = _Files(roles, machine, libcuda.driver)
    gate, open_gates = whole.gate_problems(program, machine)
    general = (*libcuda.problems, *gate, *(unsupported_gpu_problems(machine) if cuda else ()))
    weighed = files.wrong_cpu() or [*(_weigh(problem) for problem in general), *files.problems()]
    if machine.origin is Origin.NOWHERE:
        weighed = [(Severity.WARNING if s is Severity.ERROR else s, problem) for s, problem in weighed]
    findings = [*_findings(weighed, roles, machine, libcuda.driver), *whole.doubts(roles, machine, cuda=cuda)]
    if not any(found.severity is Severity.ERROR for found in findings):
        findings += whole.how_it_runs(roles, libcuda.driver)
    return needs_of(
        roles, (*libcuda.unknown, *open_gates, *unknowns(roles, machine, libcuda.driver))
    ), findings


def _weigh(problem: Problem, *, decides: bool = True) -> Weighed:
    return Severity.ERROR if problem.fatal and decides else Severity.WARNING, problem


class _Files:
    """Puts each file to each rule, and weighs the answers by the file's role."""

    def __init__(self, roles: FileRoles, machine: Machine, driver: Driver) -> None:
        self._roles, self._program, self._machine, self._driver = roles, roles.program, machine, driver

    def _native(self, parts: Iterable[ElfFile]) -> list[ElfFile]:
        return [part for part in parts if runs_on_cpu(part.binary.cpu, self._machine)]

    def wrong_cpu(self) -> list[Weighed]:
        roles, program = self._roles, self._program
        suspects = [(program.name, program.cpu)] if program.cpu else []
        suspects += [(roles.name_of(closure[0]), closure[0].binary.cpu) for closure in program.starts]
        if roles.alternatives and not self._native(roles.alternatives):
            suspects.append((roles.name_of(roles.alternatives[0]), roles.alternatives[0].binary.cpu))
        wrong = [(name, cpu) for name, cpu in suspects if not runs_on_cpu(cpu, self._machine)]
        return [_weigh(cpu_problem(name, cpu, self._machine)) for name, cpu in wrong[:1]]

    def _versions(self, part: ElfFile) -> Iterable[Problem]:
        return version_problems(self._roles.name_of(part), part, self._program, self._machine)

    def _runtime(self, part: ElfFile) -> Iterable[Problem]:
        need = runtime_of(part.binary)
        return too_old_problems(self._roles.name_of(part), need[0], self._driver, need[1]) if need else ()

    def _kernels(self, part: ElfFile) -> Iterable[Problem]:
        name, cards = self._roles.name_of(part), self._machine.cards
        if is_nvidias(part):  # its libraries have code for every GPU that their CUDA still supports
            runtime = runtime_of(part.binary)
            return dropped_problems(name, runtime[0], cards) if runtime else ()
        return kernel_problems(name, part, cards, self._driver) if part.binary.kernels else ()

    def _libraries(self, part: ElfFile) -> Iterable[Problem]:
        yield from library_problems(self._roles.name_of(part), part, self._program, self._machine)
        # The name of a library that is yet to be installed already says that it will not serve.
        for link in part.links:
            if link.path is None and stem(link.name) != "cudart" and (cuda := cuda_of(link.name)):
                yield from dropped_problems(link.name, cuda, self._machine.cards)

    def problems(self) -> Iterator[Weighed]:
        for closure in self._program.starts:
            yield from self._started(closure)
        yield from self._alternatives()
        for part in self._native(self._roles.others):
            for rule in (self._versions, self._runtime, self._kernels):
                yield from ((Severity.WARNING, problem) for problem in rule(part))
            yield from ((Severity.INFO, problem) for problem in self._libraries(part))

    def _started(self, closure: Sequence[ElfFile]) -> Iterator[Weighed]:
        for rule in (self._versions, self._runtime, self._libraries):
            yield from (_weigh(problem) for part in closure for problem in rule(part))
        # A library's kernels may never be launched, so they decide only where no other file has any to run.
        holders = [p for p in closure if p.binary.kernels or (is_nvidias(p) and not is_cudart(p.binary))]
        problems = {part.path: list(self._kernels(part)) for part in holders}
        own = [part for part in holders if not is_nvidias(part)]
        hopeless = all(any(problem.fatal for problem in problems[part.path]) for part in own)
        largest = max(own, key=lambda part: part.binary.containers, default=None)
        for part in holders:
            core = part is largest and is_framework(part.path)
            decides = part is closure[0] or hopeless or core or is_nvidias(part)
            yield from (_weigh(problem, decides=decides) for problem in problems[part.path])

    def _alternatives(self) -> Iterator[Weighed]:
        """Put the alternatives to one rule after another. A rule that none passes fails the input."""
        rules: tuple[tuple[Callable[[ElfFile], Iterable[Problem]], Callable[[ElfFile], object]], ...] = (
            (self._versions, lambda part: True),
            (
                self._runtime,
                lambda part: runtime_of(part.binary) or (part.binary.executable and part.binary.kernels),
            ),
            (
                self._kernels,
                lambda part: part.binary.kernels or (is_nvidias(part) and not self._roles.framework),
            ),
            (self._libraries, lambda part: True),
        )
        left = self._native(self._roles.alternatives)
        for rule, concerns in rules:
            problems = {part.path: list(rule(part)) for part in left if concerns(part)}
            out = {path for path, own in problems.items() if any(problem.fatal for problem in own)}
            decides = len(out) == len(problems)
            if rule == self._libraries:
                # What opens a plugin may well bring its libraries, or do without it.
                decides &= self._roles.framework or any(part.binary.executable for part in left)
                if not (decides or any(uses_cuda(part.binary) for part in left)):
                    weight = Severity.WARNING if self._program.kind is Kind.WHEEL else Severity.INFO
                    yield from ((weight, problem) for own in problems.values() for problem in own)
                    continue
            yield from (_weigh(problem, decides=decides) for own in problems.values() for problem in own)
            left = left if decides else [part for part in left if part.path not in out]


def _findings(
    weighed: Sequence[Weighed], roles: FileRoles, machine: Machine, driver: Driver
) -> Iterator[Finding]:
    """One finding for each reason, at its worst. All errors share one fix."""
    errors = [problem for severity, problem in weighed if severity is Severity.ERROR]
    for reason in dict.fromkeys(problem.reason for _, problem in weighed):
        worst = min((s for s, problem in weighed if problem.reason is reason), key=list(Severity).index)
        alike = [problem for s, problem in weighed if problem.reason is reason and s is worst]
        first, text = alike[0], alike[0].text
        paths = list(dict.fromkeys(problem.path for problem in alike if problem.path))
        if more := [problem.text for problem in alike[1:] if problem.path == first.path]:
            text = " ".join((text, *more[:2]))
        if paths[1:]:
            text += f" Likewise: {some(paths[1:], 3)}."
        if (
            worst is not Severity.ERROR
            and first.fatal
            and first.path
            and machine.origin is not Origin.NOWHERE
        ):
            text += " This matters only if such a file is used."
        fix = combined_fix(errors if worst is Severity.ERROR else alike, machine, _build(roles), driver)
        evidence: dict[str, Any] = {
            "input": roles.program.name,
            "path": first.path,
            "files": paths[:20],
        } | first.evidence
        yield finding(Check.PROGRAM, reason, text, fix=fix, severity=worst, **evidence)


def _build(roles: FileRoles) -> Build:
    program = roles.program
    return Build(
        published=roles.framework or program.kind is Kind.WHEEL,
        image=program.kind is Kind.IMAGE,
        uses_cuda=any(uses_cuda(part.binary) for part in roles.deciding),
        self_contained=program.self_contained,
        own_glibc=program.own_glibc,
    )
