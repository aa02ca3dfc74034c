"""What measurements in a workload's image say of that image. The node itself has a verdict of its own."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from gpuvet.model.facts import Facts, Outcome, Target, VectorAddResult
from gpuvet.model.reasons import Layer, Reason, Trait, Verdict
from gpuvet.model.report import Check, Finding, Report, Severity, badness, finding, position
from gpuvet.rules import judge
from gpuvet.rules.compute import is_busy
from gpuvet.rules.targets import busy_detail, targets

_DENIED = re.compile(
    r"Permission denied|PermissionError|EACCES|has mode \d+?[1357]\d*, so user", re.IGNORECASE
)
_NOT_FOUND = re.compile(r"No module named|not found|No such file")


@dataclass(frozen=True)
class AssumedUser:
    """A user whom gpuvet chose, and who may be denied what the image's own is not."""

    uid: int
    closed: str | None  # a place on the image's search paths that this user may not enter

    def excuse(self, found: Finding, printed: Sequence[str] = ()) -> Finding:
        """Return no verdict in place of a failure that may be only this user's."""
        if found.severity is not Severity.ERROR or not found.reason.has(
            Trait.ABSENT_FILE | Trait.UNEXPLAINED
        ):
            return found
        said = "\n".join((found.message, *printed))
        hidden = self.closed and (found.reason.has(Trait.ABSENT_FILE) or _NOT_FOUND.search(said))
        return self.doubt(found.message, found.check) if hidden or _DENIED.search(said) else found

    def doubt(self, what: str, check: Check = Check.PROGRAM) -> Finding:
        closed = f", to whom {self.closed} is closed" if self.closed else ""
        text = f"{what} That was as user {self.uid}{closed}, and the image may be meant for another."
        fix = "Set the workload's runAsUser to the user that its pods have; 0 if the image has no USER."
        return finding(check, Reason.UNREADABLE_FILE, text, fix=fix, user=self.uid)


def why_busy(facts: Facts) -> dict[Target, str | None]:
    """Return each GPU with why it is to be left alone, in the order in which CUDA numbers them."""
    blind = None if facts.gpus else "NVML cannot give its load"
    ordinals = {device.uuid: ordinal for ordinal, device in enumerate(facts.cuda_devices)}
    loads = sorted(targets(facts).items(), key=lambda item: ordinals.get(item[0].uuid, len(ordinals)))
    return {gpu: blind or busy_detail(load) for gpu, load in loads}


def usable_gpus(facts: Facts) -> list[Target]:
    """Return the GPUs that steps may have: those of a verified model that were neither busy nor faulty."""
    results = facts.vectoradd or ()
    models = {result.gpu.name for result in results if result.outcome is Outcome.VERIFIED}
    out = {result.gpu for result in results if result.outcome is not Outcome.VERIFIED}
    return [gpu for gpu in why_busy(facts) if gpu.name in models and gpu not in out]


def judge_image(measured: Facts) -> Report:
    """Passed needs a verified kernel on one GPU of each model. A fault of the node never fails an image."""
    deciding = tuple(_deciding(measured))
    report = judge(replace(measured, vectoradd=deciding))
    of_node = [found for found in report.findings if _is_the_nodes(found)]
    own = [found for found in report.findings if found not in of_node]
    if deciding and all(result.outcome is Outcome.VERIFIED for result in deciding):
        # What is left undecided now is about GPUs that cannot be listed.
        return concluded([found for found in own if found.reason is not Reason.VALIDATOR_ERROR], report.facts)
    if all(found.verdict is Verdict.PASSED for found in own):
        cause = of_node[0]
        text = f"The image could not be judged, since the node now has {cause.reason}. {cause.message}"
        own.append(finding(cause.check, Reason.VALIDATOR_ERROR, text, fix=cause.fix, nodeReason=cause.reason))
    return concluded(own, report.facts)


def _deciding(facts: Facts) -> Iterator[VectorAddResult]:
    results = facts.vectoradd or ()
    for model in dict.fromkeys(result.gpu.name for result in results):
        alike = [result for result in results if result.gpu.name == model]
        verified = [result for result in alike if result.outcome is Outcome.VERIFIED]
        yield from verified or [result for result in alike if not is_busy(result, facts)] or alike


def _is_the_nodes(found: Finding) -> bool:
    in_layer = found.reason.entry.layer is Layer.KERNEL and not found.reason.has(Trait.IMAGE_CAN_CAUSE)
    return in_layer or found.reason.has(Trait.RUNTIME)


def needing_no_cuda(inspected: Report) -> Report:
    """For what need not hold CUDA code, such as a step's program, which is judged by running it."""
    kept = (found for found in inspected.findings if found.reason is not Reason.NOTHING_TO_JUDGE)
    return concluded(kept, inspected.facts)


def concluded(findings: Iterable[Finding], facts: Facts) -> Report:
    """Put the worst first, keeping the order otherwise. Of each reason, only the worst findings stay."""
    kept: list[Finding] = []
    for found in sorted(findings, key=_gravity):
        if not any(_says_as_much(earlier, found) for earlier in kept):
            kept.append(found)
    return Report(kept[0].verdict if kept else Verdict.PASSED, tuple(kept), facts)


def _gravity(found: Finding) -> tuple[int, int]:
    return -badness(found.verdict), position(found.severity)


def _says_as_much(earlier: Finding, later: Finding) -> bool:
    # Each program has faults of its own, while all of them get the one libcuda.
    adds_nothing = later.severity is Severity.INFO or "libcuda" in later.evidence
    return earlier.reason is later.reason and (
        adds_nothing or earlier.severity is not later.severity or later.message in earlier.message
    )
