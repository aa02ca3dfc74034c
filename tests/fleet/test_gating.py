"""Taints across a fleet, and leaving, on a real API server with a real scheduler."""

import json

import pytest
from fleets import (
    FAILED,
    GATE,
    LEASE,
    comes_to,
    plugin,
    run_again,
    taint,
    tainted,
    taints,
    traces,
    values,
)
from kube import eventually

pytestmark = pytest.mark.lab


def gating(status):
    return next((c["status"], c["reason"]) for c in status["conditions"] if c["type"] == "Gating")


def test_a_bad_driver_everywhere_taints_no_more_than_the_budget_and_taints_are_still_lifted(fleet, kube):
    fleet.add_nodes(30, "stub")
    fleet.install(values(taint={"enabled": True, "dryRun": True}))
    operator = fleet.start_operator()
    comes_to(kube, failed=30)
    run_again(kube, failed=30)
    eventually("the dry run's list", lambda: kube.status()["taints"]["overBudget"] == 27)
    assert (len(kube.status()["taints"]["wouldTaint"]), tainted(fleet)) == (3, set())

    operator.terminate()
    fleet.install(values(taint={"enabled": True}))
    # It dies having made a taint that it never hears of, which its successor must count.
    operator = fleet.start_operator(env={"POD_NAME": "same-pod"}, wait=False)
    operator.link.kill_after(1, matching=r"^PATCH /api/v1/nodes/[^/ ]+( |$)")
    operator.wait()
    operator = fleet.start_operator(env={"POD_NAME": "same-pod"})
    eventually("the budget to be spent", lambda: kube.status()["taints"]["tainted"] == 3)
    status = run_again(kube, failed=30)
    assert (status["taints"], gating(status)) == (
        {"budget": 3, "tainted": 3, "overBudget": 27, "gated": 0},
        ("False", "BudgetSpent"),
    )
    assert (
        'gpuvet_validation_nodes_over_budget{dry_run="false",validation="default"} 27.0' in operator.metrics()
    )

    cured, *others = first = tainted(fleet)
    fleet.nodes[cured].set_profile("healthy", publish=False)
    kube.revalidate(f"node/{cured}")
    eventually("its place to go to another", lambda: tainted(fleet) - first)
    assert (len(tainted(fleet)), tainted(fleet) & first) == (3, set(others))
    assert sum(w.resource == "nodes" and w.code == 200 for w in fleet.writes()) == 3 + 1 + 1

    # A cordoned node keeps its taint and gives up its place, but not to another cordoned node.
    before = tainted(fleet)
    last_open, *waiting = fleet.nodes.keys() - before - {cured}
    for name in (*waiting, others[0]):
        fleet.api.call("PATCH", f"/api/v1/nodes/{name}", {"spec": {"unschedulable": True}})
    counts = {"budget": 3, "tainted": 4, "overBudget": 0, "gated": 0}
    eventually("the place to go to the open node", lambda: kube.status()["taints"] == counts)
    assert (tainted(fleet), gating(kube.status())) == (before | {last_open}, ("True", "WithinBudget"))
    fleet.api.call("PATCH", f"/api/v1/nodes/{waiting[0]}", {"spec": {"unschedulable": False}})
    eventually("an uncordoned node to count", lambda: kube.status()["taints"] == counts | {"overBudget": 1})


def test_a_bad_validator_image_taints_nothing(fleet, kube):
    for node in fleet.add_nodes(5):
        node.fail_pulls()
    fleet.install(values(taint={"enabled": True, "budget": "100%"}))
    fleet.start_operator()
    comes_to(kube, unknown=5)
    run_again(kube, unknown=5)
    status = run_again(kube, unknown=5)
    assert (status["reason"], gating(status), tainted(fleet)) == (
        "ImagePullFailed",
        ("True", "WithinBudget"),
        set(),
    )


def test_with_the_startup_taint_a_gpu_pod_is_scheduled_only_after_the_pass(fleet, kube):
    node = fleet.add_node("a", taints=[taint(GATE)])
    node.hold()
    fleet.start_operator()
    container = {"name": "job", "image": "x", "resources": {"limits": {"nvidia.com/gpu": 1}}}
    fleet.api.call(
        "POST",
        "/api/v1/namespaces/default/pods",
        {"metadata": {"name": "job"}, "spec": {"containers": [container]}},
    )

    def job():
        return kube.get("/api/v1/namespaces/default/pods/job")

    eventually(
        "the scheduler to refuse it", lambda: "untolerated taint" in str(job()["status"]) and node.pods
    )
    assert "nodeName" not in job()["spec"]
    node.release()
    eventually("it to be placed", lambda: job()["spec"].get("nodeName") == "a")
    assert (kube.labels("a")["validated"], taints(node)) == ("true", [])


