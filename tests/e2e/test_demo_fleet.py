"""The five demo nodes, with real pods under the chart's own RBAC."""

import subprocess
import sys
from pathlib import Path

import pytest
from alerts import prometheus
from kube import eventually

pytestmark = pytest.mark.lab

EXPECTED = {
    "healthy": ("true", None, "580.95.05", "13.0", "13000"),
    "mislabelled": ("true", None, "470.129.06", "11.4", "11040"),
    "forward-compat": ("false", "ForwardCompatUnsupported", "450.142.00", "11.0", "11000"),
    "stub": ("false", "StubLibcuda", "550.54.15", "12.4", "12040"),
}


@pytest.fixture(autouse=True)
def settled(kube):
    eventually("four nodes", lambda: kube.wait_until_settled()["nodes"]["total"] == 4)


@pytest.mark.parametrize("node", EXPECTED)
def test_labels_and_conditions(kube, node):
    keys = ("validated", "reason", "driver.version", "cuda.version", "cuda.level")
    assert tuple(map(kube.labels(node).get, keys)) == EXPECTED[node]
    validated, reason = EXPECTED[node][:2]
    conditions = kube.conditions(node)
    assert (conditions["GpuValidated"]["status"].lower(), conditions["GpuValidated"]["reason"]) == (
        validated,
        reason or "Passed",
    )
    assert conditions["GpuLabelsAccurate"]["status"] == ("False" if node == "mislabelled" else "True")
    assert conditions["Ready"]["status"] == "True"
    assert kube.report(node)["bootId"] == kube.node(node)["status"]["nodeInfo"]["bootID"]


def test_the_node_with_no_gpu_is_untouched(kube):
    assert (kube.labels("cpu-only"), kube.report("cpu-only")) == ({}, None)
    assert not [kind for kind in kube.conditions("cpu-only") if kind.startswith("Gpu")]


def test_the_healthy_node_ran_the_kernel_on_eight_gpus_and_through_cupy(kube):
    report = kube.report("healthy")
    assert report["findings"] == []
    assert [result["outcome"] for result in report["facts"]["vectoradd"] + report["facts"]["cupy"]] == [
        "verified"
    ] * 9


def test_the_wrong_label_is_named_and_left_as_it_is(kube):
    assert [f["reason"] for f in kube.report("mislabelled")["findings"]] == ["LabelMismatch", "CupySkipped"]
    assert (
        "nvidia.com/cuda.runtime.minor is '7', measured '4'"
        in kube.conditions("mislabelled")["GpuLabelsAccurate"]["message"]
    )
    assert kube.node("mislabelled")["metadata"]["labels"]["nvidia.com/cuda.runtime.minor"] == "7"


@pytest.mark.parametrize(
    ("node", "path", "through"),
    [
        (
            "forward-compat",
            "/usr/local/cuda/compat/libcuda.so.470.57.02",
            "/etc/ld.so.conf.d/cuda-compat.conf",
        ),
        ("stub", "/usr/local/cuda/lib64/stubs/libcuda.so", "LD_LIBRARY_PATH"),
    ],
)
def test_the_loaders_choice_is_explained(kube, node, path, through):
    (finding,) = kube.report(node)["findings"]
    assert (finding["evidence"]["path"], finding["evidence"]["foundThrough"]) == (path, through)


def test_pods_really_ran_stopped_at_the_broken_stage_and_are_removed(kube):
    def exit_codes(node):
        uid = kube.report(node)["state"]["lastRun"]["podUid"]
        eventually(f"{node}'s pod to go", lambda: uid not in [pod["metadata"]["uid"] for pod in kube.pods()])
        statuses = kube.seen_pods[uid]["status"]["initContainerStatuses"]
        return [s["state"]["terminated"]["exitCode"] for s in statuses if s.get("containerID")]

    assert {node: exit_codes(node) for node in EXPECTED} == {
        "healthy": [0, 0, 0],
        "mislabelled": [0, 0, 0],
        "forward-compat": [0, 1],
        "stub": [0, 1],
    }


