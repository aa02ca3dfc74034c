"""`gpuvet inspect` on a CUDA build of torch: one library against cuobjdump, and the whole environment.

The first run installs torch, over 5 GB, into the lab's cache. Exits 1 if a target is missed.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from gpuvet_lab import nvidia

LEAST_RATIO, MOST_SECONDS, MOST_MB = 50, 3, 100
ROUNDS = 5
INSPECT = (sys.executable, "-m", "gpuvet", "inspect", "--driver", "580.95.05", "--gpu", "sm_89")


class Cost(NamedTuple):
    wall: float
    cpu: float
    megabytes: float  # the peak resident size, which the heap cannot exceed


def cost(*command: str | Path) -> Cost:
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(map(str, command))} ended with {os.waitstatus_to_exitcode(status)}")
    return Cost(time.perf_counter() - started, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def warm(*command: str | Path) -> Cost:
    cost(*command)
    return Cost(*map(statistics.median, zip(*(cost(*command) for _ in range(ROUNDS)), strict=True)))


def main() -> int:
    site = nvidia.torch_site()
    library = site / "torch/lib/libtorch_cuda.so"
    with tempfile.TemporaryDirectory() as scratch:
        # An installed package has its bytecode, which a checkout may lack. The first run writes it here.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = scratch
        ours, whole = warm(*INSPECT, library), warm(*INSPECT, site)
    with library.open("rb") as file:  # so that cuobjdump finds all of it in the page cache
        while file.read(1 << 20):
            pass
    theirs = cost(nvidia.cuobjdump(), "-lelf", library)
    ratio = theirs.wall / ours.wall
    print(f"gpuvet inspect on {nvidia.TORCH}")
    for name, spent in (("libtorch_cuda.so", ours), ("cuobjdump -lelf", theirs), ("the environment", whole)):
        print(f"  {name:17} {spent.wall:6.2f} s, {spent.cpu:6.2f} s of CPU, {spent.megabytes:5.0f} MB")
    results = {
        f"{ratio:.0f} times faster than cuobjdump, target {LEAST_RATIO}": ratio >= LEAST_RATIO,
        f"{whole.wall:.1f} s for the environment, target {MOST_SECONDS}": whole.wall <= MOST_SECONDS,
        f"{whole.megabytes:.0f} MB for the environment, target {MOST_MB}": whole.megabytes <= MOST_MB,
    }
    for line, met in results.items():
        print(f"{line}: {'met' if met else 'MISSED'}")
    return 0 if all(results.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
