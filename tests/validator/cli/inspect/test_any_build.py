"""Whatever way nvcc's output is linked, the verdict follows from the build's settings alone."""

import functools
import itertools
import json
import os
import random
import subprocess
import sys
from typing import NamedTuple

import pytest
from forge import write
from inspecting import inspect

from gpuvet_lab import nvidia

pytestmark = pytest.mark.nvidia

SEED = int(os.environ.get("GPUVET_BUILD_SEED", "1"))
KERNEL = "__global__ void k(int *p) { *p = 1; }\n"
MAIN = 'extern "C" int go() { int *p; if (cudaMalloc(&p, 4)) return 9; LAUNCH return 0; }\n'
# A large program, with a table of functions that are newer than its runtime, as bindings have.
TEXTS = [f"message {n} of a large program" for n in range(20_000)] + ["cudaMemDiscardBatchAsync"]
CODES = {"cubin": "sm_80", "ptx": "compute_80", "both": "[sm_80,compute_80]", "none": "sm_80"}
# From NVIDIA's release notes, and not from gpuvet's tables.
DRIVERS = {"470.256.02": (11, 4), "535.104.05": (12, 2), "550.54.15": (12, 4), "575.57.08": (12, 9)}
DRIVERS["580.95.05"] = (13, 0)


class Build(NamedTuple):
    nvcc: str
    linker: str
    runtime: str
    code: str
    large: bool
    stripped: bool
    library: bool
    flags: str

    def runs_on(self, driver, gpu):
        toolkit = tuple(map(int, self.nvcc.split(".")))
        cubin = self.code in ("cubin", "both") and gpu in (80, 86)
        ptx = self.code in ("ptx", "both") and gpu >= 80 and DRIVERS[driver] >= toolkit
        return DRIVERS[driver][0] >= toolkit[0] and (cubin or ptx or self.code == "none")


def builds():
    """Every compiler, linker and runtime twice, with the other settings by chance."""
    chance = random.Random(SEED)
    each = itertools.product(nvidia.NVCC_VERSIONS, ("bfd", "gold", "lld"), ("static", "shared"), range(2))
    for nvcc, linker, runtime, _ in each:
        toggles = (chance.random() < 0.6 for _ in range(3))
        flags = chance.choice(["-O1", "--gc-sections", "-O2,--gc-sections"])
        yield Build(nvcc, linker, runtime, chance.choice(list(CODES)), *toggles, flags)


@pytest.fixture(scope="module")
def objects(tmp_path_factory):
    folder = write(
        tmp_path_factory.mktemp("objects"),
        {
            "ld.lld": f'#!/bin/sh\nexec {sys.executable} -m ziglang ld.lld "$@"\n'.encode(),
            "main.c": b"int go(void); int main(void) { return go(); }",
            "texts.c": f"const char *texts[] = {{{json.dumps(TEXTS)[1:-1]}}};".encode(),
        },
    )
    (folder / "ld.lld").chmod(0o755)
    subprocess.run(["cc", "-O2", "-fPIC", "-c", "main.c", "texts.c"], cwd=folder, check=True)

    @functools.cache
    def kernels(version, code):
        source = (
            MAIN.replace("LAUNCH", "")
            if code == "none"
            else KERNEL + MAIN.replace("LAUNCH", "k<<<1, 1>>>(p);")
        )
        name = write(folder, {f"{version}-{code}.cu": source.encode()}) / f"{version}-{code}.cu"
        flags = [
            "-allow-unsupported-compiler",
            "-Xcompiler=-fPIC",
            f"-gencode=arch=compute_80,code={CODES[code]}",
        ]
        subprocess.run([nvidia.nvcc(version), *flags, "-c", name], cwd=folder, check=True)
        return name.with_suffix(".o")

    return folder, kernels


@pytest.mark.parametrize("build", list(builds()), ids=lambda build: "-".join(map(str, build)))
def test_a_pass_for_what_the_settings_allow_and_a_failure_for_the_rest(build, objects, tmp_path):
    folder, kernels = objects
    cudart = nvidia.cudart(build.nvcc)
    runtime = [cudart.with_name("libcudart_static.a")] if build.runtime == "static" else [cudart]
    command = ["g++", f"-B{folder}", f"-fuse-ld={build.linker}", f"-Wl,{build.flags},-rpath,{cudart.parent}"]
    command += ["-shared"] if build.library else [folder / "main.o"]
    command += [folder / "texts.o", "-Wl,-u,texts"] * build.large + ["-s"] * build.stripped
    subprocess.run([*command, kernels(build.nvcc, build.code), *runtime, "-o", tmp_path / "app"], check=True)

    gpus = (75, 80, 86, 90)
    targets = [*(f"--driver={driver}" for driver in DRIVERS), *(f"--gpu=sm_{gpu}" for gpu in gpus)]
    verdicts = [target["verdict"] for target in inspect(tmp_path / "app", *targets)["targets"]]
    allowed = [build.runs_on(driver, gpu) for driver in DRIVERS for gpu in gpus]
    assert verdicts == ["Passed" if runs else "Failed" for runs in allowed]