def test_kubectl_get_shows_the_fleet(kube):
    header, row = (line.split() for line in kube.kubectl("get", "gv").stdout.splitlines())
    assert dict(zip(header[:-1], row, strict=False)) == {
        "NAME": "default",
        "READY": "False",
        "NODES": "4",
        "PASSED": "2",
        "FAILED": "2",
        "UNKNOWN": "0",
        "PENDING": "0",
        "MISLABELLED": "1",
        "REASON": "StubLibcuda",
    }
    assert kube.kubectl("get", "gnr", "stub", "--no-headers").stdout.split()[:5] == [
        "stub",
        "Failed",
        "StubLibcuda",
        "550.54.15",
        "12.4",
    ]


def test_kubectl_describe_shows_the_event(kube):
    events = kube.kubectl("describe", "node", "forward-compat").stdout.partition("\nEvents:")[2]
    assert any(line.split()[:2] == ["Warning", "ForwardCompatUnsupported"] for line in events.splitlines())


def test_a_real_prometheus_fires_for_the_forward_compat_node_alone(metrics_address, tmp_path):
    def of_nodes():
        found = [alert for alert in alerts() if "node" in alert["labels"]]
        states = {(a["labels"]["alertname"], a["labels"]["node"], a["state"]) for a in found}
        return states if len({name for name, _, _ in states}) >= 3 else None

    with prometheus(metrics_address, tmp_path) as alerts:
        assert eventually("all three alerts", of_nodes) == {
            ("GpuForwardCompatFailure", "forward-compat", "firing"),
            ("GpuNodeValidationFailed", "forward-compat", "pending"),
            ("GpuNodeValidationFailed", "stub", "pending"),
            ("GpuNodeMislabelled", "mislabelled", "pending"),
        }


def test_a_repaired_node_passes_on_request_and_its_series_go(kube, lab, metrics):
    def series():
        return [line for line in metrics() if 'node="stub"' in line]

    assert 'gpuvet_node_validated{node="stub"} 0.0' in series()
    assert (
        'gpuvet_node_finding{check="libcuda",node="stub",reason="StubLibcuda",severity="error"} 1.0'
        in series()
    )
    try:
        subprocess.run([Path(sys.executable).with_name("gpuvet-lab"), "set", "stub", "healthy"], check=True)
        kube.revalidate("node/stub")
        assert kube.wait_for_verdict("stub", "true")["findings"] == []
        assert kube.conditions("stub")["GpuValidated"]["status"] == "True"
        assert 'gpuvet_node_validated{node="stub"} 1.0' in series()
        assert not [line for line in series() if "StubLibcuda" in line or "node_finding" in line]
    finally:
        lab.set_profile("stub", "stub")
        kube.revalidate("node/stub")
        kube.wait_for_verdict("stub", "false", "StubLibcuda")


def test_a_restarted_operator_repeats_no_run_and_rewrites_nothing(kube):
    def versions():
        return [
            kube.get(f"/apis/gpuvet.dev/v1alpha1/gpunodereports/{node}")["metadata"]["resourceVersion"]
            for node in ("healthy", "mislabelled")
        ]

    before, old = versions(), kube.operator()["metadata"]["name"]
    kube.kubectl("delete", "pod", "--namespace=gpuvet", "--selector=app.kubernetes.io/component=operator")
    assert kube.operator()["metadata"]["name"] != old
    # Any run that the restart caused would be over by the time that this later one is.
    last = kube.report("stub")["state"]["lastRun"]["podUid"]
    kube.revalidate("node/stub")
    eventually("the later run", lambda: kube.report("stub")["state"]["lastRun"]["podUid"] != last)
    assert not [pod for pod in kube.pods() if pod["spec"]["nodeName"] in ("healthy", "mislabelled")]
    assert versions() == before
