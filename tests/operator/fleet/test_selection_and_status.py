import json
import re
import subprocess
from datetime import timedelta

import pytest
from prometheus_client.parser import text_string_to_metric_families
from world import CONFIG, START, World, node_json, validation_json

from gpuvet_lab import tools
from gpuvet_operator.api.names import pod_name
from gpuvet_operator.api.node import Node
from gpuvet_operator.api.validation import Validation
from gpuvet_operator.controller.metrics import FleetCollector
from gpuvet_operator.fleet.ownership import fleets
from gpuvet_operator.fleet.status import validation_status
from gpuvet_operator.pods.job import Job


def selects(node, **spec):
    return Validation.from_json(validation_json(**spec)).selects(Node.from_json(node))


@pytest.mark.parametrize(
    ("labels", "capacity", "selected"),
    [
        ({}, {"cpu": "4"}, False),
        ({"nvidia.com/gpu.present": "false"}, {"amd.com/gpu": "1"}, False),
        ({"feature.node.kubernetes.io/pci-0302_10de.present": "true"}, {}, True),
        ({}, {"nvidia.com/gpu": "0"}, False),
        ({}, {"nvidia.com/gpu.shared": "40"}, True),
        ({}, {"nvidia.com/mig-1g.10gb": "7"}, True),
        ({"nvidia.com/gpu.workload.config": "vm-vgpu"}, {"nvidia.com/gpu": "1"}, False),
        ({"kubernetes.io/os": "windows"}, {"nvidia.com/gpu": "1"}, False),
    ],
)
def test_which_nodes_are_gpu_nodes(labels, capacity, selected):
    assert selects(node_json(labels=labels, capacity=capacity)) is selected


def test_a_selector_never_takes_in_a_node_with_no_gpu():
    assert not selects(node_json(labels={"zone": "a"}), nodeSelector={"zone": "a"})


@pytest.mark.parametrize(
    ("tolerations", "selected"),
    [
        (None, True),
        ([], False),
        ([{"operator": "Exists"}], True),
        ([{"key": "team", "value": "a"}], True),
        ([{"key": "team", "value": "b"}], False),
        ([{"key": "team", "operator": "Exists", "effect": "NoExecute"}], False),
    ],
)
def test_tolerations(tolerations, selected):
    node = node_json()
    node["spec"]["taints"] = [
        {"key": "team", "value": "a", "effect": "NoSchedule"},
        {"key": "node.kubernetes.io/not-ready", "effect": "NoExecute"},
    ]
    assert selects(node, tolerations=tolerations) is selected


@pytest.mark.parametrize(
    ("access", "existing", "chosen"),
    [
        ({}, ["nvidia"], "nvidia"),
        ({}, ["kata"], None),
        ({"runtimeClassName": ""}, ["nvidia"], None),
        ({"runtimeClassName": "gpu"}, [], "gpu"),
    ],
)
def test_the_runtime_class(access, existing, chosen):
    world = World(gpuAccess=access)
    world.runtime_classes = existing
    assert world.settle().pod["spec"].get("runtimeClassName") == chosen


def test_pod_names_are_valid_and_distinct_for_long_node_names():
    names = {pod_name("a" * 42 + "." + "b" * 200 + last) for last in "xy"}
    assert len(names) == 2
    assert all(re.fullmatch(r"[a-z][-a-z0-9]{0,61}[a-z0-9]", name) for name in names)


def fleet_of(worlds):
    nodes, records = [], {}
    for name, world in worlds.items():
        nodes.append(Node.from_json(world.node | {"metadata": world.node["metadata"] | {"name": name}}))
        if world.record:
            records[name] = world.record
    return fleets([World().job], nodes, records)


@pytest.fixture
def worlds(measured):
    mislabelled = World()
    mislabelled.labels["nvidia.com/cuda.runtime.minor"] = "7"
    return {
        "good": World().run(measured("healthy")),
        "mislabelled": mislabelled.run(measured("mislabelled")),
        "stub": World().run(measured("stub"), "libcuda"),
        "busy-1": World().run(measured("all busy")),
        "busy-2": World().run(measured("all busy")),
        "new": World().settle(),
    }


def test_the_status_counts_nodes_and_a_failure_leads(worlds):
    status = validation_status(fleet_of(worlds)[0], START)
    assert status["nodes"] == {
        "total": 6,
        "passed": 2,
        "failed": 1,
        "unknown": 2,
        "pending": 1,
        "mislabelled": 1,
        "busy": 2,
    }
    assert (status["reason"], status["reasons"]) == ("StubLibcuda", {"StubLibcuda": 1, "GpuBusy": 2})
    assert status["driverVersions"] == {"580.95.05": 3, "470.129.06": 1, "550.54.15": 1}
    assert [node["name"] for node in status["failingNodes"]] == ["stub"]


@pytest.mark.parametrize(
    ("names", "ready"),
    [
        ([], ("False", "NoNodes")),
        (["good", "mislabelled"], ("True", "AllNodesPassed")),
        (["good", "new"], ("Unknown", "Validating")),
        (["good", "busy-1"], ("Unknown", "NodesBusy")),
        (["stub", "new"], ("False", "NodesFailed")),
    ],
)
def test_ready(worlds, names, ready):
    condition = validation_status(fleet_of({name: worlds[name] for name in names})[0], START)["conditions"][0]
    assert (condition["status"], condition["reason"]) == ready


def test_a_passed_node_with_an_unanswered_request_is_pending(worlds):
    assert fleet_of({"good": worlds["good"].request()})[0].counts()["pending"] == 1


def test_the_status_stays_small_with_5000_failing_nodes(worlds):
    status = validation_status(fleet_of({f"{n:0253}": worlds["stub"] for n in range(5000)})[0], START)
    assert (status["nodes"]["failed"], len(status["failingNodes"])) == (5000, 50)
    assert len(json.dumps(status)) < 40_000


def test_the_older_validation_owns_a_node_and_the_newer_reports_the_overlap():
    bodies = [validation_json("a-newer", START + timedelta(seconds=1)), validation_json("older")]
    jobs = [Job.resolve(Validation.from_json(body), CONFIG, []) for body in bodies]
    newer, older = (
        validation_status(fleet, START) for fleet in fleets(jobs, [Node.from_json(node_json())], {})
    )
    assert (newer["nodes"]["total"], older["nodes"]["total"]) == (0, 1)
    assert (newer["conditions"][1]["status"], older["conditions"][1]["status"]) == ("True", "False")
    assert "older (1)" in newer["conditions"][1]["message"]


def test_metrics(worlds):
    text = FleetCollector(lambda: fleet_of(worlds)).text()
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def value(*series):
        return next((s.value for s in samples if (s.name, s.labels) == series), None)

    assert [value("gpuvet_node_validated", {"node": n}) for n in ("good", "stub", "busy-1", "new")] == [
        1,
        0,
        -1,
        None,
    ]
    assert value(
        "gpuvet_node_finding",
        {"node": "stub", "check": "libcuda", "reason": "StubLibcuda", "severity": "error"},
    )
    assert value(
        "gpuvet_node_label_mismatch", {"node": "mislabelled", "label": "nvidia.com/cuda.runtime.minor"}
    )
    assert value("gpuvet_validation_nodes", {"validation": "default", "state": "unknown"}) == 2
    subprocess.run([tools.promtool(), "check", "metrics"], input=text.encode(), check=True)
