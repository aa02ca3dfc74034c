"""Metrics are built at scrape time, so a node that recovers or leaves has no series left behind."""

from collections.abc import Callable, Iterable

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from gpuvet import __version__
from gpuvet.reasons import Verdict
from gpuvet_operator import names
from gpuvet_operator.planning.marks import label_faults, labels
from gpuvet_operator.planning.summary import STATES, Fleet

_VALIDATED = {Verdict.PASSED: 1, Verdict.FAILED: 0, Verdict.UNKNOWN: -1}


def _gauge(name: str, meaning: str, *label_names: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"gpuvet_{name}", meaning, labels=label_names)


class FleetCollector(Collector):
    def __init__(self, fleets: Callable[[], list[Fleet]]) -> None:
        self._fleets = fleets

    def collect(self) -> Iterable[Metric]:
        build = _gauge("build_info", "The operator's version.", "version")
        build.add_metric([__version__], 1)
        nodes = _gauge("validation_nodes", "A GpuValidation's nodes in each state.", "validation", "state")
        validated = _gauge("node_validated", "1 if the node passed, 0 if it failed, -1 if unknown.", "node")
        verdict = _gauge("node_verdict", "The verdict and its leading reason.", "node", "verdict", "reason")
        found = _gauge("node_finding", "Each finding on the node.", "node", "check", "reason", "severity")
        wrong = _gauge("node_label_mismatch", "Each NVIDIA label that is wrong.", "node", "label")
        info = _gauge(
            "node_info", "What was measured.", "node", "validation", "driver_version", "cuda_version"
        )
        last_run = _gauge("node_last_run_timestamp_seconds", "When the node was last measured.", "node")
        for fleet in self._fleets():
            validation, counts = fleet.job.validation.name, fleet.counts()
            for state in STATES:
                nodes.add_metric([validation, state], counts[state])
            for member in fleet.members:
                node, record = member.node, member.record
                if record.verdict is None:
                    continue
                validated.add_metric([node], _VALIDATED[record.verdict])
                verdict.add_metric([node, record.verdict, record.reason or ""], 1)
                for series in dict.fromkeys((f.check, f.reason, f.severity) for f in record.findings):
                    found.add_metric([node, *series], 1)
                for fault in label_faults(record):
                    for entry in fault.evidence.get("labels", []):
                        wrong.add_metric([node, entry["label"]], 1)
                marks = labels(record)
                versions = [marks.get(key, "") for key in (names.DRIVER_VERSION, names.CUDA_VERSION)]
                info.add_metric([node, validation, *versions], 1)
                if record.measured_at:
                    last_run.add_metric([node], record.measured_at.timestamp())
        return [build, nodes, validated, verdict, found, wrong, info, last_run]
