"""Each of the fleet's tools does what fault tests rely on."""

import json

import pytest
from kube import NAMESPACE, eventually

from gpuvet_lab.fleet import tally

pytestmark = pytest.mark.lab

PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"


def start_pod(fleet, name, node, gpus=0):
    """Make a pod of one stage, so that the kubelets are tested with no operator. Return a look at it."""
    stage = {"name": "driver", "image": "x", "command": ["python3", "-m", "gpuvet.pod.stage", "driver"]}
    done = {"name": "done", "image": "x", "resources": {"limits": {"nvidia.com/gpu": gpus}}}
    spec = {"nodeName": node, "restartPolicy": "Never", "initContainers": [stage], "containers": [done]}
    fleet.api.call("POST", "/api/v1/namespaces/default/pods", {"metadata": {"name": name}, "spec": spec})
    return lambda: fleet.api.get(f"/api/v1/namespaces/default/pods/{name}")


def reaches(fleet, pod, state):
    def look():
        return (pod()["status"].get("initContainerStatuses") or [{}])[0].get("state", {}).get(state)

    fleet.wait_for(f"the stage to be {state}", look, 30)
    return look()


def test_nodes_are_realistic_and_can_be_changed(fleet):
    node = fleet.add_node("a")
    first = node.get()
    assert 24_000 < len(json.dumps(first, separators=(",", ":"))) < 28_000
    assert first["status"]["allocatable"]["nvidia.com/gpu"] == "8"
    assert "taints" not in first["spec"]

    node.reboot()
    node.set_ready(False)
    node.set_profile("cpu-only")
    now = node.get()
    assert now["status"]["nodeInfo"]["bootID"] != first["status"]["nodeInfo"]["bootID"]
    assert [c["status"] for c in now["status"]["conditions"]] == ["False"] * 4
    assert [taint["key"] for taint in now["spec"]["taints"]] == ["node.kubernetes.io/not-ready"]
    assert "nvidia.com/gpu.present" not in now["metadata"]["labels"]

    node.recreate()
    assert node.get()["metadata"]["uid"] != first["metadata"]["uid"]


def test_a_pod_waits_for_its_image_is_held_and_ends_with_the_real_stages_words(fleet):
    node = fleet.add_node("a")
    node.fail_pulls()
    node.hold()
    pod = start_pod(fleet, "p", "a")
    fleet.wait_for("the pull to fail", lambda: "ImagePullBackOff" in json.dumps(pod()["status"]))
    node.fail_pulls(False)
    reaches(fleet, pod, "running")
    node.release()

    assert "580.95.05" in reaches(fleet, pod, "terminated")["message"]
    assert pod()["status"]["phase"] == "Succeeded"
    assert json.loads(fleet.kubectl("logs", "p", "--container=driver"))["facts"]


def test_deletions_stick_reboots_end_pods_and_every_pod_is_recorded(fleet):
    node = fleet.add_node("a")
    node.hold()
    node.stick_deletions()
    stuck, lost = start_pod(fleet, "stuck", "a"), start_pod(fleet, "lost", "a")
    reaches(fleet, stuck, "running")
    reaches(fleet, lost, "running")
    fleet.kubectl("delete", "pod", "stuck", "--wait=false")
    node.reboot()

    assert reaches(fleet, lost, "terminated")["exitCode"] == 255
    assert stuck()["metadata"]["deletionTimestamp"]
    node.stick_deletions(False)
    fleet.wait_for("the pod to go", lambda: not stuck())
    assert ([pod.name for pod in node.pods], node.most_pods) == (["stuck", "lost"], 2)


def test_gpus_are_scheduled_and_counted(fleet):
    fleet.add_node("a").hold()
    reaches(fleet, start_pod(fleet, "first", None, gpus=8), "running")
    second = start_pod(fleet, "second", "a", gpus=1)

    fleet.wait_for("a refusal", lambda: second()["status"].get("reason") == "UnexpectedAdmissionError")


def test_the_operator_judges_nodes_under_the_charts_rbac_and_is_measured(fleet, kube):
    fleet.add_node("good")
    fleet.add_node("bad", "wrong-result")
    operator = fleet.start_operator()

    assert "H100" in json.dumps(kube.wait_for_verdict("good", "true"))
    kube.wait_for_verdict("bad", "false", "WrongResult")
    assert tally(fleet.writes(operator))["create pods"] >= 2
    assert ("pods/log", 200) in {(each.resource, each.code) for each in fleet.requests(operator)}
    assert "gpuvet_" in operator.metrics()
    assert operator.cpu_seconds > 0.1
    assert operator.peak_rss > 20 << 20
    assert operator.terminate() == 0


def test_operators_run_side_by_side_and_take_signals(fleet):
    one, other = fleet.start_operator(wait=False), fleet.start_operator(direct=True)
    one.wait_until_ready()
    one.pause()
    assert (one.get("/healthz", timeout=0.3)[0], other.probe("liveness")) == (0, True)
    one.resume()
    assert one.probe("liveness")

    assert (one.kill(), other.exit_code) == (137, None)
    assert len(fleet.requests(one)) > 0 < len(fleet.requests(other)) < len(fleet.requests())


def test_a_rotated_token_replaces_one_that_is_revoked(fleet):
    operator = fleet.start_operator(wait=False)
    file = fleet.kubeconfig.parent / "operators" / operator.name / "serviceaccount/token"

    def accepted(token):
        review = {"spec": {"token": token}}
        reply = fleet.api.call("POST", "/apis/authentication.k8s.io/v1/tokenreviews", review)
        return reply["status"].get("authenticated", False)

    old = file.read_text()
    operator.rotate_token()

    assert accepted(file.read_text())
    eventually("the old token to be refused", lambda: not accepted(old))


def test_the_link_refuses_requests_and_kills_after_a_write(fleet, kube):
    operator = fleet.start_operator()
    operator.link.refuse(429, count=1, matching=r"^POST \S*/pods")
    operator.link.kill_after(1, matching=r"^POST \S*/pods")
    fleet.add_node("a").hold()

    assert operator.wait() == 137
    assert len(operator.link.refused) == 1
    assert operator.link.fatal_write.startswith(f"POST {PODS}")
    assert len(kube.pods()) == 1
    eventually("the audit log", lambda: tally(fleet.writes())["create pods"] == 1)


def test_a_held_link_passes_nothing_until_it_is_restored(fleet, kube):
    operator = fleet.start_operator()
    operator.link.hold()
    node = fleet.add_node("a")
    reaches(fleet, start_pod(fleet, "meanwhile", "a"), "terminated")
    assert [pod.name for pod in node.pods] == ["meanwhile"]

    operator.link.restore()
    kube.wait_for_verdict("a", "true")


def test_a_watch_that_was_cut_off_finds_its_history_gone(fleet, kube):
    gone = fleet.add_node("gone")
    operator = fleet.start_operator()
    kube.wait_for_verdict("gone", "true")
    operator.link.cut()
    gone.delete()
    fleet.compact()
    operator.link.restore()

    fleet.wait_for("410 Gone", lambda: operator.link.expired, 60)
    fleet.add_node("new")
    reaches(fleet, start_pod(fleet, "after", "new"), "terminated")  # the kubelets are back too
