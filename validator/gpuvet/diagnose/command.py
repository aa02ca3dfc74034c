"""The report on a command that has ended, for `gpuvet run` and for a workload's step."""

import os

from gpuvet.collect.process.program import locate, names_cuda
from gpuvet.model.process import Command, Ending
from gpuvet.model.reasons import Verdict
from gpuvet.model.report import Report
from gpuvet.model.symptoms import LogFacts
from gpuvet.rules.cpu_fallback import warned_of_fallback
from gpuvet.rules.process import diagnose

NOTHING_MEASURED = Report(Verdict.UNKNOWN)


def diagnose_command(command: Command, ending: Ending, live: Report) -> Report:
    program = locate(command.argv[0], {**os.environ, **command.env})
    uses_cuda = not (ending.succeeded or program.refusal) and names_cuda(program.path)
    return diagnose(command.argv[0], ending, live, read_output(ending), names_cuda=uses_cuda)


def read_output(ending: Ending) -> LogFacts:
    if (ending.succeeded and not warned_of_fallback(ending)) or ending.refusal or ending.was_stopped:
        return LogFacts()
    from gpuvet.collect.logs import read_log  # a command that succeeds need not wait for the patterns to load

    return read_log([ending.stdout, b"\n" if ending.stdout else b"", ending.stderr])
