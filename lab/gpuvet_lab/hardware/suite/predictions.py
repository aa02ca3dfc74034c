"""Steps that ask `inspect` what a program will do, and then run it."""

import json
import re
from pathlib import Path

from gpuvet.collect.host.recording.model import ProgramRun
from gpuvet.model.report import Report
from gpuvet_lab.hardware.suite.host import Host
from gpuvet_lab.hardware.suite.outcomes import Failed, Skipped

RUNTIME_PREFIX = "runtime-"  # of the programs that are linked with NVIDIA's runtime
# Before CUDA 11.1, PTX that is too new gave 218, as any other invalid PTX does.
_CODES = {
    "Passed": (0,),
    "Failed: DriverTooOld": (35,),
    "Failed: NoKernelImage": (209,),
    "Failed: PtxTooNew": (222, 218),
}


def came_true(prediction: str, code: int) -> bool:
    return code in _CODES.get(prediction, ())


def ending_of(last_line: str) -> tuple[str, int] | None:
    """Return a program's last call and its code, as sources/sums.h prints them."""
    found = re.fullmatch(r"(\w+) (-?\d+)", last_line)
    return (found[1], int(found[2])) if found else None


def compare(program: Path, host: Host) -> str:
    if host.simulated and program.name.startswith(RUNTIME_PREFIX):
        raise Skipped("NVIDIA's runtime needs private tables that the simulated driver lacks.")
    host = host.on_one_gpu()
    ran = host.run([program])
    if (ending := ending_of(ran.last_line)) is None:
        raise Failed(f"The program {ran}")
    call, code = ending
    done = host.run_python("-m", "gpuvet", "inspect", program, "--output=json")
    try:
        report = Report.from_json(json.loads(done.stdout))
    except ValueError:
        raise Failed(f"{call} gave {code}, and `gpuvet inspect` {done}") from None
    host.programs.append(ProgramRun(program.name, host.gpu.capability, report.headline, code, call))
    outcome = (
        f"inspect said {report.headline!r}, and {f'{call} gave {code}' if code else 'the sums were right'}."
    )
    if not came_true(report.headline, code):
        raise Failed(" ".join([outcome, *(found.message for found in report.findings)]))
    return outcome
