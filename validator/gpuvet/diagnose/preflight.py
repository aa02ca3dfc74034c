"""`gpuvet check` and `gpuvet inspect` as the command would see them.

They run in a new process, since the loader reads LD_LIBRARY_PATH, which an env file may set, only at a start.
"""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

from gpuvet.collect.process.signals import Stopped
from gpuvet.collect.process.supervise import execute
from gpuvet.model.codec import DecodeError
from gpuvet.model.process import Command, last_line
from gpuvet.model.reasons import Reason, Verdict
from gpuvet.model.report import Check, Finding, Report, finding
from gpuvet.model.termination import log_line, read_message

_INSPECT_SECONDS = 10
_ROUNDS = 8  # of probes, each of which may take the whole timeout


def preflight(program: str, env: Mapping[str, str], root: Path, timeout: float) -> Report:
    """Raises Stopped if a signal asks for that meanwhile."""
    flags = ("-I" if sys.flags.isolated else "-P", "-X", f"utf8={sys.flags.utf8_mode}")
    argv = (sys.executable, *flags, "-m", __name__, program, str(root), str(timeout))
    without_python_settings = {name: value for name, value in env.items() if not name.startswith("PYTHON")}
    printed = bytearray()
    limit = timeout * _ROUNDS + _INSPECT_SECONDS * 3
    ending = execute(Command(argv, without_python_settings, limit, logs={"stdout": printed.extend}))
    if ending.stopped_by:
        raise Stopped(ending.stopped_by)
    report = None
    for line in printed.decode(errors="replace").splitlines():
        try:
            report, _ = read_message(line)
        except DecodeError:  # a preloaded library may print too
            continue
    if report and ending.succeeded:
        return report
    text = (
        f"gpuvet's own checks did not finish: {last_line(ending.stderr) or f'exit code {ending.exit_code}'}"
    )
    return (report or Report(Verdict.UNKNOWN)).adding([finding(Check.RUN, Reason.VALIDATOR_ERROR, text)])


def _main(program: str, root: str, timeout: str) -> None:
    from gpuvet.collect.host import stages
    from gpuvet.rules import judge

    report = judge(stages.measure_all(stages.Options(Path(root), float(timeout))))
    print("\n" + log_line(report), flush=True)  # kept even if the inspection hangs or crashes

    from gpuvet.collect.files.budget import UnreadableInput
    from gpuvet.diagnose.programs import inspect_here

    try:
        found = inspect_here([Path(program)], report.facts, os.environ, seconds=_INSPECT_SECONDS).findings
    except UnreadableInput:  # a script; or a damaged file, which the attempt to start it will show
        return
    reported = {
        (f.reason, f.severity) for f in report.findings if f.check is Check.LIBCUDA
    }  # both check libcuda
    new = (f for f in found if (f.reason, f.severity) not in reported and not _has_no_cuda(f))
    print("\n" + log_line(report.adding(new)))


def _has_no_cuda(found: Finding) -> bool:
    """A command need not use CUDA. But whoever runs PyTorch under gpuvet expects it to use the GPU."""
    return found.reason is Reason.NOTHING_TO_JUDGE and not found.evidence.get("cpuOnly")


if __name__ == "__main__":
    _main(*sys.argv[1:])