def test_the_right_to_patch_node_specs_can_be_withheld_and_the_status_says_when_it_is_missing(fleet, kube):
    def permitted():
        who = "--as=system:serviceaccount:gpuvet:gpuvet"
        return kube.kubectl("auth", "can-i", "patch", "nodes", who, check=False).returncode == 0

    fleet.install()
    eventually("the permission", permitted)
    fleet.install({"gating": {"liftTaints": False}})
    eventually("it to be withdrawn", lambda: not permitted())
    kube.kubectl("patch", "gv", "default", "--type=merge", '--patch={"spec": {"taint": {"enabled": true}}}')
    fleet.add_node("a", taints=[taint(GATE)])
    fleet.start_operator()
    assert gating(comes_to(kube, passed=1)) == ("False", "NotPermitted")


def test_requested_gpus_go_through_the_scheduler_and_a_full_node_is_left_alone(fleet, kube):
    free, full = fleet.add_node("free"), fleet.add_node("full")
    container = {"name": "job", "image": "x", "resources": {"limits": {"nvidia.com/gpu": 8}}}
    job = {"metadata": {"name": "job"}, "spec": {"nodeName": "full", "containers": [container]}}
    fleet.api.call("POST", "/api/v1/namespaces/default/pods", job)
    fleet.install(values(gpuAccess={"mode": "Request"}))
    fleet.start_operator()
    comes_to(kube, passed=1, busy=1)
    assert (kube.report("full")["reason"], kube.report("full")["driverVersion"]) == ("GpuBusy", "580.95.05")
    assert [pod.manifest["spec"]["priority"] for pod in free.pods] == [-100]
    assert [len(pod.manifest["spec"]["initContainers"]) for pod in full.pods] == [1]
    assert "deletionTimestamp" not in kube.get("/api/v1/namespaces/default/pods/job")["metadata"]


@pytest.fixture
def marked(fleet, kube):
    """An operator that has labelled, tainted and reported, and has a pod running."""
    fleet.add_node("good")
    bad = fleet.add_node("bad", "stub", [taint("theirs"), taint(GATE)])
    fleet.install(values(taint={"enabled": True}))
    operator = fleet.start_operator()
    comes_to(kube, passed=1, failed=1)
    run_again(kube, passed=1, failed=1)
    eventually("the taint", lambda: FAILED in taints(bad))
    bad.hold()
    kube.revalidate("node/bad")
    eventually("a pod", kube.pods)
    return operator


def test_a_node_that_leaves_the_selector_loses_all_that_we_wrote(fleet, kube, marked):
    kube.kubectl("patch", "gv", "default", "--type=merge", '--patch={"spec": {"nodeSelector": {"a": "b"}}}')
    eventually("every trace to go", lambda: traces(fleet, kube) == [GATE])
    assert taints(fleet.nodes["bad"]) == ["theirs", GATE]  # the node came with both


def test_cleanup_removes_everything_but_only_once_the_operator_has_stopped(fleet, kube, marked):
    before = sorted(traces(fleet, kube))
    refused = plugin(kube, "cleanup")
    assert (refused.returncode, "the operator is running" in refused.stderr) == (2, True)
    marked.terminate()
    planned = json.loads(plugin(kube, "cleanup", "--dry-run", "-o", "json").stdout)["removals"]
    assert {removal["kind"] for removal in planned} == {
        "node",
        "pod",
        "gpunodereport",
        "lease",
        "gpuvalidation",
    }
    assert sorted(traces(fleet, kube)) == before

    done = plugin(kube, "cleanup")
    assert (done.returncode, len(done.stdout.splitlines())) == (0, len(planned))
    assert f"Removed from node bad: taint {FAILED}, taint {GATE}" in done.stdout
    eventually("every trace to go", lambda: not traces(fleet, kube))
    assert (taints(fleet.nodes["bad"]), "Ready" in kube.conditions("bad")) == (["theirs"], True)
    assert (kube.get(LEASE), kube.status(), plugin(kube, "cleanup").stdout) == (
        None,
        {},
        "Nothing to remove.\n",
    )
