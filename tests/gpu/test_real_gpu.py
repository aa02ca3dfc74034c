"""The whole of `gpuvet check` on real hardware: `pytest -m gpu`, with cupy-cuda12x or cupy-cuda13x installed.

The machine must be healthy. These tests make a context on every visible GPU, busy or not.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import gpuvet

pytestmark = pytest.mark.gpu

# Measures apart from gpuvet's own probes.
WITNESS = """
import json, pynvml as n
n.nvmlInit()
handles = [n.nvmlDeviceGetHandleByIndex(i) for i in range(n.nvmlDeviceGetCount())]
print(json.dumps({"driver": n.nvmlSystemGetDriverVersion(), "cuda": n.nvmlSystemGetCudaDriverVersion(),
                  "uuids": [n.nvmlDeviceGetUUID(h) for h in handles]}))
"""
WORKLOAD = """
import sys, cupy
held = cupy.cuda.alloc(1500 << 20)
print("holding", flush=True)
sys.stdin.read()
"""


def environment(**more):
    path = [str(Path(gpuvet.__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
    return os.environ | {"PYTHONPATH": os.pathsep.join(path)} | more


def python(*args, **env):
    return subprocess.run([sys.executable, *args], env=environment(**env), capture_output=True, text=True)


@pytest.fixture(scope="module")
def root(pytestconfig):
    root = Path(pytestconfig.getoption("--gpu-root"))
    if not any((root / "dev" / name).exists() for name in ("nvidiactl", "dxg")):
        if pytestconfig.getoption("markexpr") == "gpu":
            pytest.fail("this machine has no NVIDIA GPU", pytrace=False)
        pytest.skip("this machine has no NVIDIA GPU")
    return root


@pytest.fixture(scope="module")
def check(root):
    def check(*args, **env):
        done = python("-m", "gpuvet", "check", f"--root={root}", "-o", "json", *args, **env)
        report = json.loads(done.stdout)
        assert done.returncode == {"Passed": 0, "Failed": 1, "Unknown": 3}[report["verdict"]]
        return report

    return check


@pytest.fixture(scope="module")
def report(check):
    return check("--include-busy")


@pytest.fixture(scope="module")
def witness(root):
    return json.loads(python("-c", WITNESS).stdout)


def test_the_machine_passes(report):
    assert report["verdict"] == "Passed", report["findings"]


def test_the_versions_are_the_drivers(report, witness):
    facts = report["facts"]
    assert facts["driverVersion"] == witness["driver"]
    assert facts["libcuda"]["runtime"]["cudaLevel"] == witness["cuda"]
    if facts["libcuda"]["runtime"]["kind"] == "host":
        assert facts["cudaVersion"] == f"{witness['cuda'] // 1000}.{witness['cuda'] % 1000 // 10}"


def test_the_loaded_libcuda_is_found_and_explained(report):
    libcuda = report["facts"]["libcuda"]
    assert libcuda["runtime"]["kind"] in ("host", "compat")
    assert libcuda["runtime"]["file"] == libcuda["candidates"][0]


def test_every_gpu_verified_the_sum(report, witness):
    results = report["facts"]["vectoradd"]
    assert {result["outcome"] for result in results} == {"verified"}
    if "CUDA_VISIBLE_DEVICES" not in os.environ:
        assert {result["gpu"]["index"] for result in results} == set(range(len(witness["uuids"])))


def test_cupy_verified_the_sum_on_each_model(report):
    facts = report["facts"]
    assert {result["outcome"] for result in facts["cupy"]} == {"verified"}, report["findings"]
    assert {r["gpu"]["name"] for r in facts["cupy"]} == {r["gpu"]["name"] for r in facts["vectoradd"]}


def test_one_gpu_can_be_chosen(check, report):
    uuid = report["facts"]["vectoradd"][-1]["gpu"]["uuid"]
    results = check("--include-busy", CUDA_VISIBLE_DEVICES=uuid)["facts"]["vectoradd"]
    assert [(result["gpu"]["uuid"], result["outcome"]) for result in results] == [(uuid, "verified")]


def test_hiding_every_gpu_is_named(check):
    assert check(CUDA_VISIBLE_DEVICES="")["reason"] == "DevicesHidden"


def test_an_empty_libcuda_ahead_of_the_drivers_is_named(check, tmp_path):
    (tmp_path / "libcuda.so.1").touch()
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("LD_LIBRARY_PATH")]))
    assert check(LD_LIBRARY_PATH=path)["reason"] == "BrokenLibcuda"


def test_the_text_report(root):
    done = python("-m", "gpuvet", "check", f"--root={root}", "--include-busy")
    assert (done.returncode, done.stdout.split()[-1]) == (0, "Passed")


def test_the_pods_first_rungs_pass(root, tmp_path, witness):
    options = (f"--root={root}", f"--facts={tmp_path}/facts", f"--message={tmp_path}/message")
    assert python("-m", "gpuvet.rung", "driver", *options).returncode == 0
    found = json.loads(python("-m", "gpuvet.rung", "libcuda", *options).stdout)
    assert found["facts"]["driverVersion"] == witness["driver"]
    # A rented container is often given some of its host's GPUs, where a pod asks for all.
    assert found["reason"] in (None, "GpuCountMismatch")


def test_a_gpu_is_busy_while_a_workload_holds_memory(check, report):
    uuid = report["facts"]["vectoradd"][0]["gpu"]["uuid"]
    command, env = [sys.executable, "-c", WORKLOAD], environment(CUDA_VISIBLE_DEVICES=uuid)
    with subprocess.Popen(
        command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as workload:
        assert workload.stdout.readline() == "holding\n"
        assert check(CUDA_VISIBLE_DEVICES=uuid)["reason"] == "GpuBusy"
