"""Puts each file to each rule, and weighs the answers by the file's role."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from gpuvet.model.machine import Machine
from gpuvet.model.programs import ElfFile
from gpuvet.model.reasons import Reason
from gpuvet.model.report import Severity
from gpuvet.model.text import some
from gpuvet.nvidia.libraries import cuda_of, stem
from gpuvet.rules.cuda import Driver, dropped_problems
from gpuvet.rules.problem import Problem
from gpuvet.rules.program.evidence import (
    is_cudart,
    is_nvidias,
    runtime_doubt,
    runtime_of,
    runtime_problems,
    uses_cuda,
)
from gpuvet.rules.program.kernels import cubin_doubt, kernel_problems, ptx_doubt
from gpuvet.rules.program.loading import cpu_problem, library_problems, runs_on_cpu, version_problems
from gpuvet.rules.program.minor_versions import nvrtc_problems, zstd_problems
from gpuvet.rules.program.roles import Candidate, Component, FileRoles, family_of, is_framework

Weighed = tuple[Severity, Problem]
Rule = Callable[[ElfFile], Iterable[Problem]]


def weigh(problem: Problem, *, decides: bool = True) -> Weighed:
    return Severity.ERROR if problem.fatal and decides else Severity.WARNING, problem


def fails(weighed: Iterable[Weighed]) -> bool:
    return any(severity is Severity.ERROR for severity, _ in weighed)


def _about(part: ElfFile, problems: Iterable[Problem]) -> list[Problem]:
    return [replace(problem, distribution=part.distribution) for problem in problems]


class FileJudge:
    def __init__(self, roles: FileRoles, machine: Machine, driver: Driver) -> None:
        self._roles, self._program, self._machine, self._driver = roles, roles.program, machine, driver

    def _native(self, parts: Iterable[ElfFile]) -> list[ElfFile]:
        return [part for part in parts if runs_on_cpu(part.binary.cpu, self._machine)]

    def wrong_cpu(self) -> list[Weighed]:
        """If the whole input is for another CPU, nothing else about it matters."""
        roles, program = self._roles, self._program
        suspects = [(program.name, program.cpu)] if program.cpu else []
        suspects += [(roles.name_of(closure[0]), closure[0].binary.cpu) for closure in program.starts]
        wrong = [(name, cpu) for name, cpu in suspects if not runs_on_cpu(cpu, self._machine)]
        if wrong:
            return [weigh(cpu_problem(*wrong[0], self._machine))]
        foreign = [] if self._native(roles.deciding) else roles.deciding[:1]
        return [weigh(problem) for part in foreign for problem in self._cpu(part)]

    def _cpu(self, part: ElfFile) -> Iterable[Problem]:
        return _about(part, [cpu_problem(self._roles.name_of(part), part.binary.cpu, self._machine)])

    def _versions(self, part: ElfFile) -> Iterable[Problem]:
        return _about(part, version_problems(self._roles.name_of(part), part, self._program, self._machine))

    def _runtime(self, part: ElfFile) -> Iterable[Problem]:
        name, driver = self._roles.name_of(part), self._driver
        installed = itertools.chain(self._roles.started, self._program.parts)
        problems = list(runtime_problems(name, self._roles.evidence(part), driver))
        if not (problems or is_nvidias(part)):
            problems = [*zstd_problems(name, part, driver), *nvrtc_problems(name, part, installed, driver)]
        return _about(part, problems)

    def _kernels(self, part: ElfFile) -> Iterable[Problem]:
        name, cards = self._roles.name_of(part), self._machine.cards
        if part.binary.kernels and not is_nvidias(part):
            return _about(part, kernel_problems(name, part, cards, self._driver))
        # NVIDIA's libraries and compilers have code for every GPU that their CUDA still supports.
        cudas = (each.versions[0] for each in self._roles.evidence(part)[:1])
        return _about(part, (problem for cuda in cudas for problem in dropped_problems(name, cuda, cards)))

    def _libraries(self, part: ElfFile) -> Iterable[Problem]:
        problems = list(library_problems(self._roles.name_of(part), part, self._program, self._machine))
        # The name of a library that is yet to be installed already says that it will not serve.
        for link in part.links:
            if link.path is None and stem(link.name) != "cudart" and (cuda := cuda_of(link.name)):
                problems += dropped_problems(link.name, cuda, self._machine.cards)
        return _about(part, problems)

    def _doubts(self, part: ElfFile) -> list[Problem]:
        name = self._roles.name_of(part)
        doubt = runtime_doubt(name, part, self._roles.evidence(part), self._driver)
        doubt = doubt or ptx_doubt(name, part, self._machine.cards, self._driver)
        doubt = doubt or cubin_doubt(name, part, self._machine.cards)
        return _about(part, [doubt] if doubt and not is_nvidias(part) else [])

    def problems(self) -> Iterator[Weighed]:
        for closure in self._program.starts:
            yield from self._started(closure)
        yield from self._candidates()
        for part in self._native(self._roles.others):
            for rule in (self._versions, self._runtime, self._kernels):
                yield from ((Severity.WARNING, problem) for problem in rule(part))
            yield from ((Severity.INFO, problem) for problem in self._libraries(part))

    def _started(self, closure: Sequence[ElfFile]) -> Iterator[Weighed]:
        for rule in (self._versions, self._libraries):
            yield from (weigh(problem) for part in closure for problem in rule(part))
        # A library that only names a runtime, as MPI's do, may never open it.
        sure = [p for p in closure if p is closure[0] or p.binary.kernels or runtime_of(p.binary)]
        for part in sure if any(map(self._roles.can_judge, sure)) else closure:
            yield from map(weigh, (*self._runtime(part), *self._doubts(part)))
        yield from self._kernels_of_started(closure)

    def _kernels_of_started(self, closure: Sequence[ElfFile]) -> Iterator[Weighed]:
        """A library's kernels may never be launched, so they fail only where no other file has any to run."""
        holders = [p for p in closure if p.binary.kernels or (is_nvidias(p) and not is_cudart(p.binary))]
        holders = holders or [closure[0]]
        problems = {part.path: list(self._kernels(part)) for part in holders}
        own = [part for part in holders if not is_nvidias(part)]
        hopeless = all(any(problem.fatal for problem in problems[part.path]) for part in own)
        largest = max(own, key=lambda part: part.binary.containers, default=None)
        framework = largest is not None and is_framework(largest.path)
        for part in holders:
            decides = part is closure[0] or hopeless or (framework and part is largest) or is_nvidias(part)
            yield from (weigh(problem, decides=decides) for problem in problems[part.path])
            if not (decides or framework) and any(problem.fatal for problem in problems[part.path]):
                name = self._roles.name_of(part)
                text = (
                    f"{self._roles.name_of(closure[0])} links {name}, whose kernels cannot run on the target."
                )
                step = "Build that library for this GPU too, unless the program never uses its kernels."
                yield weigh(Problem(Reason.NOTHING_TO_JUDGE, text, name, fatal=False, step=step))

    def _candidates(self) -> Iterator[Weighed]:
        """It is not known which of them will be run, so the input fails only if all the likely ones do."""
        likely, less_likely = (
            [(each, self._candidate(each)) for each in tier]
            for tier in (self._roles.candidates, self._roles.bystanders)
        )
        hopeless = bool(likely) and all(fails(weighed) for _, weighed in likely)
        for _, weighed in likely if hopeless else ():
            yield from weighed
        undecided = less_likely if hopeless else [*likely, *less_likely]
        for _, weighed in undecided:
            yield from ((Severity.WARNING if s is Severity.ERROR else s, problem) for s, problem in weighed)
        if not hopeless and (failing := [each.name for each, weighed in undecided if fails(weighed)]):
            why = self._program.unknown_command or "nothing says which of them is run"
            text = f"Some of the CUDA code in {self._program.name} fits the target, and {some(failing, 3)} "
            text += f"does not. It is not known which counts: {why}."
            step = "Name the program, or the `python`, whose verdict you want."
            yield weigh(Problem(Reason.NOTHING_TO_JUDGE, text, fatal=False, step=step))

    def _candidate(self, candidate: Candidate) -> list[Weighed]:
        return [each for component in candidate.components for each in self._component(component)]

    def _component(self, component: Component) -> Iterator[Weighed]:
        """Put its files to one rule after another. A rule that none passes fails the component."""
        left = self._native(component.files)
        if not left:
            yield from map(weigh, self._cpu(component.files[0]))
            return
        # Of builds for several versions of CUDA, the one whose libraries are installed gets loaded.
        loadable = {family_of(part) for part in left if self._loads(part)}
        left = [part for part in left if family_of(part) not in loadable or self._loads(part)]
        holds_kernels = any(part.binary.kernels for part in left if not is_nvidias(part))
        rules: tuple[tuple[Rule, Callable[[ElfFile], object]], ...] = (
            (self._versions, lambda part: True),
            (self._runtime, self._roles.can_judge),
            (self._kernels, lambda part: part.binary.kernels or not holds_kernels),
        )
        for rule, concerns in rules:
            problems = {part.path: list(rule(part)) for part in left if concerns(part)}
            out = {path for path, own in problems.items() if any(problem.fatal for problem in own)}
            spared = {family_of(part) for part in left if part.path not in out}
            # Another library of the package works, but it is no other build of these.
            alone = [part for part in left if part.path in out and family_of(part) not in spared]
            decides = len(out) == len(problems) or (
                rule == self._runtime and bool(alone) and not holds_kernels
            )
            yield from (weigh(problem, decides=decides) for own in problems.values() for problem in own)
            if alone and holds_kernels and not decides:
                yield weigh(self._partly(alone[0]))
            left = left if decides else [part for part in left if part.path not in out]
        yield from self._missing(component, left)
        if all(doubts := [self._doubts(part) for part in left]):
            yield from map(weigh, doubts[0])

    def _loads(self, part: ElfFile) -> bool:
        return not any(problem.fatal for problem in self._libraries(part))

    def _missing(self, component: Component, left: Sequence[ElfFile]) -> Iterator[Weighed]:
        """One build's libraries are enough: the newest of those that lack the fewest."""
        builds = {family_of(p): p for p in sorted(left, key=lambda part: -len(part.missing))}.values()
        lacking = [part for part in builds if not self._loads(part)]
        decides = not component.optional and len(lacking) == len(builds)
        quiet = not (self._program.is_package or any(uses_cuda(part.binary) for part in left) or decides)
        for problem in (problem for part in builds for problem in self._libraries(part)):
            yield (Severity.INFO, problem) if quiet else weigh(problem, decides=decides)
        if not (decides or component.optional) and (holders := [p for p in lacking if p.binary.kernels]):
            yield weigh(self._partly(holders[0]))

    def _partly(self, part: ElfFile) -> Problem:
        name = self._roles.name_of(part)
        text = f"{name} does not fit the target, but a library beside it does, and either may be used."
        step = "Inspect the library that your program loads, or try it on such a machine with `gpuvet run`."
        return Problem(Reason.NOTHING_TO_JUDGE, text, name, False, step, distribution=part.distribution)
