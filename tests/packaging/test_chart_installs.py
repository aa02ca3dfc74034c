"""The packaged chart through each way of installing it, on a real API server that starts with no CRD.

No controller runs the Deployment here, so the fleet starts the operator from it, and runs the hooks' Jobs.
tests/e2e has the pods.
"""

import json
import re
import shutil
from datetime import UTC, datetime
from operator import itemgetter
from pathlib import Path

import pytest
import yaml
from fleets import FAILED, comes_to, plugin, run_again, taints, traces
from kube import GPUVET, NAMESPACE, Kube, eventually

from gpuvet import __version__
from gpuvet_lab import tools
from gpuvet_lab.cluster import CHART
from gpuvet_lab.fleet import Fleet

pytestmark = pytest.mark.lab

DEPLOYMENT = f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments/gpuvet"
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
RELEASED = Path(__file__).parents[1] / "chart/released"
VALUES = {
    "image": {"repository": "localhost/gpuvet"},
    "defaultValidation": {
        "spec": {
            "taint": {"enabled": True},
            "tolerations": [{"operator": "Exists"}],
            # It selects no node, and is here for what the API server might add to a list's items.
            "workloads": [
                {
                    "name": "a",
                    "image": "a",
                    "nodeSelector": {"a": "b"},
                    "steps": [{"name": "a", "command": ["a"]}],
                }
            ],
        }
    },
}


@pytest.fixture(scope="module")
def control_plane():
    with Fleet() as fleet:
        yield fleet


@pytest.fixture
def fleet(control_plane):
    control_plane.kubectl("delete", "crd", "--all")
    control_plane.hooks.logs.clear()
    yield control_plane
    print(*control_plane.hooks.logs)  # pytest shows this if the test failed
    control_plane.reset()


@pytest.fixture
def kube(fleet, tmp_path):
    return Kube(fleet.kubeconfig, None, tmp_path)


@pytest.fixture
def helm(kube, tmp_path):
    """Runs a command of Helm 3 or 4 on the archive that the same Helm has packaged."""
    values = tmp_path / "values.json"
    values.write_text(json.dumps(VALUES))
    archive = tmp_path / f"gpuvet-{__version__}.tgz"

    def helm(major, command, *args):
        if not archive.exists():
            kube.run(tools.helm(major), "package", CHART, f"--destination={tmp_path}")
        options = (f"--namespace={NAMESPACE}", f"--values={values}", *args)
        return kube.run(tools.helm(major), command, "gpuvet", archive, *options).stdout

    return helm


def operate(fleet, kube):
    """Run the installed Deployment until it has labelled two nodes and tainted one."""
    fleet.add_node("good")
    fleet.add_node("bad", "stub")
    fleet.deployment = kube.get(DEPLOYMENT)
    operator = fleet.start_operator()
    comes_to(kube, passed=1, failed=1)
    run_again(kube, passed=1, failed=1)
    eventually("the taint", lambda: taints(fleet.nodes["bad"]) == [FAILED])
    return operator


