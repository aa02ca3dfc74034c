import itertools
import urllib.request

import pytest
import yaml
from kube import NAMESPACE, Kube, eventually

from gpuvet_lab.cluster import DEMO_NODES, Lab


@pytest.fixture(scope="session")
def lab():
    with Lab.start(DEMO_NODES) as lab:
        yield lab


@pytest.fixture(scope="session")
def kube(request, tmp_path_factory):
    """The lab, or the cluster that --kubeconfig names, with the chart installed."""
    kubeconfig, image = map(request.config.getoption, ("--kubeconfig", "--image"))
    external = kubeconfig is not None
    if not external:
        lab = request.getfixturevalue("lab")
        kubeconfig, image = lab.kubeconfig, f"{lab.image_repository}:{lab.image_tag}"
    kube = Kube(kubeconfig, image, tmp_path_factory.mktemp("kubectl"))
    crd = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/gpuvalidations.gpuvet.dev"
    if kube.get(crd) or kube.get(f"/api/v1/namespaces/{NAMESPACE}"):
        pytest.fail("this cluster already has gpuvet's CRDs or namespace, which the tests would remove")
    # The strictest Pod Security level, so that every test shows that the pods meet it.
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    kube.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": labels}})
    kube.seen_pods = kube.record_pods()
    try:
        kube.install()
        yield kube
    finally:
        if external:
            uninstall(kube)


def uninstall(kube):
    kube.kubectl("delete", "gpuvalidations", "--all", check=False)
    eventually("the reports to go", lambda: not kube.kubectl("get", "gnr", "-oname", check=False).stdout)
    kube.helm("uninstall", "gpuvet", check=False)
    crds = (f"{plural}.gpuvet.dev" for plural in ("gpuvalidations", "gpunodereports", "gpuquarantines"))
    kube.kubectl("delete", "crd", *crds, "--ignore-not-found")
    kube.kubectl("delete", "namespace", NAMESPACE)


@pytest.fixture
def metrics_address(lab, kube):
    return f"127.0.0.1:{lab.forward(kube.operator()['status']['podIP'], 8080)}"


@pytest.fixture
def metrics(metrics_address):
    def scrape():
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            f"http://{metrics_address}/metrics"
        ) as page:
            return page.read().decode().splitlines()

    return scrape


class Spare:
    """The demo's node with no GPU, lent to a test that gives it a driver of its own."""

    name = "cpu-only"

    def __init__(self, lab, kube, folder):
        self._lab, self._kube = lab, kube
        self._files = (folder / f"profile-{n}.yaml" for n in itertools.count())

    def becomes(self, base, **overrides):
        file = next(self._files)
        file.write_text(yaml.safe_dump({"base": base, **overrides}))
        self._lab.set_profile(self.name, file)

    def is_marked(self, validated, reason=None):
        return self._kube.wait_for_verdict(self.name, validated, reason)

    def revalidate(self):
        self._kube.revalidate(f"node/{self.name}")

    def pods(self):
        return [pod for pod in self._kube.pods() if pod["spec"]["nodeName"] == self.name]

    def give_back(self):
        self.becomes("cpu-only")
        kube = self._kube
        eventually(
            "its labels to go", lambda: not (kube.labels(self.name) or kube.report(self.name) or self.pods())
        )


@pytest.fixture
def spare(lab, kube, tmp_path):
    spare = Spare(lab, kube, tmp_path)
    yield spare
    spare.give_back()
