"""What holds on any cluster: the lab, kind, or one with real GPUs."""

import json

import pytest
from kube import NAMESPACE, eventually

from gpuvet_operator.api.node import Node

pytestmark = pytest.mark.cluster


def validation(name, spec):
    return {
        "apiVersion": "gpuvet.dev/v1alpha1",
        "kind": "GpuValidation",
        "metadata": {"name": name},
        "spec": spec,
    }


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"interval": "soon"}, "spec.interval"),
        ({"interval": ""}, "spec.interval"),
        ({"interval": "10s"}, "spec.interval"),
        ({"interval": "999999h"}, "spec.interval"),
        ({"interval": 60}, "spec.interval"),
        ({"timeout": "2h", "interval": "3h"}, "spec.timeout"),
        ({"requirements": {"cudaVersion": 12.4}}, "spec.requirements.cudaVersion"),
        ({"requirements": {"cudaCompatibility": "Native"}}, "spec.requirements.cudaCompatibility"),
        (
            {"requirements": {"minDriverVersion": "550.100", "maxDriverVersion": "550.54.15"}},
            "spec.requirements.minDriverVersion",
        ),
        ({"requirements": {"kernelModules": ["$(x)"]}}, "spec.requirements.kernelModules[0]"),
        ({"maxConcurrent": 0}, "spec.maxConcurrent"),
        ({"suspend": "yes"}, "spec.suspend"),
        ({"nodeSelector": {"bad key": "a"}}, "spec.nodeSelector"),
        ({"nodeSelector": {"a": "bad value"}}, "spec.nodeSelector.a"),
        ({"nodeSelector": {"matchLabels": {"a": "b"}}}, "spec.nodeSelector.matchLabels"),
        ({"nodeSelector": {"gpuvet.dev/validated": "true"}}, "spec.nodeSelector"),
        ({"tolerations": [{"key": "a", "operator": "Exists", "value": "b"}]}, "spec.tolerations[0].value"),
        ({"tolerations": [{"value": "b"}]}, "spec.tolerations[0].operator"),
        ({"tolerations": [{"key": "a", "effect": "Never"}]}, "spec.tolerations[0].effect"),
        ({"gpuAccess": {"runtimeClassName": "Bad_Name"}}, "spec.gpuAccess.runtimeClassName"),
        ({"gpuAccess": {"supplementalGroups": [-1]}}, "spec.gpuAccess.supplementalGroups[0]"),
        ({"intervall": "1h"}, "spec.intervall"),
    ],
    ids=str,
)
def test_an_invalid_spec_is_refused_by_field(kube, spec, field):
    done = kube.apply(validation("invalid", spec), "--dry-run=server", check=False)
    assert done.returncode != 0
    assert field in done.stderr


@pytest.mark.parametrize(
    ("spec", "timeout"),
    [
        (None, "5m"),
        ({"interval": "1m", "timeout": "10s"}, "10s"),
        ({"interval": "2m"}, "5m"),
        (
            {
                "interval": "1h30m15s",
                "requirements": {"minDriverVersion": "550.54.15", "maxDriverVersion": "550"},
            },
            "5m",
        ),
    ],
)
def test_a_valid_spec_is_accepted_and_filled_in(kube, spec, timeout):
    stored = json.loads(kube.apply(validation("valid", spec), "--dry-run=server", "-ojson").stdout)["spec"]
    assert (stored["timeout"], stored["maxConcurrent"]) == (timeout, 20)


def test_kubectl_explain(kube):
    eventually(
        "the schema",
        lambda: "RuntimeClass" in kube.kubectl("explain", "gv.spec.gpuAccess", check=False).stdout,
    )


@pytest.mark.parametrize(
    ("question", "allowed"),
    [
        ("patch nodes --subresource=status", "yes"),
        (f"create pods -n {NAMESPACE}", "yes"),
        ("patch nodes", "yes"),  # to lift the start-up taint; the admission policy allows little else
        ("patch customresourcedefinitions/gpuvalidations.gpuvet.dev", "no"),
        ("delete nodes", "no"),
        ("create pods -n default", "no"),
        ("list pods --all-namespaces", "no"),
        (f"create pods --subresource=exec -n {NAMESPACE}", "no"),
        (f"get secrets -n {NAMESPACE}", "no"),
        ("patch gpuvalidations", "no"),
    ],
)
def test_the_operator_may_do_only_what_it_needs(kube, question, allowed):
    account = f"--as=system:serviceaccount:{NAMESPACE}:gpuvet"
    assert kube.kubectl("auth", "can-i", account, *question.split(), check=False).stdout.strip() == allowed


def test_a_node_labelled_as_a_gpu_node_is_measured_and_later_left_as_it_was(kube):
    plain = [
        node.name for node in map(Node.from_json, kube.get("/api/v1/nodes")["items"]) if not node.runs_cuda()
    ]
    if not plain:
        pytest.skip("every node here is a GPU node")
    name, key = plain[0], "nvidia.com/gpu.present"
    before = kube.node(name)["metadata"]["labels"]
    kube.kubectl("label", "--overwrite", "node", name, f"{key}=true")
    try:
        eventually("a verdict", lambda: kube.labels(name))
        report = kube.report(name)
        # kind's nodes see their host's PCI bus, which may hold a GPU that they were not given.
        no_gpu = report["facts"]["kernel"].get("pciGpus") == []
        assert report["reason"] == "NoGpuFound" if no_gpu else report["verdict"] != "Passed"
    finally:
        kube.kubectl(
            "label", "--overwrite", "node", name, f"{key}={before[key]}" if key in before else f"{key}-"
        )
    eventually("its report to go", lambda: kube.report(name) is None)
    assert kube.node(name)["metadata"]["labels"] == before
    assert not [kind for kind in kube.conditions(name) if kind.startswith("Gpu")]
    assert "Ready" in kube.conditions(name)


def test_every_gpu_node_gets_a_verdict_from_a_pod_that_ran(kube):
    names = [
        node.name
        for node in map(Node.from_json, kube.get("/api/v1/nodes")["items"])
        if node.runs_cuda() and node.ready
    ]
    if not names:
        pytest.skip("this cluster has no GPU node")
    for name in names:
        eventually(f"a verdict on {name}", lambda name=name: kube.labels(name), timeout=600)
        assert kube.report(name)["facts"], kube.report(name)["findings"]


def test_a_newer_validation_reports_the_overlap(kube):
    total = eventually("a status", kube.status)["nodes"]["total"]
    kube.apply(validation("newer", {}))
    try:
        status = eventually("a status", lambda: kube.status("newer"))
        assert status["nodes"]["total"] == 0
        assert {c["type"]: c["status"] for c in status["conditions"]} == {
            "Ready": "False",
            "Overlap": str(total > 0),
        }
    finally:
        kube.kubectl("delete", "gv", "newer")
