"""Trouble of gpuvet's own costs healthy nodes nothing, on a real API server."""

import json
from datetime import timedelta

from fleets import comes_to, plugin, run_again, values
from kube import GPUVET, NAMESPACE, eventually

from gpuvet_lab.fleet import tally

QUOTA = f"/api/v1/namespaces/{NAMESPACE}/resourcequotas"


def all_labels(fleet, kube):
    return {name: kube.labels(name) for name in fleet.nodes}


def test_a_quota_edited_objects_and_refused_deletions_take_no_pass(fleet, kube):
    nodes = fleet.add_nodes(8)
    fleet.api.call("POST", QUOTA, {"metadata": {"name": "few"}, "spec": {"hard": {"count/pods": "2"}}})
    fleet.install(values(maxConcurrent=4))
    operator = fleet.start_operator()
    comes_to(kube, passed=8)
    assert any(each.code == 403 for each in fleet.writes(operator))
    assert [len(kube.report(node.name)["history"]) for node in nodes] == [1] * 8  # none was ever Unknown
    labels = all_labels(fleet, kube)

    fleet.api.call("PATCH", f"{QUOTA}/few", {"spec": {"hard": {"count/pods": "0"}}})
    eventually("the new quota", lambda: kube.get(f"{QUOTA}/few")["status"]["hard"] == {"count/pods": "0"})
    kube.revalidate("gpuvalidation/default")
    blocked = 'gpuvet_validation_blocked_nodes{cause="Quota",validation="default"} 8'
    eventually("the operator to blame itself", lambda: blocked in operator.metrics(), 60)
    assert all_labels(fleet, kube) == labels
    assert "exceeded quota" in kube.report(nodes[0].name)["findings"][0]["message"]

    # Every pod now stays, and there are twice as many nodes as may run at once.
    operator.link.refuse(403, matching="^DELETE .*/pods/")
    fleet.api.call("DELETE", f"{QUOTA}/few")
    eventually("eight pods that stay", lambda: "gpuvet_operator_undeletable_pods 8" in operator.metrics(), 60)
    eventually("eight new passes", lambda: kube.status()["nodes"]["passed"] == 8)
    operator.link.restore()
    comes_to(kube, passed=8)

    failed = {"verdict": "Failed", "reason": "GpuLost", "findings": []}
    edits = (failed, {"findings": None, "state": {"lastRun": 1}}, {"measuredAt": "9999-12-31T23:59:59Z"})
    for node, status in zip(nodes, edits, strict=False):
        fleet.api.call("PATCH", f"{GPUVET}/gpunodereports/{node.name}", {"status": status})
    conditions = [{"type": "Ready", "status": "True"}]
    fleet.api.call("PATCH", f"{GPUVET}/gpuvalidations/default/status", {"status": {"conditions": conditions}})
    eventually(
        "the report to be mended",
        lambda: "lastRun" in (s := kube.report(nodes[1].name)["state"]) and s["lastRun"] != 1,
    )
    run_again(kube, passed=8)
    assert (all_labels(fleet, kube), operator.exit_code) == (labels, None)


def test_a_failure_whose_report_is_refused_or_garbled_still_takes_the_label(fleet, kube):
    refused, odd = fleet.add_nodes(2)
    operator = fleet.start_operator()
    comes_to(kube, passed=2)
    operator.link.refuse(403, matching=f"^PATCH .*/gpunodereports/{refused.name}")
    refused.set_profile("ecc", publish=False)
    odd.hold()
    kube.revalidate("gpuvalidation/default")
    eventually("the label", lambda: kube.labels(refused.name)["validated"] == "false")

    def running():
        return next(
            (p for p in kube.pods() if p["spec"]["nodeName"] == odd.name and "running" in str(p)), None
        )

    pod = eventually("a running pod", running)
    found = {"check": "cluster", "reason": "Stale", "severity": "error", "message": "m", "fix": "f"}
    message = json.dumps(
        {"schema": 1, "verdict": "Failed", "findings": [found | {"evidence": {"x": float("nan")}}]}
    )
    stages = pod["status"]["initContainerStatuses"]
    stages[0] |= {"started": False, "state": {"terminated": {"exitCode": 1, "message": message}}}
    path = f"/api/v1/namespaces/{NAMESPACE}/pods/{pod['metadata']['name']}/status"
    fleet.api.call("PATCH", path, {"status": {"phase": "Failed", "initContainerStatuses": stages}})
    report = kube.wait_for_verdict(odd.name, "false", "ValidatorError")
    assert (report["verdict"], report["findings"][0]["severity"]) == ("Failed", "error")


