"""Runs the kernel on one idle GPU of each model, and tells which GPUs are still idle later."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from gpuvet.collect.host import isolate
from gpuvet.collect.host.driver_sum import driver_sum
from gpuvet.collect.host.isolate import Probe
from gpuvet.collect.host.nvml import read_nvml
from gpuvet.collect.host.stages import Options, sum_result
from gpuvet.collect.host.vectors import Vectors
from gpuvet.model.facts import Facts, Nvml, Outcome, ProbeFailure, Target, VectorAddResult
from gpuvet.rules.targets import can_compute
from gpuvet.rules.workload import why_busy

_MOST_TRIES = 3  # if this many GPUs of one model fail, the image is at fault
_SETTLE_SECONDS, _POLL_SECONDS = 2.0, 0.2  # the driver takes a moment to free what a step held


def add_vectors(facts: Facts, options: Options) -> Facts:
    if not can_compute(facts):
        return replace(facts, vectoradd=())
    gpus = why_busy(facts)
    busy = {} if options.include_busy else {gpu: why for gpu, why in gpus.items() if why}
    idle = [gpu for gpu in gpus if gpu not in busy]
    vectors = Vectors()
    tried: dict[Target, Probe[VectorAddResult]] = {}

    def next_of(model: str) -> Iterator[Probe[VectorAddResult]]:
        chosen = [gpu for gpu in idle if gpu.name == model][:_MOST_TRIES]
        if gpu := next((gpu for gpu in chosen if gpu not in tried), None):
            tried[gpu] = Probe(partial(driver_sum, gpu, vectors))
            yield tried[gpu]

    def retry(result: VectorAddResult | ProbeFailure) -> Iterator[Probe[VectorAddResult]]:
        if isinstance(result, VectorAddResult) and result.outcome is not Outcome.VERIFIED:
            yield from next_of(result.gpu.name)

    first = [probe for model in dict.fromkeys(gpu.name for gpu in idle) for probe in next_of(model)]
    isolate.run(first, options.timeout, retry)
    results = [sum_result(gpu, probe) for gpu, probe in tried.items()]
    return replace(
        facts, vectoradd=(*results, *(VectorAddResult(gpu, Outcome.BUSY, why) for gpu, why in busy.items()))
    )


def still_idle(gpus: Sequence[Target], facts: Facts, options: Options) -> list[Target]:
    """Our pod holds no GPU, so a workload may take one at any time."""
    if options.include_busy:
        return list(gpus)
    until = time.monotonic() + _SETTLE_SECONDS
    while True:
        probe = Probe(partial(read_nvml, options.root))
        isolate.run([probe], options.timeout)
        now = why_busy(replace(facts, nvml=probe.result_or(Nvml)))
        idle = [gpu for gpu in gpus if gpu in now and not now[gpu]]
        if len(idle) == len(gpus) or time.monotonic() >= until:
            return idle
        time.sleep(_POLL_SECONDS)
