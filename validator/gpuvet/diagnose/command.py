"""The report on a command that has ended, for `gpuvet run` and for a workload's step."""

import os
import signal
from collections.abc import Mapping
from dataclasses import replace

from gpuvet.collect.process.program import locate, names_cuda
from gpuvet.collect.process.truncation import missing_bytes
from gpuvet.model.process import Command, Ending
from gpuvet.model.reasons import Verdict
from gpuvet.model.report import Finding, Report
from gpuvet.model.symptoms import LogFacts
from gpuvet.rules.cpu_fallback import warned_of_fallback
from gpuvet.rules.process import diagnose

NOTHING_MEASURED = Report(Verdict.UNKNOWN)


def diagnose_command(command: Command, ending: Ending, live: Report) -> Report:
    environ = {**os.environ, **command.env}
    program = locate(command.argv[0], environ)
    if ending.exit_code - 128 in (signal.SIGSEGV, signal.SIGBUS):
        ending = replace(ending, refusal=_cut_short(program.path, command.argv[1:], environ))
    uses_cuda = not (ending.succeeded or program.refusal) and names_cuda(program.path)
    return diagnose(command.argv[0], ending, live, read_output(ending), names_cuda=uses_cuda)


def _cut_short(path: str, arguments: tuple[str, ...], environ: Mapping[str, str]) -> Finding | None:
    """Behind `env` or a script, a program that is cut short does get started, and dies at once."""
    from gpuvet.collect.process.job import programs_of  # slow to import

    programs = (program.path for program in programs_of(path, arguments, environ))
    return next((locate(file, environ).refusal for file in programs if missing_bytes(file)), None)


def read_output(ending: Ending) -> LogFacts:
    if (ending.succeeded and not warned_of_fallback(ending)) or ending.refusal or ending.was_stopped:
        return LogFacts()
    from gpuvet.collect.logs import read_log  # a command that succeeds need not wait for the patterns to load

    return read_log([ending.stdout, b"\n" if ending.stdout else b"", ending.stderr])
