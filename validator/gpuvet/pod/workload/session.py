"""A workload's validation from start to end, and how the result leaves the container."""

import json
import os
import signal
import time
import traceback
from dataclasses import replace
from pathlib import Path

from gpuvet.collect.host import stages
from gpuvet.collect.process.secrets import Secrets, secret_variables
from gpuvet.diagnose.outcome import EXIT_CODES, internal_error
from gpuvet.model import covers
from gpuvet.model.codec import decode
from gpuvet.model.facts import Facts, Target
from gpuvet.model.reasons import Reason, Trait, Verdict
from gpuvet.model.report import Check, Finding, Report, finding
from gpuvet.model.termination import log_line, termination_message
from gpuvet.model.text import plain
from gpuvet.pod.workload.compat import switch_compat_on
from gpuvet.pod.workload.contents import inspect_contents
from gpuvet.pod.workload.gpus import add_vectors, still_idle
from gpuvet.pod.workload.plan import Plan, Step
from gpuvet.pod.workload.processes import rename_process
from gpuvet.pod.workload.step import StepFailure, run_step
from gpuvet.pod.workload.user import step_environment
from gpuvet.rules.process import as_side_note
from gpuvet.rules.workload import AssumedUser, concluded, judge_image, usable_gpus, why_busy
from gpuvet.rules.workload_files import asking_for_the_command, basis_of_a_pass

_MOST_FINDINGS = 12
_MOST_IN_A_PASS = 5  # as many as the operator keeps, so that the last, which says what it rests on, is kept


def validate(plan_json: str, options: stages.Options, scratch: Path, message: Path) -> int:
    """Return the exit code: 0 exactly when the workload passed."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # PID 1 then ignores it, even from a step
    secrets = Secrets(secret_variables(os.environ).items())
    try:
        plan = decode(Plan, json.loads(plan_json, parse_int=float), "plan")
        listed = {name: os.environ.get(name, "") for name in plan.secrets}
        secrets = Secrets((secret_variables(os.environ) | listed).items())
        switch = switch_compat_on(options.timeout)
        rename_process()
        report, tail = _Session(plan, options, scratch, message, secrets).run()
        if switch:
            report = replace(report, findings=tuple(map(switch.named_in, report.findings)))
    except Exception as error:
        report = internal_error(Check.RUN, error, who="The workload's probe")
        tail = tuple(map(plain, secrets.hide(traceback.format_exc()).splitlines()))
    facts = report.facts
    report = Report(
        report.verdict,
        tuple(_hidden(found, secrets) for found in report.findings[:_MOST_FINDINGS]),
        Facts(facts.driver_version, facts.cuda_version, facts.models),
    )
    # The "| " prefix keeps a step's output from being read as a report.
    lines = [*(f"{f.severity} {f.reason}: {f.message}" for f in report.findings), *(f"| {t}" for t in tail)]
    print(*lines, log_line(report), sep="\n", flush=True)
    message.write_text(termination_message(report))
    return EXIT_CODES[report.verdict]


def _hidden(found: Finding, secrets: Secrets) -> Finding:
    """A step's name and the paths to cover have to reach the operator as they are."""
    hidden = secrets.hide_in(found)
    return replace(
        hidden,
        evidence=hidden.evidence
        | {k: v for k, v in found.evidence.items() if k in ("step", covers.EVIDENCE)},
    )


class _Session:
    def __init__(
        self, plan: Plan, options: stages.Options, scratch: Path, message: Path, secrets: Secrets
    ) -> None:
        self._plan, self._options, self._secrets = plan, options, secrets
        self._scratch, self._message = scratch, message
        self._gpus: list[Target] = []  # those that steps may have

    def run(self) -> tuple[Report, tuple[str, ...]]:
        """Return the report, and the last lines of the step that failed."""
        until = time.monotonic() + self._plan.seconds
        measured = add_vectors(stages.libcuda_stage(Facts(), self._options), self._options)
        checks = judge_image(measured)
        facts, self._gpus = checks.facts, usable_gpus(measured)
        contents = inspect_contents(self._plan, facts, until, failed=checks.verdict is Verdict.FAILED)
        image = concluded([*checks.findings, *contents.findings], facts)
        if contents.survey.covers:
            return concluded([asking_for_the_command(contents.survey.covers)], facts), ()
        # A problem found in a step's program stops no step: running it will confirm or refute it.
        programs, failure = dict(contents.programs), None
        for step in self._plan.steps if self._gpus and image.verdict is not Verdict.FAILED else ():
            program = programs[step.command[0]]
            known = replace(facts, inspection=program.facts.inspection)
            live = concluded([*image.findings, *program.findings], known)
            if failure := self._run_step(step, live, contents.assumed_user):
                break
            # It has loaded after all, perhaps with what an earlier step put there.
            standing = tuple(found for found in program.findings if not found.reason.has(Trait.CANNOT_LOAD))
            programs[step.command[0]] = replace(program, findings=standing)
        predicted = [found for program in programs.values() for found in program.findings]
        if contents.assumed_user:
            predicted = [contents.assumed_user.excuse(found) for found in predicted]
        findings = [*(failure.findings if failure else ()), *image.findings, *predicted]
        report = concluded(findings, facts)
        if report.verdict is Verdict.PASSED:
            basis = basis_of_a_pass(contents.survey, self._plan.inspect, len(self._plan.steps))
            report = replace(report, findings=(*report.findings[: _MOST_IN_A_PASS - 1], basis))
        return report, failure.tail if failure else ()

    def _run_step(self, step: Step, live: Report, assumed_user: AssumedUser | None) -> StepFailure | None:
        self._write_provisional_report(step)
        gpus = self._gpus = still_idle(self._gpus, live.facts, self._options)
        if not gpus:
            text = f"Step {step.name} was not run: the GPUs that were idle no longer are."
            return StepFailure((finding(Check.RUN, Reason.GPU_BUSY, text),))
        env = step_environment(os.environ, self._scratch)
        if len(gpus) < len(why_busy(live.facts)):
            env["CUDA_VISIBLE_DEVICES"] = ",".join(gpu.uuid for gpu in gpus)
        if not (failure := run_step(step, env, live, self._secrets)):
            return None
        findings = failure.findings
        # Only a step's output tells of the GPU's memory.
        starved = findings[0].reason is Reason.OUT_OF_MEMORY and findings[0].check is Check.LOG
        if starved and still_idle(gpus, live.facts, self._options) != gpus:
            text = "It ran out of GPU memory, but another workload took one of its GPUs meanwhile."
            findings = (finding(Check.RUN, Reason.GPU_BUSY, text),)
        elif assumed_user and (doubt := assumed_user.excuse(findings[0], failure.tail)) != findings[0]:
            findings = (doubt, *map(as_side_note, findings[1:]))
        cause, *rest = (replace(found, evidence=found.evidence | {"step": step.name}) for found in findings)
        return StepFailure(
            (replace(cause, message=plain(f"Step {step.name}: {cause.message}")), *rest), failure.tail
        )

    def _write_provisional_report(self, step: Step) -> None:
        """Tell the operator which step was running, in case the whole container is killed."""
        text = f"The container ended during step {step.name}."
        found = finding(Check.RUN, Reason.VALIDATOR_ERROR, text, step=step.name, provisional=True)
        self._message.write_text(termination_message(Report(Verdict.UNKNOWN, (found,))))
