"""Time from a revalidate request to the verdict on the node, beside a bare pod, in one run.

One node changes its simulated driver before each request, so each verdict shows as a changed label.
cupy is left out: its import is not ours to speed up. Exits 1 if a median misses the target.
"""

import sys
import uuid
from functools import partial
from pathlib import Path
from typing import Any

import yaml
from pod_latency import NODE, Times, bare_pod, race, ready_client, take_turns, time_until, true_container

from gpuvet_lab.cluster import Lab

TARGET = 1.3
BARE = "bare pod, 4 containers running true"
# A wrong result would quarantine the GPU, and the next case could not pass.
BAD_LAUNCH = {"function": "cuLaunchKernel", "action": "return", "code": 719, "gpu": 5}
# Each case's changes to the 8-GPU profile, and the label gpuvet.dev/reason that it must get.
CASES: dict[str, tuple[dict[str, Any], str | None]] = {
    "failing at the libcuda stage": ({"container": {"cupy": "absent", "stub": "both"}}, "StubLibcuda"),
    "failing at the last stage": ({"container": {"cupy": "absent"}, "faults": [BAD_LAUNCH]}, "ComputeFailed"),
    "healthy": ({"container": {"cupy": "absent"}}, None),
}


def verdict(lab: Lab, core: Any, profile: Path, reason: str | None) -> float:
    def has_verdict(node: Any) -> bool:
        labels = node["metadata"]["labels"]
        return "gpuvet.dev/validated" in labels and labels.get("gpuvet.dev/reason") == reason

    lab.set_profile(NODE, profile)
    request = {"metadata": {"annotations": {"gpuvet.dev/revalidate": str(uuid.uuid4())}}}
    ask = partial(lab.api.call, "PATCH", f"/api/v1/nodes/{NODE}", request)
    return time_until(ask, core.list_node, NODE, has_verdict)


def measure(folder: Path) -> Times:
    with Lab.start({NODE: "healthy"}) as lab:
        core = ready_client(lab)
        runs = {BARE: partial(bare_pod, lab, core, [true_container(lab)] * 4)}
        for number, (case, (changes, reason)) in enumerate(CASES.items()):
            profile = folder / f"{number}.yaml"
            profile.write_text(yaml.safe_dump({"base": "healthy", **changes}))
            runs[case] = partial(verdict, lab, core, profile, reason)
        return take_turns(lab, runs)


if __name__ == "__main__":
    sys.exit(race(measure, TARGET))
