"""Time from a revalidate request to the verdict on the node, beside a bare pod, in one run.

One node changes its simulated driver before each request, so each verdict shows as a changed label.
cupy is left out: its import is not ours to speed up. Exits 1 if a median misses the target.
"""

import statistics
import sys
import tempfile
import time
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import yaml
from kubernetes import client, config, watch

from gpuvet_lab.cluster import Lab, LabError
from gpuvet_lab.process import wait_for

TARGET = 1.3
ROUNDS = 7
NODE = "bench"
BARE = "bare pod, 4 containers running true"
# Each case's changes to the 8-GPU profile, and the label gpuvet.dev/reason that it must get.
CASES: dict[str, tuple[dict[str, Any], str | None]] = {
    "failing at the libcuda rung": ({"container": {"cupy": "absent", "stub": "both"}}, "StubLibcuda"),
    "failing at the last rung": (
        {"container": {"cupy": "absent"}, "gpus": {"at": {5: {"wrong_element": 7}}}},
        "WrongResult",
    ),
    "healthy": ({"container": {"cupy": "absent"}}, None),
}


def time_until(act: Callable[[], object], listing: Any, name: str, done: Callable[[Any], bool]) -> float:
    """Return the seconds from `act` until a watch shows the named object as `done`."""
    selector = f"metadata.name={name}"
    version = listing(field_selector=selector).metadata.resource_version
    started = time.perf_counter()
    act()
    for event in watch.Watch().stream(
        listing, field_selector=selector, resource_version=version, timeout_seconds=120
    ):
        if done(event["raw_object"]):
            return time.perf_counter() - started
    raise LabError(f"{name} did not get there in 120 s")


def bare_pod(lab: Lab, core: Any) -> float:
    image, name = f"{lab.image_repository}:{lab.image_tag}", f"bare-{uuid.uuid4()}"
    *inits, last = ({"name": f"c{n}", "image": image, "command": ["true"]} for n in range(4))
    spec = {"nodeName": NODE, "restartPolicy": "Never", "automountServiceAccountToken": False}
    pod = {"metadata": {"name": name}, "spec": spec | {"initContainers": inits, "containers": [last]}}
    create = partial(lab.api.call, "POST", "/api/v1/namespaces/default/pods", pod)
    seconds = time_until(
        create, core.list_pod_for_all_namespaces, name, lambda p: p["status"]["phase"] == "Succeeded"
    )
    core.delete_namespaced_pod(name, "default")
    return seconds


def verdict(lab: Lab, core: Any, profile: Path, reason: str | None) -> float:
    def has_verdict(node: Any) -> bool:
        labels = node["metadata"]["labels"]
        return "gpuvet.dev/validated" in labels and labels.get("gpuvet.dev/reason") == reason

    lab.set_profile(NODE, profile)
    request = {"metadata": {"annotations": {"gpuvet.dev/revalidate": str(uuid.uuid4())}}}
    ask = partial(lab.api.call, "PATCH", f"/api/v1/nodes/{NODE}", request)
    return time_until(ask, core.list_node, NODE, has_verdict)


def measure(folder: Path) -> dict[str, list[float]]:
    with Lab.start({NODE: "healthy"}) as lab:
        lab.install_chart()
        lab.kubectl("wait", "--for=condition=Ready", "gv/default", "--timeout=120s")
        core = client.CoreV1Api(config.new_client_from_config(str(lab.kubeconfig)))
        runs = {BARE: partial(bare_pod, lab, core)}
        for number, (case, (changes, reason)) in enumerate(CASES.items()):
            profile = folder / f"{number}.yaml"
            profile.write_text(yaml.safe_dump({"base": "healthy", **changes}))
            runs[case] = partial(verdict, lab, core, profile, reason)
        times: dict[str, list[float]] = {case: [] for case in runs}
        for round_ in range(1, ROUNDS + 1):
            for case, run in runs.items():
                wait_for("the last pod to go", lambda: len(lab.api.get("/api/v1/pods")["items"]) == 1)
                times[case].append(run())
            print(f"round {round_}: " + "  ".join(f"{t[-1]:.2f}" for t in times.values()), file=sys.stderr)
        return times


def main() -> int:
    try:
        with tempfile.TemporaryDirectory() as folder:
            times = measure(Path(folder))
    except LabError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    ratios = {case: statistics.median(t) / statistics.median(times[BARE]) for case, t in times.items()}
    print(f"{'':36} {'median':>8} {'range':>15} {'x bare':>7}")
    for case, t in times.items():
        print(f"{case:36} {statistics.median(t):6.2f} s {min(t):6.2f} - {max(t):.2f} s {ratios[case]:7.2f}")
    met = max(ratios.values()) <= TARGET
    print(f"Target: {TARGET} times the bare pod or less: {'met' if met else 'MISSED'}")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
