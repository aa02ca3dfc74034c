"""Product, count, memory, compute capability and capacity, against labels as NVIDIA's tools publish them."""

from dataclasses import replace

import pytest
from machines import check, machine_in

from gpuvet.model.facts import Model
from gpuvet.model.report import Report
from gpuvet.rules.labels import label_findings

H100 = Model("NVIDIA H100 80GB HBM3", 8, 81559, "9.0")


def wrong(labels, models, capacity=None):
    findings = label_findings(
        {f"nvidia.com/{key}": value for key, value in labels.items()}, None, None, models, capacity
    )
    return {
        e["label"].removeprefix("nvidia.com/"): e["measured"] for f in findings for e in f.evidence["labels"]
    }


@pytest.mark.parametrize(
    ("labels", "capacity", "found"),
    [
        ({"gpu.product": "NVIDIA-A100-SXM4-80GB"}, 8, {"gpu.product": "NVIDIA-H100-80GB-HBM3"}),
        ({"gpu.product": "NVIDIA-H100"}, 8, {"gpu.product": "NVIDIA-H100-80GB-HBM3"}),
        (
            {"gpu.product": "NVIDIA-H100-80GB-HBM3-MIG-1g.10gb"},
            56,
            {"gpu.product": "NVIDIA-H100-80GB-HBM3"},
        ),
        ({"gpu.count": "4", "gpu.memory": "40960"}, 8, {"gpu.count": "8", "gpu.memory": "81559"}),
        ({"gpu.count": "many", "gpu.memory": ""}, 8, {"gpu.count": "8", "gpu.memory": "81559"}),
        ({"gpu.compute.major": "8", "gpu.compute.minor": "0"}, 8, {"gpu.compute.major": "9"}),
        ({}, 7, {"gpu": "8"}),
        ({"gpu.replicas": "1"}, 16, {"gpu": "8"}),
        ({"gpu.replicas": "4"}, 40, {"gpu": "32"}),
        ({"gpu.memory": "81920"}, 8, {}),
        ({}, 32, {}),
        ({"gpu.replicas": "4"}, 14, {}),
        ({}, 0, {}),
    ],
)
def test_each_label_and_the_capacity(labels, capacity, found):
    assert wrong(labels, [H100], capacity) == found


def test_under_mig_the_count_and_capacity_are_of_instances():
    cut = [replace(H100, mig_instances=7)]
    single = {"gpu.product": "NVIDIA-H100-80GB-HBM3-MIG-1g.10gb", "gpu.memory": "9984", "gpu.replicas": "1"}
    assert wrong(single | {"gpu.count": "56"}, cut, 56) == {}
    assert wrong(single | {"gpu.count": "8"}, cut, 8) == {"gpu.count": "56", "gpu": "56"}
    assert wrong({"gpu.count": "999"}, cut) == {"gpu.count": "8"}
    assert (
        wrong({"gpu.product": "NVIDIA-H100-80GB-HBM3-MIG-INVALID", "gpu.count": "0", "gpu.memory": "0"}, cut)
        == {}
    )


def test_nothing_is_audited_against_gpus_that_were_not_measured():
    assert wrong({"gpu.product": "x", "gpu.count": "3"}, [], 5) == {}
    assert wrong({"gpu.memory": "1", "gpu.compute.major": "1"}, [Model("GH200", 1)]) == {}


NODES = {
    "plain": ("healthy", {}),
    "before driver 510": ("mislabelled", {"node": {"labels": {"nvidia.com/cuda.runtime.minor": "4"}}}),
    "time-sliced": ("time-sliced", {}),
    "time-sliced and renamed": ("time-sliced", {"node": {"rename": True}}),
    "MPS": ("time-sliced", {"node": {"sharing": "mps"}}),
    "DRA": ("healthy", {"node": {"dra": True}}),
    "MIG, single": ("healthy", {"gpus": {"count": 2, "mig": 3}}),
    "MIG, mixed": ("healthy", {"gpus": {"count": 3, "at": {0: {"mig": 2}}}}),
    "MIG, no strategy": ("healthy", {"gpus": {"count": 2, "mig": 3}, "node": {"mig_strategy": "none"}}),
    "mixed models": ("healthy", {"gpus": {"count": 3, "at": {0: {"model": "t4"}}}}),
    "GH200": ("gh200", {}),
}


@pytest.mark.parametrize(("base", "overrides"), NODES.values(), ids=NODES)
def test_what_feature_discovery_publishes_raises_no_alarm(tmp_path, base, overrides):
    machine = machine_in(tmp_path, base, **overrides)
    facts, profile = Report.from_json(check(machine)).facts, machine.profile
    assert facts.models
    assert "nvidia.com/gpu.product" in profile.node_labels
    assert (
        label_findings(
            profile.node_labels, facts.driver_version, facts.cuda_version, facts.models, profile.gpu_capacity
        )
        == []
    )


@pytest.mark.parametrize("product", ["Orin", "Orin-nvgpu", "Orin-SHARED"])
def test_a_jetsons_labels_say_unknown_for_the_driver_and_are_not_wrong(tmp_path, product):
    facts = Report.from_json(check(machine_in(tmp_path, "jetson"))).facts
    parts = ("driver.major", "driver.minor", "driver.rev", "driver-version.major", "driver-version.revision")
    labels = {f"nvidia.com/cuda.{part}": "unknown" for part in parts} | {
        "nvidia.com/cuda.driver-version.full": "unknown.unknown.unknown",
        "nvidia.com/cuda.runtime-version.full": facts.cuda_version,
        "nvidia.com/gpu.product": product,
    }
    measured = (facts.driver_version, facts.cuda_version, facts.models)
    assert (None in measured, label_findings(labels, *measured)) == (False, [])
    false = {"nvidia.com/cuda.driver.major": "470", "nvidia.com/gpu.product": "Xavier"}
    [found] = label_findings(labels | false, *measured)
    assert [entry["label"] for entry in found.evidence["labels"]] == list(false)