def test_helm_4_keeps_the_results_in_an_upgrade_and_touches_only_its_own_gpuvalidation(fleet, kube, helm):
    """tests/e2e/test_release.py installs and upgrades this chart with Helm 3."""

    def default():
        return kube.get(f"{GPUVET}/gpuvalidations/default")

    helm(4, "install")
    assert fleet.hooks.logs == []  # a first install waits for no pod
    operate(fleet, kube).terminate()
    before, runs = kube.report("good"), {name: len(node.pods) for name, node in fleet.nodes.items()}

    helm(4, "upgrade", "--set=image.tag=next", "--set=defaultValidation.spec.interval=2h")
    fleet.deployment = kube.get(DEPLOYMENT)
    operator = fleet.start_operator()
    eventually("the failed node to be tried again", lambda: len(fleet.nodes["bad"].pods) > runs["bad"])
    eventually("the new spec's status", lambda: kube.status()["observedGeneration"] == 2)
    comes_to(kube, passed=1, failed=1)
    assert fleet.nodes["bad"].pods[-1].manifest["spec"]["containers"][0]["image"] == "localhost/gpuvet:next"
    assert (kube.report("good"), len(fleet.nodes["good"].pods)) == (before, runs["good"])

    operator.terminate()
    helm(4, "upgrade", "--set=defaultValidation.enabled=false")
    assert default() is None
    kube.apply(
        {"apiVersion": "gpuvet.dev/v1alpha1", "kind": "GpuValidation", "metadata": {"name": "default"}}
    )
    theirs = default()
    with pytest.raises(AssertionError, match="pre-upgrade hooks failed"):
        helm(4, "upgrade")
    assert "is not of the release gpuvet" in fleet.hooks.logs[-1]
    kube.run(tools.helm(4), "uninstall", "gpuvet", f"--namespace={NAMESPACE}")
    assert default() == theirs
    eventually("every trace to go", lambda: not traces(fleet, kube))


def restore_what_the_release_stored(fleet):
    """Add its nodes, as if it had just validated them. They end no run, so no new result can hide a loss."""
    now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    for name, stored in yaml.safe_load((RELEASED / "stored.yaml").read_text()).items():
        node = fleet.add_node(name, name, stored["taints"])
        node.hold()
        then, body = stored["report"]["status"]["state"]["lastRun"]["request"], node.get()
        text = re.sub(r"[\d-]{10}T[\d:]{8}Z", now, json.dumps(stored))
        text = text.replace(then["nodeUid"], body["metadata"]["uid"])
        stored = json.loads(text.replace(then["bootId"], body["status"]["nodeInfo"]["bootID"]))
        marks = {"metadata": {"labels": stored["labels"]}, "status": {"conditions": stored["conditions"]}}
        fleet.api.call("PATCH", f"/api/v1/nodes/{name}/status", marks, patch="strategic-merge")
        fleet.api.call("POST", f"{GPUVET}/gpunodereports", stored["report"])


@pytest.fixture
def next_chart(tmp_path):
    """This chart with a field that no CRD has had before."""
    file = shutil.copytree(CHART, tmp_path / "next") / "crds/gpuvalidations.yaml"
    crd = yaml.safe_load(file.read_text())
    spec = crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]
    spec["properties"]["later"] = {"type": "string"}
    file.write_text(yaml.safe_dump(crd))
    return file.parents[1]


