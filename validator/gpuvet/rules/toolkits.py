"""Would what is built here run here? The machine passes either way."""

from collections.abc import Iterator
from typing import Any

from gpuvet.model.facts import Facts
from gpuvet.model.reasons import Reason
from gpuvet.model.report import Check, Finding, Severity, finding
from gpuvet.model.versions import order
from gpuvet.rules.cuda import cuda_problems
from gpuvet.rules.fixes import combined_fix
from gpuvet.rules.machines import machine_of


def toolkit_findings(facts: Facts) -> Iterator[Finding]:
    tools, machine = facts.build_tools, machine_of(facts)
    runs = machine.compat_cuda or machine.cuda_version
    if tools is None or runs is None:
        return
    if tools.cuda_home_exists is False:
        text = f"CUDA_HOME is {tools.cuda_home!r}, which is not a folder."
        fix = "Point CUDA_HOME at an installed toolkit, or unset it."
        yield finding(
            Check.TOOLKIT, Reason.MISSING_PATH, text, fix=fix, severity=Severity.WARNING, path=tools.cuda_home
        )
    # The toolkit on PATH comes first, then that of CUDA_HOME.
    toolkit = next((t for t in tools.toolkits if t.has_nvcc and t.in_use), None)
    builds = toolkit.version if toolkit else None
    if toolkit is None or builds is None:
        return
    name = f"What nvcc in {toolkit.path} builds"
    evidence: dict[str, Any] = {"toolkit": toolkit, "cudaVersion": runs}
    if problems := cuda_problems(name, builds, machine):
        first, fix = problems[0], combined_fix(problems, machine)
        yield finding(Check.TOOLKIT, first.reason, first.text, fix=fix, severity=Severity.WARNING, **evidence)
    elif order(builds) > order(runs):
        text = f"{name} is of CUDA {builds}, and the driver is for {runs}. It runs, unless it has only PTX."
        yield finding(Check.TOOLKIT, Reason.PTX_TOO_NEW, text, severity=Severity.INFO, **evidence)
