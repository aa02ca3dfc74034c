"""What the files in a workload's image say of it, and what a pass then rests on."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from gpuvet.model.codec import encode
from gpuvet.model.covers import EVIDENCE, Covers
from gpuvet.model.machine import Machine
from gpuvet.model.programs import OFF_PATH, ElfFile, Kind, Program
from gpuvet.model.reasons import Reason, Trait, Verdict
from gpuvet.model.report import Check, Finding, Report, Severity, finding
from gpuvet.model.text import some
from gpuvet.rules.cuda import Driver
from gpuvet.rules.program import judge
from gpuvet.rules.program.evidence import uses_cuda
from gpuvet.rules.program.roles import assign_roles
from gpuvet.rules.program.whole import how_it_runs
from gpuvet.rules.workload import needing_no_cuda


@dataclass(frozen=True)
class Survey:
    report: Report
    finished: bool = True
    started: tuple[str, ...] = ()  # the CUDA programs and packages that its command is sure to start
    found: tuple[str, ...] = ()  # the others on which the verdict rests
    sure: frozenset[str] = frozenset()  # the files that its command loads, with CUDA or without
    unknown_command: str | None = None  # why its command is not known, if that could matter
    closed: tuple[str, ...] = ()  # to our user
    covers: Covers | None = None

    @property
    def has_cuda(self) -> bool:
        return bool(self.started or self.found)


def judge_files(program: Program, machine: Machine, closed: Sequence[str]) -> Survey:
    roles = assign_roles(program)
    started = [closure[0].path for closure in program.starts if any(map(roles.can_judge, closure))]
    found: list[str] = []
    for each in (each for each in roles.components if any(map(roles.can_judge, each.files))):
        imported = each.distribution and each.distribution.environment in program.interpreters
        (started if imported else found).append(str(each.distribution or each.files[0].path))
    return Survey(
        judge([roles], machine),
        started=tuple(started),
        found=tuple(dict.fromkeys(found)),
        sure=frozenset(part.path for part in roles.started),
        unknown_command=program.unknown_command,
        closed=tuple(closed),
    )


def whatever_it_holds(required: dict[str, str], machine: Machine) -> Iterator[Finding]:
    """Judge the image's NVIDIA_REQUIRE_*, and say if its libcuda is a compat library."""
    # Where NVIDIA's runtime enforces those, this container would not have started. So they only warn.
    roles = assign_roles(Program("The image", Kind.FILE, require=required))
    yield from needing_no_cuda(judge([roles], machine)).findings
    yield from how_it_runs(roles, Driver.of(machine, own_libraries=False))


def unfinished(reason: Reason, why: str) -> Survey:
    text = f"The image's files were not read to the end: {why}."
    fix = "Raise spec.timeout, or list the program or environment that you use under the workload's inspect."
    return Survey(Report(Verdict.UNKNOWN, (finding(Check.PROGRAM, reason, text, fix=fix),)), finished=False)


def command_matters(program: Program, report: Report, machine: Machine) -> bool:
    """Say whether any CUDA file has a problem. If none has, the image passes whichever it starts."""
    users = [part for part in program.parts if uses_cuda(part.binary)]
    doubts = (found for found in report.findings if found.severity is not Severity.INFO)
    return bool(users) and (
        any("libcuda" not in found.evidence for found in doubts)
        or any(_fails_if_started(part, machine) for part in users if part.binary.executable)
    )


def _fails_if_started(part: ElfFile, machine: Machine) -> bool:
    alone = assign_roles(Program(part.path, Kind.IMAGE, starts=((part,),)))
    off_path = any(link.found_through == OFF_PATH for link in part.links)
    return off_path or judge([alone], machine).verdict is Verdict.FAILED


def asking_for_the_command(covers: Covers) -> Finding:
    text = "Some of the image's CUDA files would not run here, and it is not yet known which ones it starts."
    fix = "Nothing to fix: a second run follows, which learns its ENTRYPOINT and CMD."
    found = finding(Check.PROGRAM, Reason.NOTHING_TO_JUDGE, text, fix=fix)
    return replace(found, evidence={EVIDENCE: encode(covers)})


def names_cuda(reports: Iterable[Report]) -> bool:
    """Say whether a listed path or a step's program holds CUDA code."""
    inputs = (needs for each in reports if each.facts.inspection for needs in each.facts.inspection.inputs)
    return any(needs.cuda_runtime for needs in inputs)


def survey_findings(survey: Survey, *, named: bool) -> Iterator[Finding]:
    """What the command starts decides. What was only found gives way to what the workload has `named`."""
    for found in survey.report.findings:
        # The kernel has shown that the driver's API works. A PyTorch without CUDA would never use it.
        nothing = found.reason is Reason.NOTHING_TO_JUDGE and not (
            survey.has_cuda or "cpuOnly" in found.evidence
        )
        if nothing or (found.reason is Reason.UNREADABLE_FILE and found.severity is Severity.INFO):
            continue
        if survey.started or found.evidence.get("path") in survey.sure or found.verdict is Verdict.PASSED:
            yield found
        elif found.verdict is Verdict.UNKNOWN:
            yield replace(found, severity=Severity.INFO) if named else found
        elif named or found.reason.has(Trait.DEPENDENCY):  # whatever starts it may supply a library
            text = f"{found.message} This matters only if such a file is used."
            yield replace(found, severity=Severity.WARNING, message=text)
        else:
            yield found


def basis_of_a_pass(survey: Survey, listed: Sequence[str], steps: int) -> Finding:
    grounds = ["a kernel that ran in the image"]
    grounds += [f"what its command starts ({some(survey.started, 3)})"] if survey.started else []
    grounds += [f"the CUDA code found in it ({some(survey.found, 3)})"] if survey.found else []
    grounds += [f"the listed paths ({some(listed, 3)})"] if listed else []
    grounds += [f"its {steps} steps" if steps > 1 else "its step"] if steps else []
    text = f"The pass rests {'on' if grounds[1:] else 'only on'} {', and on '.join(grounds)}."
    fix = None
    if survey.finished and not survey.has_cuda:
        text += " No GPU code or CUDA runtime is in its own files."
        fix = "If its CUDA code comes from a volume or a download, list it under inspect or add a step."
    elif survey.unknown_command:
        text += f" It is not known all that the image runs, since {survey.unknown_command}."
        fix = "To settle it, list the program or environment that you use under the workload's inspect."
    elif survey.finished and not survey.started:
        text += " No CUDA program that it may start has a known problem."
    if survey.closed:
        text += f" The pod's user could not read {some(survey.closed, 3)}."
    return finding(Check.PROGRAM, Reason.REQUIREMENT_MET, text, fix=fix, severity=Severity.INFO, basis=True)
