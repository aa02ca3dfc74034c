"""Made-up workloads, and what their pods report."""

from gpuvet.model.reasons import Verdict
from gpuvet.model.report import Check, Report, finding

PASSED = Report(Verdict.PASSED)


def ending_in(reason):
    cause = finding(Check.LIBCUDA, reason, "So it says.")
    return Report(cause.verdict, (cause,))


def workloads(*names):
    return [{"name": name, "image": f"{name}:1"} for name in names]