def test_a_second_release_stands_down_and_its_uninstall_leaves_the_fleet_alone(fleet, kube):
    nodes = fleet.add_nodes(2)
    first = fleet.start_operator()
    comes_to(kube, passed=2)
    # The same account, with the chart's rights in a second namespace.
    fleet.api.call("POST", "/api/v1/namespaces", {"metadata": {"name": "second"}})
    for kind in ("roles", "rolebindings"):
        body = kube.get(f"/apis/rbac.authorization.k8s.io/v1/namespaces/{NAMESPACE}/{kind}/gpuvet")
        path = f"/apis/rbac.authorization.k8s.io/v1/namespaces/second/{kind}"
        fleet.api.call("POST", path, body | {"metadata": {"name": "gpuvet"}})
    try:
        settings = json.dumps({"namespace": "second", "image": "another:1"})
        second = fleet.start_operator(env={"GPUVET_VALIDATOR": settings})
        [event] = eventually("its event", lambda: kube.get("/api/v1/namespaces/second/events")["items"])
        assert (event["reason"], f"namespace {NAMESPACE}" in event["message"]) == ("StandingDown", True)
        assert f'gpuvet_operator_standing_down{{active_namespace="{NAMESPACE}"}} 1' in second.metrics()
        assert "gpuvet_node_validated{" not in second.metrics()
        run_again(kube, passed=2)
        hook = plugin(kube, "cleanup", "--namespace=second", "--after-uninstall-of=gpuvet")
        assert f"left to the release in the namespace {NAMESPACE}" in hook.stdout
        assert tally(fleet.writes(second, leases=True)) == {"create events": 1}
        assert [(len(node.pods), kube.labels(node.name)["validated"]) for node in nodes] == [(2, "true")] * 2

        first.terminate()
        fleet.api.call(
            "DELETE", f"/apis/coordination.k8s.io/v1/namespaces/{NAMESPACE}/leases/gpuvet-operator"
        )
        eventually("the second to take over", lambda: "gpuvet_operator_leader 1" in second.metrics())
        second.kill()
    finally:
        fleet.api.call("DELETE", "/apis/coordination.k8s.io/v1/namespaces/second/leases")


def test_so_does_a_second_release_in_the_same_namespace(fleet, kube):
    fleet.add_node("a")
    fleet.start_operator()
    comes_to(kube, passed=1)
    second = fleet.start_operator(env={"DEPLOYMENT_NAME": "second-gpuvet"})
    standing_down = f'gpuvet_operator_standing_down{{active_namespace="{NAMESPACE}"}} 1'
    eventually("it to stand down", lambda: standing_down in second.metrics())
    hook = plugin(kube, "cleanup", f"--namespace={NAMESPACE}", "--after-uninstall-of=second-gpuvet")
    assert hook.stdout.startswith("Nothing to remove.\nThe nodes and reports are left to")
    assert tally(fleet.writes(second, leases=True)) == {"create events": 1}


def test_a_slow_clock_and_a_spec_that_cannot_be_read_change_no_verdict(fleet, kube):
    node = fleet.add_node("a")
    node.clock_skew = timedelta(hours=-5)
    fleet.install(values(workloads=[{"name": "app", "image": "app:1"}]))
    operator = fleet.start_operator()
    eventually("the workload to run", lambda: any(p["status"]["phase"] == "Running" for p in kube.pods()))
    fleet.api.call("PATCH", "/api/v1/nodes/a", {"metadata": {"labels": {"nvidia.com/gpu.count": "3"}}})
    eventually("a plan since", lambda: kube.report("a")["findings"])
    assert kube.report("a")["workloads"] == []  # it has not timed out

    operator.terminate()
    field = "properties/spec/properties/gpuAccess/properties/mode/enum"
    crd, path = ("crd", "gpuvalidations.gpuvet.dev"), f"/spec/versions/0/schema/openAPIV3Schema/{field}/0"
    kube.kubectl(
        "patch", *crd, "--type=json", "-p", json.dumps([{"op": "add", "path": path, "value": "Later"}])
    )
    try:
        later = ("patch", "gv", "default", "--type=merge", "-p", '{"spec": {"gpuAccess": {"mode": "Later"}}}')
        eventually("a later version's spec", lambda: kube.kubectl(*later, check=False).returncode == 0)
        operator = fleet.start_operator()
        at_rest = (
            "quarantines_available 1",
            "queued_nodes 0",
            'unreadable_objects{resource="gpuvalidations"} 1',
        )
        eventually("it to rest", lambda: all(map(operator.metrics().count, at_rest)))
        assert (fleet.writes(operator), kube.labels("a")["validated"]) == ([], "true")
    finally:
        kube.kubectl("patch", *crd, "--type=json", "-p", json.dumps([{"op": "remove", "path": path}]))
