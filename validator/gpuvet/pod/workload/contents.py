"""Applies the rules of `gpuvet inspect` to the files in the image.

Files are read in child processes: a volume can hang, and a large folder takes memory that steps need.
"""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from gpuvet.collect.files.budget import UnreadableInput
from gpuvet.collect.files.scanner import requirements_in
from gpuvet.collect.host import isolate
from gpuvet.collect.host.isolate import Probe
from gpuvet.collect.process.program import locate, missing_path
from gpuvet.diagnose.programs import inspect_here, this_machine
from gpuvet.model.facts import Facts, ProbeFailure
from gpuvet.model.reasons import Reason, Verdict
from gpuvet.model.report import Check, Finding, Report, finding, root_cause_first
from gpuvet.pod.workload.plan import Plan
from gpuvet.pod.workload.recording import recorded_command
from gpuvet.pod.workload.survey import survey
from gpuvet.pod.workload.user import denied_path
from gpuvet.rules.probe_failures import probe_failure_finding
from gpuvet.rules.workload import AssumedUser, needing_no_cuda
from gpuvet.rules.workload_files import Survey, names_cuda, survey_findings, whatever_it_holds

T = TypeVar("T")

_NOTHING_TO_READ = Report(Verdict.PASSED)
_LEAST_SECONDS = 1.0
_SPARE_SECONDS = 1  # so that a child that watches the time can say how far it came


@dataclass(frozen=True)
class Contents:
    findings: tuple[Finding, ...]  # of the image's own files and the listed paths
    programs: dict[str, Report]  # by the first word of a step's command
    assumed_user: AssumedUser | None  # unless the workload names its user
    survey: Survey


def inspect_contents(plan: Plan, facts: Facts, until: float, *, failed: bool) -> Contents:
    """`until` is on the clock of time.monotonic. An image that has `failed` already is not searched."""
    required = requirements_in(os.environ)
    environ = {name: value for name, value in os.environ.items() if name not in required}

    def seconds_left() -> int:
        return round(max(_LEAST_SECONDS, until - time.monotonic()))

    def in_child(subject: str, job: Callable[[], T]) -> T | Report:
        probe: Probe[T] = Probe(lambda _: job())
        isolate.run([probe], seconds_left() + _SPARE_SECONDS)
        if isinstance(probe.result, ProbeFailure):
            return Report(Verdict.UNKNOWN, (probe_failure_finding(Check.PROGRAM, subject, probe.result),))
        return probe.result

    def read(name: str, how: Callable[[str, Facts, dict[str, str]], Report]) -> Report:
        return in_child(f"Inspecting {name}", partial(how, name, facts, environ))

    def read_all() -> Survey:
        command = recorded_command(Path(plan.record)) if plan.record else None
        may_ask = plan.may_ask and all(report.verdict is not Verdict.FAILED for report in listed)
        return survey(command, facts, environ, seconds_left(), may_ask=may_ask)

    commands = dict.fromkeys(step.command[0] for step in plan.steps)
    denied = in_child("The search for closed folders", lambda: denied_path(environ, commands))
    closed = None if isinstance(denied, Report) else denied
    programs = {name: read(name, _of_a_step) for name in commands}
    listed = [read(path, _listed) for path in dict.fromkeys(plan.inspect)]
    found = _NOTHING_TO_READ if failed else in_child("Reading the image's files", read_all)
    files = Survey(found, finished=False) if isinstance(found, Report) else found
    findings = [
        *(found for report in listed for found in report.findings),
        *whatever_it_holds(required, this_machine(facts)),
        *survey_findings(files, named=names_cuda([*listed, *programs.values()])),
    ]
    if assumed_user := None if plan.usual_user else AssumedUser(os.getuid(), closed):
        findings = [assumed_user.excuse(each) for each in findings]
        hidden = closed or next(iter(files.closed), None)
        if hidden and files.finished and not (files.has_cuda or listed or programs):
            findings.append(AssumedUser(os.getuid(), hidden).doubt("No CUDA code was found."))
    return Contents(root_cause_first(findings), programs, assumed_user, files)


def _listed(path: str, facts: Facts, environ: dict[str, str]) -> Report:
    if missing := missing_path(path, "The listed path"):
        return Report(Verdict.FAILED, (missing,))
    try:
        return inspect_here([Path(path)], facts, environ)
    except UnreadableInput as error:
        fix = "List ELF programs and folders that the pod's user can read, or set runAsUser."
        found = finding(Check.PROGRAM, Reason.UNREADABLE_FILE, f"gpuvet {error}.", fix=fix, path=path)
        return Report(Verdict.UNKNOWN, (found,))


def _of_a_step(name: str, facts: Facts, environ: dict[str, str]) -> Report:
    program = locate(name, environ)
    if program.refusal:  # an earlier step may make it; if not, its own step will say so
        return _NOTHING_TO_READ
    try:
        return needing_no_cuda(inspect_here([Path(program.path)], facts, environ))
    except UnreadableInput:  # a script; or a damaged file, which the attempt to start it will show
        return _NOTHING_TO_READ
