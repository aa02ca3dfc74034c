"""Time from listing a workload to its label on the node, beside a bare pod with as many containers.

The images are on the node already. Exits 1 if a median misses the target.
"""

import sys
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from pod_latency import NODE, Times, bare_pod, race, ready_client, take_turns, time_until, true_container

from gpuvet_lab import small_images
from gpuvet_lab.cluster import Lab

TARGET = 1.5
BARE = "bare pod, 2 containers that exit at once"
PLAIN, CUDA, COMPAT, BROKEN = (f"localhost/{name}:bench" for name in ("plain", "cuda", "compat", "broken"))
TWO_PODS = "failing by its command: each of its 2 pods"


def steps(*commands: str) -> list[dict[str, Any]]:
    return [{"name": f"step-{number}", "command": words.split()} for number, words in enumerate(commands)]


# Each case's workload, and the label that it must get.
CASES: dict[str, tuple[dict[str, Any], str]] = {
    "passing, with no step": ({"image": PLAIN}, "true"),
    "passing, with a runtime, a folder, 3 steps": (
        {"image": CUDA, "inspect": ["/srv"], "steps": steps("/srv/app", "app cuda libcuda.so.1", "app")},
        "true",
    ),
    "failing with error 803": ({"image": COMPAT}, "false"),
    "failing at its second step": ({"image": PLAIN, "steps": steps("app", "app warn oops exit 1")}, "false"),
}


def verdict(lab: Lab, core: Any, workload: dict[str, Any], wanted: str) -> float:
    name = uuid.uuid4().hex
    patch = {"spec": {"workloads": [{"name": name, **workload}]}}
    ask = partial(lab.api.call, "PATCH", "/apis/gpuvet.dev/v1alpha1/gpuvalidations/default", patch)
    label = f"workload.gpuvet.dev/{name}"
    return time_until(ask, core.list_node, NODE, lambda node: node["metadata"]["labels"].get(label) == wanted)


def measure(folder: Path) -> Times:
    bare = small_images.bare()
    cuda = small_images.runtime("13.0", "/usr/local/cuda/lib64") | small_images.cuda_program("13.0", "/srv")
    images = {PLAIN: bare, CUDA: bare.plus(cuda), COMPAT: bare.plus(small_images.compat_libcuda())}
    images[BROKEN] = bare.plus({"/srv/app": cuda["/srv/app"]}).starting("/srv/app")  # without its runtime
    archives = [image.save(name, folder / f"{n}.tar") for n, (name, image) in enumerate(images.items())]
    with Lab.start({NODE: "healthy"}) as lab:
        lab.import_images(archives, [NODE])
        core = ready_client(lab)
        runs: dict[str, Callable[[], float]]
        runs = {BARE: partial(bare_pod, lab, core, [true_container(lab), {"image": PLAIN}])}
        runs |= {case: partial(verdict, lab, core, *given) for case, given in CASES.items()}
        runs[TWO_PODS] = lambda: verdict(lab, core, {"image": BROKEN}, "false") / 2
        return take_turns(lab, runs)


if __name__ == "__main__":
    sys.exit(race(measure, TARGET))
