"""Counts each GPU's hardware failures. Two are separate only if the GPU recovered between them."""

from collections.abc import Collection, Mapping
from datetime import datetime, timedelta

from gpuvet.model.report import Finding
from gpuvet_operator.api.record import GpuFaults

FAILURES_TO_QUARANTINE = 3
WINDOW = timedelta(days=7)


def count_faults(
    before: Collection[GpuFaults], failing: Mapping[str, Finding], recovered: Collection[str], at: datetime
) -> tuple[tuple[GpuFaults, ...], list[str]]:
    """Return the counts after a run, and the GPUs whose new failure is one too many."""
    known = {each.uuid: each for each in before}
    counts, too_often = [], []
    for uuid in sorted({*known, *failing}):
        earlier = known.get(uuid, GpuFaults(uuid))
        began = tuple(start for start in earlier.began if at - start < WINDOW)
        if uuid in failing and not earlier.ongoing:
            began = (*began, at)[-FAILURES_TO_QUARANTINE:]
            too_often += [uuid] * (len(began) == FAILURES_TO_QUARANTINE)
        ongoing = uuid in failing or (earlier.ongoing and uuid not in recovered and bool(began))
        if began or ongoing:
            counts.append(GpuFaults(uuid, began, ongoing))
    return tuple(counts), too_often
