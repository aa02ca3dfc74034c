"""The optional policies and the uninstall hook, as rendered. tests/fleet/test_admission.py runs the first."""

import json
import re
import subprocess

import pytest
import yaml
from world import World

from gpuvet_lab import tools
from gpuvet_lab.cluster import CHART
from gpuvet_operator.api import names

HARDENED = {"admissionPolicy": {"enabled": True}, "networkPolicy": {"enabled": True}}


def template(values, *args, release="gpuvet"):
    command = [tools.helm(), "template", release, CHART, "--set=image.repository=gpuvet", "--values=-", *args]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def objects(values, kind="", *args, **options):
    done = template(values, *args, **options)
    assert done.returncode == 0, done.stderr
    return [each for each in yaml.safe_load_all(done.stdout) if each and each["kind"].endswith(kind)]


def is_hook(manifest):
    return "helm.sh/hook" in manifest["metadata"].get("annotations", {})


def selects(selector, labels):
    exists = {"Exists": True, "DoesNotExist": False}
    return selector["matchLabels"].items() <= labels.items() and all(
        (term["key"] in labels) is exists[term["operator"]] for term in selector.get("matchExpressions", [])
    )


def test_both_policies_are_off_by_default():
    assert objects({}, "Policy") == []


def test_the_admission_policy_says_which_kubernetes_it_needs():
    assert "needs Kubernetes 1.30 or newer" in template(HARDENED, "--kube-version=1.29.9").stderr
    assert objects(HARDENED, "AdmissionPolicy", "--kube-version=v1.30.0-eks-036c24b")


def test_the_admission_policy_knows_the_operators_conditions_and_taints():
    policy = next(p for p in objects(HARDENED, "AdmissionPolicy") if p["metadata"]["name"] == "gpuvet-nodes")
    variables = {each["name"]: each["expression"] for each in policy["spec"]["variables"]}
    assert variables["ownConditions"] == str(list(names.NODE_CONDITIONS))
    assert variables["ownTaints"] == str(list(names.TAINTS))


@pytest.mark.parametrize("release", ["gpuvet", "a" * 53])
def test_each_account_is_confined_by_objects_that_exist_for_as_long_as_it_does(release):
    everything = objects(HARDENED, "", "--namespace=ops", release=release)
    kinds = {
        kind: [each for each in everything if each["kind"] == kind]
        for kind in {e["kind"] for e in everything}
    }
    bindings = {each["spec"]["policyName"]: each for each in kinds["ValidatingAdmissionPolicyBinding"]}
    assert len(kinds["ServiceAccount"]) == 2
    for account in kinds["ServiceAccount"]:
        user = f"'system:serviceaccount:ops:{account['metadata']['name']}'"
        policies = [
            p for p in kinds["ValidatingAdmissionPolicy"] if user in str(p["spec"]["matchConditions"])
        ]
        confining = [*policies, *(bindings[policy["metadata"]["name"]] for policy in policies)]
        assert list(map(is_hook, confining)) == [is_hook(account)] * 4
    assert re.fullmatch(r"[-a-z0-9]{1,63}", kinds["Job"][0]["metadata"]["name"])


def test_without_the_hook_nothing_of_it_is_rendered():
    assert not list(filter(is_hook, objects(HARDENED | {"cleanup": {"enabled": False}})))


def test_what_each_kind_of_pod_may_reach():
    """The lab's network plugin enforces no policy, so this reads them as one would."""
    prometheus = [{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "monitoring"}}}]
    everything = objects({"networkPolicy": {"enabled": True, "metricsFrom": prometheus}})
    pods = {e["kind"]: e["spec"]["template"] for e in everything if e["kind"] in ("Deployment", "Job")}
    policies = [each for each in everything if each["kind"] == "NetworkPolicy"]

    def allowed(labels):
        """The rules for each direction in which the pod is isolated."""
        found = {}
        for spec in (each["spec"] for each in policies if selects(each["spec"]["podSelector"], labels)):
            for direction in map(str.lower, spec["policyTypes"]):
                found[direction] = found.get(direction, []) + spec.get(direction, [])
        return found

    ports = [("TCP", 443), ("TCP", 6443), ("UDP", 53), ("TCP", 53)]
    to_api = [{"ports": [{"protocol": protocol, "port": port} for protocol, port in ports]}]
    (metrics,) = pods["Deployment"]["spec"]["containers"][0]["ports"]
    scrapes = [{"ports": [{"protocol": "TCP", "port": metrics["name"]}], "from": prometheus}]
    validator = World().settle().pod["metadata"]["labels"]
    assert allowed(pods["Deployment"]["metadata"]["labels"]) == {"ingress": scrapes, "egress": to_api}
    assert allowed(pods["Job"]["metadata"]["labels"]) == {"ingress": [], "egress": to_api}
    assert allowed(validator) == {"ingress": [], "egress": []}
    assert allowed(validator | {names.POD_WORKLOAD: "train"}) == {"ingress": []}
    assert allowed({"app": "theirs"}) == {}
    assert [each["metadata"]["name"] for each in policies if is_hook(each)] == ["gpuvet-cleanup"]
