"""The audit of GPU Feature Discovery's version labels, in both of their generations."""

from collections.abc import Mapping

from gpuvet.reasons import Reason
from gpuvet.report import Check, Finding, finding
from gpuvet.text import plain
from gpuvet.versions import numbers

_WHOLE = None
# Each label, and the part of the version that it holds.
DRIVER_LABELS: dict[str, int | None] = {
    "nvidia.com/cuda.driver-version.full": _WHOLE,
    "nvidia.com/cuda.driver-version.major": 0,
    "nvidia.com/cuda.driver-version.minor": 1,
    "nvidia.com/cuda.driver-version.revision": 2,
    "nvidia.com/cuda.driver.major": 0,
    "nvidia.com/cuda.driver.minor": 1,
    "nvidia.com/cuda.driver.rev": 2,
}
CUDA_LABELS: dict[str, int | None] = {
    "nvidia.com/cuda.runtime-version.full": _WHOLE,
    "nvidia.com/cuda.runtime-version.major": 0,
    "nvidia.com/cuda.runtime-version.minor": 1,
    "nvidia.com/cuda.runtime.major": 0,
    "nvidia.com/cuda.runtime.minor": 1,
}


def audited(driver_version: str | None, cuda_version: str | None) -> dict[str, str]:
    """Return the right value of each label that the measurements can speak for."""
    right: dict[str, str] = {}
    for table, version in ((DRIVER_LABELS, driver_version), (CUDA_LABELS, cuda_version)):
        if version:
            parts = [*version.split("."), "", ""]  # a driver such as 570.26 has an empty revision
            right |= {label: version if part is None else parts[part] for label, part in table.items()}
    return right


def wrong_labels(labels: Mapping[str, str], right: Mapping[str, str]) -> list[str]:
    """A label that is absent is not wrong: they all vanish for a minute when their owner restarts."""
    return [label for label in right if label in labels and not _same(labels[label], right[label])]


def label_findings(labels: Mapping[str, str], driver: str | None, cuda: str | None) -> list[Finding]:
    right = audited(driver, cuda)
    wrong = {label: plain(labels[label], 63) for label in wrong_labels(labels, right)}
    if not wrong:
        return []
    listed = "; ".join(f"{label} is {value!r}, measured {right[label]!r}" for label, value in wrong.items())
    return [
        finding(
            Check.CLUSTER,
            Reason.LABEL_MISMATCH,
            f"{listed}. The driver is {driver}" + (f", which supports CUDA {cuda}." if cuda else "."),
            labels=[{"label": key, "value": value, "measured": right[key]} for key, value in wrong.items()],
        )
    ]


def _same(value: str, measured: str) -> bool:
    return value == measured or (numbers(value) is not None and numbers(value) == numbers(measured))
