"""Upgrading and uninstalling, with real replicas and the real hook, under `restricted` Pod Security."""

import pytest
from fleets import FAILED, GATE, traces
from kube import NAMESPACE, eventually

from gpuvet_lab import tools
from gpuvet_lab.cluster import CHART

pytestmark = pytest.mark.lab

PASSED, BROKEN = ("healthy", "mislabelled"), ("forward-compat", "stub")
TAINTING = "--set=defaultValidation.spec.taint.enabled=true"
KINDS = (
    "all,serviceaccounts,roles,rolebindings,clusterroles,clusterrolebindings,leases,poddisruptionbudgets,"
    "priorityclasses,networkpolicies,validatingadmissionpolicies,validatingadmissionpolicybindings,gpuvet"
)


@pytest.fixture(scope="module", autouse=True)
def installed_again(request, kube):
    yield
    if request.session.items[-1].path != request.path:
        kube.helm("uninstall", "gpuvet", "--ignore-not-found")
        kube.install()
        kube.wait_until_settled()


def helm4(kube, *args, **options):
    return kube.run(tools.helm(4), f"--namespace={NAMESPACE}", *args, **options)


def replicas(kube):
    return {
        pod["metadata"]["uid"]: pod["status"] for pod in kube.pods("app.kubernetes.io/component=operator")
    }


def taints(kube, node):
    return [taint["key"] for taint in kube.node(node)["spec"].get("taints", [])]


def assert_nothing_is_left(lab, kube):
    """Labels must be gone when Helm returns. Pods take a moment longer to stop."""

    def objects():
        ours = "--selector=app.kubernetes.io/name=gpuvet"
        return kube.kubectl("get", KINDS, "--all-namespaces", ours, "--output=name").stdout

    assert [each for each in traces(lab, kube) if not each.startswith("gpuvet-")] == []
    eventually("the release's objects and the hook's to go", lambda: not objects(), 60)
    assert traces(lab, kube) == []
    assert "Ready" in kube.conditions("stub")


def test_an_upgrade_keeps_every_result_and_an_uninstall_leaves_nothing(lab, kube):
    def results():
        reports = {node: kube.report(node) for node in PASSED + BROKEN}
        return {
            node: (kube.labels(node), report["verdict"], node in PASSED and report)
            for node, report in reports.items()
        }

    eventually("four nodes", lambda: kube.wait_until_settled()["nodes"]["total"] == 4)
    before, old, pods = results(), replicas(kube), set(kube.seen_pods)
    # The lab has one image. A new pull policy changes both kinds of pod, as a new tag would.
    changes = ("--reset-then-reuse-values", "--set=image.pullPolicy=Never", TAINTING)
    kube.helm("upgrade", "gpuvet", CHART, "--wait", *changes)
    eventually("the old replicas to go", lambda: not replicas(kube).keys() & old.keys())
    assert [status["containerStatuses"][0]["ready"] for status in replicas(kube).values()] == [True, True]
    # Only a new replica may taint, and it does so after it has tried the failed nodes again.
    eventually("a taint", lambda: any(FAILED in taints(kube, node) for node in BROKEN))
    kube.wait_until_settled()
    ran_on = {pod["spec"]["nodeName"] for uid, pod in list(kube.seen_pods.items()) if uid not in pods}
    assert (results(), ran_on & set(PASSED)) == (before, set())
    for name in ("gpuvet-nodes", "gpuvet-pods"):
        policy = kube.get(f"/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies/{name}")
        assert policy["status"]["typeChecking"] == {}

    kube.kubectl("taint", "node", "stub", f"{GATE}:NoSchedule", "theirs:NoSchedule")
    try:
        kube.helm("uninstall", "gpuvet", "--timeout=90s")
        assert_nothing_is_left(lab, kube)
        assert taints(kube, "stub") == ["theirs"]
    finally:
        kube.kubectl("taint", "node", "stub", "theirs-")


def test_helm_4_waits_for_the_operator_and_not_for_a_bad_node_and_runs_the_hooks(lab, kube):
    kube.helm("uninstall", "gpuvet", "--ignore-not-found")
    image = f"--set=image.repository={lab.image_repository},image.tag={lab.image_tag}"
    helm4(kube, "install", "gpuvet", CHART, image, "--wait", "--timeout=90s")
    eventually("a failed node", lambda: kube.status().get("nodes", {}).get("failed"))
    change = ("--reuse-values", "--set=defaultValidation.spec.interval=2h")
    helm4(kube, "upgrade", "gpuvet", CHART, *change, "--wait", "--timeout=90s")
    eventually("the new spec's status", lambda: kube.status()["observedGeneration"] == 2)
    ready = next(each for each in kube.status()["conditions"] if each["type"] == "Ready")
    assert (ready["status"], ready["reason"]) == ("False", "NodesFailed")
    helm4(kube, "uninstall", "gpuvet", "--timeout=90s")
    assert_nothing_is_left(lab, kube)
