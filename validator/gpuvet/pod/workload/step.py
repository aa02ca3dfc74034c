"""Runs one step and diagnoses it.

A child process does both, under a deadline of ours: a step may stop or kill its parent, and even
looking at its file can hang on a dead volume.
"""

import shlex
import signal
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from gpuvet.collect.host import isolate
from gpuvet.collect.host.isolate import CallTracker
from gpuvet.collect.process.observe import oom_kills
from gpuvet.collect.process.secrets import Secrets
from gpuvet.collect.process.supervise import execute
from gpuvet.diagnose.command import diagnose_command
from gpuvet.model.facts import FailureKind, ProbeFailure
from gpuvet.model.process import Command, Ending, signal_name
from gpuvet.model.reasons import Reason
from gpuvet.model.report import Check, Finding, Report, Severity, finding
from gpuvet.model.symptoms import LogFacts
from gpuvet.model.text import plain
from gpuvet.nvidia.libraries import LIBCUDA, LIBCUDA_LINK
from gpuvet.pod.workload.plan import Step
from gpuvet.pod.workload.processes import ReapingProbe, kill_leftovers
from gpuvet.rules.probe_failures import probe_failure_finding
from gpuvet.rules.process import as_side_note, diagnose

TAIL_LINES = 20
_LINE_CHARACTERS = 300
_SPARE_SECONDS = 8  # to end a step that ignores SIGTERM, and to read its output
_FLOOD_BYTES = 16 << 20


@dataclass(frozen=True)
class StepFailure:
    findings: tuple[Finding, ...]  # the cause first
    tail: tuple[str, ...] = ()


def run_step(step: Step, env: Mapping[str, str], live: Report, secrets: Secrets) -> StepFailure | None:
    """`live` is what was found of the image and of this step's program. None means that it exited 0."""
    kills = oom_kills()
    probe = ReapingProbe(partial(_supervise, step, env, live, secrets))
    isolate.run([probe], step.timeout + _SPARE_SECONDS)
    kill_leftovers()
    if not isinstance(probe.result, ProbeFailure):
        return probe.result
    killed = Ending(128 + signal.SIGKILL, signal.SIGKILL, oom_kills=max(0, oom_kills() - kills))
    if probe.result.kind is not FailureKind.CRASHED:
        killed = replace(killed, timed_out_after=step.timeout)
    elif not killed.oom_kills:
        return StepFailure((probe_failure_finding(Check.RUN, "The process that watched it", probe.result),))
    return StepFailure(diagnose(step.command[0], killed, replace(live, findings=()), LogFacts()).findings)


def _supervise(
    step: Step, env: Mapping[str, str], live: Report, secrets: Secrets, _: CallTracker
) -> StepFailure | None:
    printed = {"stdout": 0, "stderr": 0}

    def count(stream: str, chunk: bytes) -> None:
        printed[stream] += len(chunk)

    command = Command(step.command, env, step.timeout, logs={name: partial(count, name) for name in printed})
    ending = execute(command)
    if ending.succeeded:
        return None
    if ending.stopped_by:
        text = f"The process that watched it got {signal_name(ending.stopped_by)}, so the step was ended."
        fix = "Let the step signal only the processes that it started."
        return StepFailure(
            (finding(Check.RUN, Reason.VALIDATOR_ERROR, text, fix=fix),), _tail(ending, secrets)
        )
    live = live if ending.libcuda else _blaming_the_stub(live)
    known = set(map(_identity, map(as_side_note, live.findings)))
    cause, *rest = diagnose_command(command, ending, live).findings
    if "mode" in cause.evidence:
        path = shlex.quote(cause.evidence["path"])
        cause = replace(cause, fix=f"Run `chmod a+rx {path}` where the image is built, or set runAsUser.")
    elif cause.reason is Reason.TIMEOUT and (size := sum(printed.values())) >= _FLOOD_BYTES:
        cause = replace(
            cause,
            message=f"{step.command[0]} flooded its output with {size >> 20:,} MiB. {cause.message}",
            fix="It is probably in a loop: read its last lines. If it is only slow, allow it more time.",
            evidence=cause.evidence | {"outputBytes": size},
        )
    return StepFailure((cause, *(f for f in rest if _identity(f) not in known)), _tail(ending, secrets))


def _identity(found: Finding) -> tuple[Reason, Severity, str]:
    return found.reason, found.severity, found.message


def _blaming_the_stub(live: Report) -> Report:
    """A program can load the stub and exit before anyone sees it. Its file tells which name it opens."""
    inputs = live.facts.inspection.inputs if live.facts.inspection else ()
    names = {name for needs in inputs for name in (*needs.opens, *(link.name for link in needs.libraries))}
    if LIBCUDA_LINK not in names or LIBCUDA in names:
        return live
    findings = (
        replace(found, severity=Severity.ERROR) if found.reason is Reason.STUB_LIBCUDA else found
        for found in live.findings
    )
    return replace(live, findings=tuple(findings))


def _tail(ending: Ending, secrets: Secrets) -> tuple[str, ...]:
    """The last lines of stdout and then of stderr. Each gets half, and whatever the other leaves."""
    out, err = (
        [line for line in secrets.hide(kept.decode(errors="replace")).splitlines() if line.strip()]
        for kept in (ending.stdout, ending.stderr)
    )
    err = err[-max(TAIL_LINES // 2, TAIL_LINES - len(out)) :]
    return tuple(plain(line, _LINE_CHARACTERS) for line in (out + err)[-TAIL_LINES:])
