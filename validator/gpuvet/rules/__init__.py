"""Pure rules: facts in, a report out."""

from gpuvet.facts import Facts, Outcome
from gpuvet.reasons import Reason, Verdict
from gpuvet.report import Check, Report, finding, root_cause_first
from gpuvet.rules.compute import compute_findings
from gpuvet.rules.gpus import gpu_findings
from gpuvet.rules.identity import identified
from gpuvet.rules.kernel import kernel_findings
from gpuvet.rules.libcuda import libcuda_findings


def judge(measured: Facts) -> Report:
    """Judge the facts. Passed needs a verified kernel on every GPU; part of the ladder gives Unknown."""
    facts = identified(measured)
    rules = (kernel_findings, gpu_findings, libcuda_findings, compute_findings)
    findings = root_cause_first(found for rule in rules for found in rule(facts))
    if findings and findings[0].verdict is not Verdict.PASSED:
        return Report(findings[0].verdict, findings, facts)
    if facts.vectoradd is None:
        return Report(Verdict.UNKNOWN, findings, facts)
    if facts.vectoradd and all(result.outcome is Outcome.VERIFIED for result in facts.vectoradd):
        return Report(Verdict.PASSED, findings, facts)
    gap = finding(
        Check.VECTORADD, Reason.VALIDATOR_ERROR, "Not every GPU ran the kernel, and no rule says why."
    )
    return Report(Verdict.UNKNOWN, (gap, *findings), facts)
