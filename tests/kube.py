"""A cluster as its admin sees it: kubectl and helm to act, and the API to look."""

import json
import os
import subprocess
import threading
import time
import uuid

from kubernetes import client, config, watch

from gpuvet_lab import tools
from gpuvet_lab.cluster import CHART

NAMESPACE = "gpuvet"
GPUVET = "/apis/gpuvet.dev/v1alpha1"
VALIDATORS = "app.kubernetes.io/component=validator"


def eventually(what, look, timeout=150):
    """Return the first true value of `look`."""
    deadline = time.monotonic() + timeout
    while not (value := look()):
        assert time.monotonic() < deadline, f"gave up after {timeout} s waiting for {what}"
        time.sleep(0.1)
    return value


class Kube:
    def __init__(self, kubeconfig, image, scratch):
        self.image = image
        self.env = os.environ | {"KUBECONFIG": str(kubeconfig), "KUBECACHEDIR": str(scratch)}
        self.env["PATH"] = f"{tools.kubectl().parent}{os.pathsep}{self.env['PATH']}"  # for the plugin
        self._client = config.new_client_from_config(str(kubeconfig))

    def run(self, program, *args, stdin=None, check=True):
        done = subprocess.run([program, *args], env=self.env, input=stdin, capture_output=True, text=True)
        assert not check or done.returncode == 0, done.stderr
        return done

    def kubectl(self, *args, **options):
        return self.run(tools.kubectl(), *args, **options)

    def apply(self, manifest, *args, **options):
        return self.kubectl("apply", "--filename=-", *args, stdin=json.dumps(manifest), **options)

    def helm(self, *args, **options):
        return self.run(tools.helm(), f"--namespace={NAMESPACE}", *args, **options)

    def install(self):
        repository, _, tag = self.image.rpartition(":")
        image = (f"--set=image.repository={repository}", f"--set-string=image.tag={tag}")
        grace = "--set=defaultValidation.spec.startupGrace=0s"  # every node of a test cluster is new
        self.helm("install", "gpuvet", CHART, "--create-namespace", "--wait", grace, *image)

    def get(self, path):
        """Return the object, or None if there is none."""
        request = self._client.param_serialize("GET", path, auth_settings=["BearerToken"])
        response = self._client.call_api(*request)
        body = response.read()
        assert response.status in (200, 404), body
        return json.loads(body) if response.status == 200 else None

    def node(self, name):
        return self.get(f"/api/v1/nodes/{name}")

    def labels(self, node):
        """The node's gpuvet labels, without their prefix."""
        labels = self.node(node)["metadata"]["labels"].items()
        return {
            key.removeprefix("gpuvet.dev/"): value for key, value in labels if key.startswith("gpuvet.dev/")
        }

    def conditions(self, node):
        return {condition["type"]: condition for condition in self.node(node)["status"]["conditions"]}

    def report(self, node):
        return (self.get(f"{GPUVET}/gpunodereports/{node}") or {}).get("status")

    def status(self, validation="default"):
        return self.get(f"{GPUVET}/gpuvalidations/{validation}").get("status", {})

    def pods(self, selector=VALIDATORS):
        return self.get(f"/api/v1/namespaces/{NAMESPACE}/pods?labelSelector={selector}")["items"]

    def operator(self):
        def ready():
            pods = [
                p
                for p in self.pods("app.kubernetes.io/component=operator")
                if "deletionTimestamp" not in p["metadata"]
            ]
            return next(
                (p for p in pods if any(c["ready"] for c in p["status"].get("containerStatuses", []))), None
            )

        return eventually("the operator to be ready", ready)

    def revalidate(self, target):
        self.kubectl("annotate", "--overwrite", target, f"gpuvet.dev/revalidate={uuid.uuid4()}")

    def wait_for_verdict(self, node, validated, reason=None):
        """Wait for these labels, and return the node's report."""
        try:
            wanted = (validated, reason)
            eventually(
                f"{node} to be {wanted}",
                lambda: tuple(map(self.labels(node).get, ("validated", "reason"))) == wanted,
            )
        except AssertionError as error:
            error.add_note(f"its report: {self.report(node)}")
            raise
        return self.report(node)

    def wait_until_settled(self, validation="default"):
        def settled():
            status = self.status(validation)
            return status.get("nodes", {}).get("total") and not status["nodes"]["pending"] and status

        return eventually(f"{validation} to have no pending node", settled)

    def record_pods(self):
        """Return a dict that keeps the last seen state of every validator pod, by UID."""
        seen = {}

        def follow():
            pods = client.CoreV1Api(self._client).list_pod_for_all_namespaces
            try:
                for event in watch.Watch().stream(pods, label_selector=VALIDATORS):
                    seen[event["raw_object"]["metadata"]["uid"]] = event["raw_object"]
            except Exception as error:  # the cluster goes away under the watch at the end
                print(f"the pod watch ended: {error!r}")

        threading.Thread(target=follow, daemon=True).start()
        return seen
