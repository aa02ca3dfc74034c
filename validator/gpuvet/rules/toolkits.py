"""Would what is built here run here? The machine passes either way."""

from collections.abc import Iterator

from gpuvet.model.facts import Facts
from gpuvet.model.reasons import Reason
from gpuvet.model.report import Check, Finding, Severity, finding
from gpuvet.model.requirements import CudaSupport
from gpuvet.model.versions import numbers
from gpuvet.rules.compat import cuda_support, dropped_gpus, usable_cuda


def toolkit_findings(facts: Facts) -> Iterator[Finding]:
    tools, runs = facts.build_tools, usable_cuda(facts)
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
    need, have = numbers(builds) or (0,), numbers(runs) or (0,)
    support = cuda_support(builds, facts)
    lead = f"nvcc in {toolkit.path} is CUDA {builds}"
    if dropped := dropped_gpus(builds, facts):
        reason, severity, text = Reason.NO_KERNEL_IMAGE, Severity.WARNING, f"{lead}. {dropped}."
    elif need <= have:
        return
    elif need[0] > have[0] or (support and support[0] in (CudaSupport.FORWARD, CudaSupport.NONE)):
        reason, severity = Reason.DRIVER_TOO_OLD, Severity.WARNING
        text = f"{lead}, and this driver runs CUDA {runs} at most. What it builds will not start here."
    else:
        reason, severity = Reason.PTX_TOO_NEW, Severity.INFO
        text = f"{lead}, and this driver is for CUDA {runs}. What it builds runs, unless it has only PTX."
    yield finding(Check.TOOLKIT, reason, text, severity=severity, toolkit=toolkit, cudaVersion=runs)
