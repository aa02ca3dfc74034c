"""Each GPU's latest result on this boot and driver, reused while a workload keeps the GPU busy."""

from dataclasses import replace

from gpuvet.model.facts import Outcome, VectorAddResult
from gpuvet.model.reasons import Reason, Verdict
from gpuvet.model.report import Check, Report
from gpuvet.rules import judge
from gpuvet.rules.compute import is_busy, is_faulty
from gpuvet_operator.api.record import GpuResults


def updated_results(known: GpuResults | None, report: Report) -> GpuResults:
    facts = report.facts
    if known is None or facts.driver_version not in (None, known.driver_version):
        known = GpuResults(facts.driver_version)
    if facts.vectoradd is None:
        # Without the pod's log there is no result for each GPU, so drop all that this run contradicts.
        on_gpus = (f for f in report.findings if f.check in (Check.VECTORADD, Check.CUPY))
        if any(f.verdict is not Verdict.PASSED and f.reason is not Reason.GPU_BUSY for f in on_gpus):
            return replace(known, verified=())
        return replace(known, faulty=()) if report.verdict is Verdict.PASSED else known
    fresh = {result.gpu.uuid: result for result in facts.vectoradd if not is_busy(result, facts)}
    fresh |= {result.gpu.uuid: result for result in facts.cupy or () if result.outcome is Outcome.WRONG}
    # A run that reached the GPUs lists them all, so an unlisted one, such as an old MIG instance, is gone.
    listed = {result.gpu.uuid for result in facts.vectoradd}

    def still_current(uuid: str) -> bool:
        return uuid not in fresh and (not listed or uuid in listed)

    verified = [uuid for uuid in known.verified if still_current(uuid)]
    verified += [uuid for uuid, result in fresh.items() if result.outcome is Outcome.VERIFIED]
    faulty = [result for result in known.faulty if still_current(result.gpu.uuid)]
    faulty += [result for result in fresh.values() if is_faulty(result, facts)]
    return GpuResults(known.driver_version, tuple(verified), tuple(faulty))


def reuse_earlier_results(report: Report, known: GpuResults) -> Report:
    facts = report.facts
    faulty = {result.gpu.uuid: result for result in known.faulty}

    def earlier_if_busy(result: VectorAddResult) -> VectorAddResult:
        if is_busy(result, facts):
            if result.gpu.uuid in faulty:
                return replace(faulty[result.gpu.uuid], earlier=True)
            if result.gpu.uuid in known.verified:
                return VectorAddResult(result.gpu, Outcome.VERIFIED, earlier=True)
        return result

    results = tuple(earlier_if_busy(result) for result in facts.vectoradd or ())
    return judge(replace(facts, vectoradd=results)) if any(r.earlier for r in results) else report
