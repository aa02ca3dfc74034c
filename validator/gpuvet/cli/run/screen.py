"""What `gpuvet run` tells the user. It all goes to stderr, since stdout is the command's alone."""

import contextlib
import sys
from collections.abc import Sequence

from gpuvet.cli.run.record import LoadTest, Record, Result
from gpuvet.model.reasons import Reason, Verdict
from gpuvet.model.report import Check, Finding, Severity
from gpuvet.model.text import plain, some

_LOAD_TESTS = {
    LoadTest.LOADED: "it loads, so this is a failure to run",
    LoadTest.FAILED: "it fails with --help alone, so this is a failure to load",
}


def say(text: str) -> None:
    print(f"gpuvet: {plain(text)}", file=sys.stderr)


def show_beforehand(findings: Sequence[Finding]) -> None:
    if findings:
        say("Found before the run; the command runs all the same.")
        _print_findings(findings)


def show_result(result: Result) -> None:
    report, record = result.report, result.run
    # The other likely causes of a line of its output are warnings too, and are shown in full.
    causes = [f for f in report.findings if f.verdict is not Verdict.PASSED or f.check is Check.LOG]
    others = (f for f in report.findings if f not in causes and f.severity is Severity.WARNING)
    also = list(dict.fromkeys(found.reason for found in others))
    ending = f"{plain(record.command[0]) or 'The command'} {record.ending}"
    if record.exit_code == 0:
        ending += ", but its framework could not use the GPU"
    if _is_its_own_failure(causes, record):
        last = record.stdout_tail if record.stderr_tail is None else record.stderr_tail
        print("\n" if last and not last.endswith("\n") else "", end="", file=sys.stderr)
        more = f"Also found: {some(also)}." if also else "Nothing points to a GPU."
        say(f"{ending} ({report.reason}). {more}")
        return
    rows = {
        "load test": [_LOAD_TESTS[record.load_test]] if record.load_test else (),
        "libcuda": record.libcuda,
        "failed opens": [f"{failed.path} ({failed.error})" for failed in record.failed_opens or ()],
        "last calls": record.last_calls,
        "logs": record.logs,
        "also found": [some(also)] if also else (),
    }
    print("\n" * record.started + f"gpuvet: {ending}.", file=sys.stderr)
    for label, lines in rows.items():
        for number, line in enumerate(lines or ()):
            print(f"{'' if number else label:13} {plain(line)}", file=sys.stderr)
    # How it ended has been said, and the last advice on the screen should be for the cause.
    _print_findings([causes[0], *(found for found in causes[1:] if "exitCode" not in found.evidence)])
    say(report.headline)


def _is_its_own_failure(causes: Sequence[Finding], record: Record) -> bool:
    """The program has given its own reason, and the user asked for no trace or load test."""
    unexplained = [(found.check, found.reason) for found in causes] == [(Check.RUN, Reason.COMMAND_FAILED)]
    asked_for_more = record.last_calls is not None or record.load_test is not None
    return unexplained and record.started and "signal" not in causes[0].evidence and not asked_for_more


def _print_findings(findings: Sequence[Finding]) -> None:
    from gpuvet.cli.render import print_findings  # rich is slow to import

    with contextlib.redirect_stdout(sys.stderr):
        print_findings(findings)
