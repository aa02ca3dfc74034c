"""A Python job can exit 0 without ever using the GPU, because its framework falls back to the CPU."""

import re

from gpuvet.model.process import Ending
from gpuvet.model.reasons import Trait, Verdict
from gpuvet.model.report import Check, Finding, Report

_FRAMEWORK = re.compile(r"(?:py|lib)?torch|tensorflow(?:-gpu)?|jaxlib|jax-cuda\d+-\w+|onnxruntime-gpu")
# PyTorch prints these only when it was asked for a GPU. TensorFlow warns whether or not one is wanted.
_WARNINGS = (
    b"UserWarning: CUDA initialization: ",
    b"is not compatible with the current PyTorch installation",
)


def warned_of_fallback(ending: Ending) -> bool:
    return any(warning in output for warning in _WARNINGS for output in (ending.stdout, ending.stderr))


def fallback_causes(live: Report) -> list[Finding]:
    """Those findings from before the run that keep the job's framework off the GPU."""
    inputs = live.facts.inspection.inputs if live.facts.inspection else ()
    has_framework = any(_is_framework(file.distribution) for needs in inputs for file in needs.files)

    def keeps_it_off(found: Finding) -> bool:
        if found.check is Check.PROGRAM:
            return bool(found.evidence.get("cpuOnly")) or (
                found.verdict is Verdict.FAILED and _is_framework(found.evidence.get("distribution"))
            )
        stops_cuda = found.reason.has(Trait.STOPS_CUDA) or not live.facts.cuda_starts
        return has_framework and found.verdict is Verdict.FAILED and stops_cuda

    return list(filter(keeps_it_off, live.findings))


def _is_framework(distribution: object) -> bool:
    name = str(distribution).partition(" ")[0].lower().replace("_", "-")
    return _FRAMEWORK.fullmatch(name) is not None
