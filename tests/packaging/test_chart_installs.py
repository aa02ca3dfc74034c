"""The packaged chart through each way of installing it, on a real API server that starts with no CRD.

No controller runs the Deployment here, so the fleet starts the operator from it. tests/e2e has the pods.
"""

import json

import pytest
import yaml
from fleets import FAILED, comes_to, plugin, run_again, taints, traces
from kube import NAMESPACE, Kube, eventually

from gpuvet import __version__
from gpuvet_lab import tools
from gpuvet_lab.cluster import CHART
from gpuvet_lab.fleet import Fleet

pytestmark = pytest.mark.lab

DEPLOYMENT = f"/apis/apps/v1/namespaces/{NAMESPACE}/deployments/gpuvet"
VALUES = {
    "image": {"repository": "localhost/gpuvet"},
    "admissionPolicy": {"enabled": True},
    "networkPolicy": {"enabled": True},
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
    control_plane.add_node("good")
    control_plane.add_node("bad", "stub")
    yield control_plane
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
    """Run the installed Deployment until it has labelled both nodes and tainted one."""
    fleet.deployment = kube.get(DEPLOYMENT)
    operator = fleet.start_operator()
    comes_to(kube, passed=1, failed=1)
    run_again(kube, passed=1, failed=1)
    eventually("the taint", lambda: taints(fleet.nodes["bad"]) == [FAILED])
    return operator


@pytest.mark.parametrize("major", [3, 4])
def test_helm_installs_it_and_an_upgrade_to_a_new_image_keeps_the_results(fleet, kube, helm, major):
    helm(major, "install")
    operate(fleet, kube).terminate()
    before, runs = kube.report("good"), {name: len(node.pods) for name, node in fleet.nodes.items()}

    # Helm 4 applies on the server, so it would refuse this if the operator had taken one of its fields.
    helm(major, "upgrade", "--set=image.tag=next", "--set=defaultValidation.spec.interval=2h")
    fleet.deployment = kube.get(DEPLOYMENT)
    fleet.start_operator()
    eventually("the failed node to be tried again", lambda: len(fleet.nodes["bad"].pods) > runs["bad"])
    eventually("the new spec's status", lambda: kube.status()["observedGeneration"] == 2)
    comes_to(kube, passed=1, failed=1)
    assert fleet.nodes["bad"].pods[-1].manifest["spec"]["containers"][0]["image"] == "localhost/gpuvet:next"
    assert (kube.report("good"), len(fleet.nodes["good"].pods)) == (before, runs["good"])
    kube.run(tools.helm(major), "uninstall", "gpuvet", f"--namespace={NAMESPACE}", "--no-hooks")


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