@pytest.mark.parametrize(("installer", "upgrader"), [(3, 3), (3, 4)])
def test_helm_alone_upgrades_the_first_release_and_no_way_back_loses_anything(
    fleet, kube, next_chart, installer, upgrader
):
    def helm(*args, major=upgrader):
        return kube.run(tools.helm(major), f"--namespace={NAMESPACE}", *args)

    def values(**spec):
        spec = json.dumps({"taint": {"enabled": True}} | spec)
        return "--set=image.repository=localhost/gpuvet", f"--set-json=defaultValidation.spec={spec}"

    def validations():
        return {v["metadata"]["name"]: v for v in kube.get(f"{GPUVET}/gpuvalidations")["items"]}

    def kept():
        found = {name: body["metadata"]["uid"] for name, body in validations().items()}
        for name, node in fleet.nodes.items():
            report = kube.report(name)
            result = (report["verdict"], report["measuredAt"], [f["reason"] for f in report["findings"]])
            condition = itemgetter("status", "lastTransitionTime")(kube.conditions(name)["GpuValidated"])
            found[name] = (result, kube.labels(name), taints(node), condition)
        return found

    def crds_are_those_of_the_next_chart():
        files = [yaml.safe_load(file.read_text()) for file in (next_chart / "crds").iterdir()]
        live = {crd["metadata"]["name"]: crd["spec"]["versions"] for crd in kube.get(CRDS)["items"]}
        return live == {crd["metadata"]["name"]: crd["spec"]["versions"] for crd in files}

    helm("install", "gpuvet", RELEASED, *values(interval="2h"), major=installer)
    theirs = {"kind": "GpuValidation", "metadata": {"name": "theirs"}, "spec": {"nodeSelector": {"a": "b"}}}
    kube.apply({"apiVersion": "gpuvet.dev/v1alpha1"} | theirs)
    kube.kubectl("patch", "gv", "default", "--type=merge", '--patch={"spec": {"startupGrace": "1s"}}')
    restore_what_the_release_stored(fleet)
    before = kept()
    assert FAILED in taints(fleet.nodes["stub"])

    helm("upgrade", "gpuvet", next_chart, *values(later="set"))
    spec = validations()["default"]["spec"]
    # What the values no longer set has its default again, and an edit by hand stays.
    assert (spec["later"], spec["interval"], spec["startupGrace"]) == ("set", "1h", "1s")
    assert crds_are_those_of_the_next_chart()
    fleet.deployment = kube.get(DEPLOYMENT)
    operator = fleet.start_operator()
    eventually("the nodes to be counted", lambda: kube.status().get("nodes", {}).get("passed") == 2)
    kube.revalidate("node/stub")
    eventually("the operator to act on it", lambda: fleet.nodes["stub"].pods)
    operator.terminate()
    assert kept() == before
    assert [name for name, node in fleet.nodes.items() if node.pods] == ["stub"]
    assert "gpuvet-upgrade" not in kube.kubectl("get", "serviceaccounts,clusterroles", "-A").stdout

    helm("upgrade", "gpuvet", CHART, *values())
    # Without these, Helm 4 makes an invalid patch for an object that returns to a release of Helm 3's.
    helm("rollback", "gpuvet", "1", *(("--server-side=true", "--force-conflicts") * (installer < upgrader)))
    assert (kept(), validations()["default"]["spec"]["interval"]) == (before, "2h")
    helm("uninstall", "gpuvet")
    assert (list(validations()), crds_are_those_of_the_next_chart()) == (["theirs"], True)


def test_applied_as_plain_objects_it_never_drifts_and_its_hook_does_no_harm(fleet, kube, helm):
    def kubectl(command, manifests, *args):
        return kube.kubectl(command, "--filename=-", *args, stdin=manifests, check=command != "diff")

    def drift(manifests, *args):
        done = kubectl("diff", manifests, *args)
        assert done.returncode in (0, 1), done.stderr
        return done.stdout

    def hooks_command():
        (job,) = (each for each in yaml.safe_load_all(manifests) if each and each["kind"] == "Job")
        return job["spec"]["template"]["spec"]["containers"][0]["command"][1:]

    kube.kubectl("apply", "--server-side", f"--filename={CHART}/crds")
    # kubectl wait gives up at once on a CRD that has no conditions yet.
    established = ("wait", "--for=condition=Established", "crd", "--all")
    eventually("the CRDs", lambda: kube.kubectl(*established, check=False).returncode == 0)
    kubectl("apply", manifests := helm(3, "template"))
    operator = operate(fleet, kube)
    assert drift(manifests) == ""
    kubectl("apply", manifests, "--server-side")
    run_again(kube, passed=1, failed=1)
    assert drift(manifests, "--server-side") == ""

    before = sorted(traces(fleet, kube))
    assert plugin(kube, *hooks_command()).stdout == "Nothing to remove.\n"
    assert sorted(traces(fleet, kube)) == before

    upgraded = helm(3, "template", "--set=image.tag=next")
    assert "localhost/gpuvet:next" in drift(upgraded, "--server-side")
    kubectl("apply", upgraded, "--server-side")  # which a changed Job under its old name would fail

    operator.terminate()
    kubectl("delete", f"{manifests}\n{upgraded}", "--ignore-not-found", "--wait=false")
    assert plugin(kube, *hooks_command()).returncode == 0
    eventually("every trace to go", lambda: not traces(fleet, kube))
