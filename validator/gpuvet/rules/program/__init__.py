"""Pure rules for programs: what was read of them and a machine in, a report out."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from gpuvet.model.facts import Facts
from gpuvet.model.machine import Machine, Origin
from gpuvet.model.needs import Inspection, Needs
from gpuvet.model.programs import Distribution, Kind
from gpuvet.model.reasons import Reason, Verdict
from gpuvet.model.report import Check, Finding, Report, Severity, finding, root_cause_first
from gpuvet.model.text import some
from gpuvet.rules.cuda import Driver, unsupported_gpu_problems
from gpuvet.rules.fixes import Build, combined_fix
from gpuvet.rules.problem import Problem
from gpuvet.rules.program import whole
from gpuvet.rules.program.evidence import uses_cuda
from gpuvet.rules.program.files import FileJudge, Weighed, fails, weigh
from gpuvet.rules.program.installs import installs_for
from gpuvet.rules.program.libcuda import libcuda_outcome
from gpuvet.rules.program.nothing import nothing_to_judge
from gpuvet.rules.program.roles import FileRoles, is_framework
from gpuvet.rules.program.summary import needs_of, unknowns

_MOST_FINDINGS = 50  # for one input


def judge(reading: Sequence[FileRoles], machine: Machine) -> Report:
    """Judge what was read of the files. Passed means that CUDA code was found, and that it fits."""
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
        late = finding(Check.PROGRAM, Reason.TIMEOUT, text, fix=fix, input=program.name)
        return Needs(program.name, "input"), [late]
    cuda = any(uses_cuda(part.binary) for part in roles.deciding)
    libcuda = libcuda_outcome(
        program if cuda or program.self_contained else replace(program, libcuda=()), machine
    )
    files = FileJudge(roles, machine, libcuda.driver)
    gate, open_gates = whole.gate_problems(program, machine)
    general = (*libcuda.problems, *gate, *(unsupported_gpu_problems(machine) if cuda else ()))
    weighed = files.wrong_cpu() or [*map(weigh, general), *files.problems()]
    if program.installs_packages:
        weighed = _unless_replaced(weighed)
    doubts = list(whole.doubts(roles, machine, cuda=cuda))
    if all(found.verdict is Verdict.PASSED for found in doubts):
        weighed += map(weigh, nothing_to_judge(roles, machine))
    findings = [*_findings(_settled(weighed, machine), roles, machine, libcuda.driver), *doubts]
    if all(found.verdict is Verdict.PASSED for found in findings):
        findings += whole.how_it_runs(roles, libcuda.driver)
    return needs_of(
        roles, (*libcuda.unknown, *open_gates, *unknowns(roles, machine, libcuda.driver))
    ), findings


def _unless_replaced(weighed: list[Weighed]) -> list[Weighed]:
    """An image that installs packages as it starts may replace the very one that does not fit."""
    unfit = [p.distribution.name for severity, p in weighed if severity is Severity.ERROR and p.distribution]
    if not unfit:
        return weighed
    names = some(list(dict.fromkeys(unfit)))
    text = f"The image installs packages as it starts, and may replace what does not fit: {names}."
    step = "Install them when the image is built, and inspect that."
    rest = [(Severity.WARNING if s is Severity.ERROR and p.distribution else s, p) for s, p in weighed]
    return [*rest, weigh(Problem(Reason.NOTHING_TO_JUDGE, text, fatal=False, step=step))]


def _settled(weighed: list[Weighed], machine: Machine) -> list[Weighed]:
    """A failure needs no doubts beside it. With no target nothing is judged, so nothing weighs."""
    if machine.origin is Origin.NOWHERE:
        notes = [(Severity.INFO if p.reason is Reason.NOTHING_TO_JUDGE else s, p) for s, p in weighed]
        return [(Severity.WARNING if s is Severity.ERROR else s, p) for s, p in notes]
    if fails(weighed):
        return [
            (s, p) for s, p in weighed if p.reason is not Reason.NOTHING_TO_JUDGE or "cpuOnly" in p.evidence
        ]
    return weighed


def _findings(
    weighed: Sequence[Weighed], roles: FileRoles, machine: Machine, driver: Driver
) -> Iterator[Finding]:
    """One finding for each reason and package, at its worst. All errors share one fix."""
    groups: dict[tuple[Reason, Distribution | None], list[Weighed]] = {}
    for severity, problem in sorted(weighed, key=_worst_first):
        # Notes on files that nothing loads would crowd out the rest, so they share a finding.
        package = None if severity is Severity.INFO else problem.distribution
        groups.setdefault((problem.reason, package), []).append((severity, problem))

    def fix_for(problems: Sequence[Problem]) -> str:
        return combined_fix(problems, machine, _build(problems, roles, machine), driver)

    errors = [problem for severity, problem in weighed if severity is Severity.ERROR]
    shared = fix_for(errors) if errors else ""
    for (reason, package), group in list(groups.items())[:_MOST_FINDINGS]:
        worst = group[0][0]
        alike = [problem for severity, problem in group if severity is worst]
        paths = list(dict.fromkeys(problem.path for problem in alike if problem.path))
        text = _text(alike, paths, package if not roles.program.is_package else None)
        if worst is not Severity.ERROR and alike[0].fatal and paths and machine.origin is not Origin.NOWHERE:
            text += " This matters only if such a file is used."
        evidence: dict[str, Any] = {
            "input": roles.program.name,
            "distribution": package.name if package else None,
            "path": alike[0].path,
            "files": paths[:20],
        } | alike[0].evidence
        fix = shared if worst is Severity.ERROR else fix_for(alike)
        yield finding(Check.PROGRAM, reason, text, fix=fix, severity=worst, **evidence)


def _worst_first(each: Weighed) -> tuple[int, bool]:
    return list(Severity).index(each[0]), each[1].reason is not Reason.NOTHING_TO_JUDGE


def _text(alike: Sequence[Problem], paths: Sequence[str], package: Distribution | None) -> str:
    first = alike[0]
    more = dict.fromkeys(each.text for each in alike if each.path == first.path and each.text != first.text)
    text = " ".join((first.text, *list(more)[:2]))
    if package and first.path:
        text = f"In {package}, {text}"
    return text + (f" Likewise: {some(paths[1:], 3)}." if paths[1:] else "")


def _build(problems: Sequence[Problem], roles: FileRoles, machine: Machine) -> Build:
    program = roles.program
    installs = installs_for(problems, roles, machine)
    frameworks = any(is_framework(f"/{problem.path}") for problem in problems if problem.path)
    return Build(
        published=frameworks or program.is_package or any(problem.distribution for problem in problems),
        packages=installs.without_command,
        command=installs.builds,
        wheels=installs.libraries,
        image=program.kind is Kind.IMAGE and not any(problem.distribution for problem in problems),
        uses_cuda=any(uses_cuda(part.binary) for part in roles.deciding),
        self_contained=program.self_contained,
        own_glibc=program.own_glibc,
    )
