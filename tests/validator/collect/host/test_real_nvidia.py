"""gpuvet against NVIDIA's real libraries and real cupy. None of them needs a GPU to fail."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from machines import check, machine_in, reasons, report_of

from gpuvet.collect.host.vectors import PTX
from gpuvet_lab import nvidia

pytestmark = pytest.mark.nvidia
no_real_driver = pytest.mark.skipif(
    Path("/proc/driver/nvidia").exists(), reason="a real compat libcuda would talk to this machine's driver"
)

CUPY_PROBE = """
import json
from functools import partial
from gpuvet.model.codec import encode
from gpuvet.model.facts import Target
from gpuvet.collect.host import isolate
from gpuvet.collect.host.cupy_sum import cupy_sum
from gpuvet.collect.host.vectors import Vectors
probe = isolate.Probe(partial(cupy_sum, Target("0", "any", 0), Vectors()))
isolate.run([probe], 120)
print(json.dumps(encode(probe.result)))
"""


@pytest.fixture
def stubs(tmp_path):
    folder = tmp_path / "stubs"
    folder.mkdir()
    for name in ("libcuda.so", "libcuda.so.1"):
        (folder / name).symlink_to(nvidia.stub_libcuda())
    (folder / "libnvidia-ml.so.1").symlink_to(nvidia.stub_nvml())
    return folder


def python(*args, **env):
    command = nvidia.private_dev([sys.executable, *args])
    return subprocess.run(command, env=os.environ | env, capture_output=True, text=True)


def check_with(folder, machine):
    args = ("-m", "gpuvet", "check", "-o", "json", "--root", str(machine.root))
    return report_of(python(*args, LD_LIBRARY_PATH=str(folder)))


def test_the_real_stub_is_named_and_the_nvml_stubs_banner_stays_out_of_the_json(tmp_path, stubs):
    report = check_with(stubs, machine_in(tmp_path))
    assert reasons(report) == ["StubLibcuda"]
    assert report["findings"][0]["evidence"]["path"] == str(nvidia.stub_libcuda().resolve())
    assert report["findings"][0]["evidence"]["cudaError"] == 34
    assert report["facts"]["nvml"]["error"]["code"] == 9


def test_the_real_stub_is_reported_behind_a_missing_driver(tmp_path, stubs):
    assert reasons(check_with(stubs, machine_in(tmp_path, "no-driver"))) == ["DriverNotLoaded", "StubLibcuda"]


@no_real_driver
def test_the_real_compat_library_is_recognised_and_not_blamed_for_a_missing_driver(tmp_path):
    report = check_with(nvidia.compat_dir(), machine_in(tmp_path, "no-driver"))
    assert reasons(report) == ["DriverNotLoaded"]
    libcuda = report["facts"]["libcuda"]
    assert (libcuda["runtime"]["kind"], libcuda["runtime"]["cudaLevel"]) == ("compat", 12090)
    assert libcuda["init"]["error"] == {
        "call": "cuInit",
        "code": 100,
        "text": "no CUDA-capable device is detected",
    }
    assert "cudaVersion" not in report["facts"]
    assert libcuda["candidates"][0]["note"] == {
        "cudaVersion": "12.9",
        "branches": [535, 550, 560, 565, 570, 575],
        "brands": [1, 2, 7, 8, 9, 10, 11, 12, 13, 14],
    }


@no_real_driver
def test_the_real_compat_library_does_not_change_the_hosts_cuda_version(tmp_path):
    report = check_with(nvidia.compat_dir(), machine_in(tmp_path, "mislabelled"))
    assert report["verdict"] != "Passed"
    assert report["facts"]["cudaVersion"] == "11.4"


def test_a_renamed_real_libcuda_still_gives_its_version(tmp_path):
    from gpuvet.collect.host.loader import describe

    copy = tmp_path / "libcuda.so.1"
    copy.write_bytes((nvidia.compat_dir() / "libcuda.so.1").read_bytes())
    assert describe(str(copy), None).version == "575.57.08"


def real_cupy_on(folder):
    done = python("-c", CUPY_PROBE, LD_LIBRARY_PATH=str(folder), PYTHONPATH=str(nvidia.cupy_site()))
    return json.loads(done.stdout)


def test_real_cupys_error_on_the_real_stub(stubs):
    error = real_cupy_on(stubs)["error"]
    assert error["code"] == 34
    assert "cudaErrorStubLibrary" in error["text"]


@no_real_driver
def test_real_cupys_error_on_the_real_compat_library():
    error = real_cupy_on(nvidia.compat_dir())["error"]
    assert error["code"] == 100
    assert "cudaErrorNoDevice" in error["text"]


@pytest.mark.parametrize(("base", "aside"), [("mislabelled", "CupySkipped"), ("healthy", "CupyFailed")])
def test_real_cupy_failing_after_the_driver_api_passed_does_not_fail_the_machine(tmp_path, base, aside):
    # With NVIDIA's own runtime. It is too new for 11.4, and on 13.0 it needs tables that the simulator lacks.
    report = check(
        machine_in(tmp_path, base), env={"PYTHONPATH": str(nvidia.cupy_site()), "HOME": "/proc/read-only"}
    )
    assert (report["verdict"], reasons(report)) == ("Passed", [aside])
    assert "cupy 14." in report["findings"][0]["message"]


@pytest.mark.parametrize("architecture", [50, 61, 70, 75, 80, 86, 89, 90, 100, 120])
def test_nvidias_assembler_accepts_our_ptx(tmp_path, architecture):
    cubin = tmp_path / "vectoradd.cubin"
    subprocess.run(
        [nvidia.ptxas(), f"-arch=sm_{architecture}", PTX, "-o", cubin], check=True, capture_output=True
    )
    assert b".text.vector_add" in cubin.read_bytes()
