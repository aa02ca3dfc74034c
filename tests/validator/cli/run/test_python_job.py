"""A Python job is judged by its interpreter's packages."""

import sys

import pytest
from forge import elf, fatbin, write
from machines import machine_in

from gpuvet.diagnose.command import read_output
from gpuvet.model.process import Ending
from gpuvet.model.reasons import Reason, Verdict
from gpuvet.model.report import Check, Report, finding
from gpuvet.rules.process import diagnose

SITE = f"venv/lib/python{sys.version_info.major}.{sys.version_info.minor}/site-packages"
TOO_OLD = (
    b"UserWarning: CUDA initialization: The NVIDIA driver on your system is too old (found version 12040)."
)


def torch(cuda):
    files = {"torch/lib/libtorch_cpu.so": elf()}
    if cuda:
        runtime = f"libcudart.so.{cuda}"
        files["torch/lib/libtorch_cuda.so"] = elf(fatbin("sm_75", "sm_80", "sm_90"), needed=[runtime])
        files[f"torch/lib/{runtime}"] = elf(soname=runtime)
    info = {"METADATA": "Name: torch\nVersion: 2.9.0\n", "RECORD": "".join(f"{name},,\n" for name in files)}
    return files | {f"torch-2.9.0.dist-info/{name}": text.encode() for name, text in info.items()}


@pytest.fixture
def job(run):
    def start(packages, *options, preset=None):
        venv = {
            "venv/pyvenv.cfg": f"home = {sys.base_prefix}/bin\n".encode(),
            "venv/bin/python": sys.executable,
        }
        write(run.folder, venv | {f"{SITE}/{name}": content for name, content in packages.items()})
        run.file("train", f"#!{run.folder}/venv/bin/python\nprint('ran')\n")
        machine = machine_in(run.folder, preset) if preset else machine_in(run.folder, gpus={"count": 1})
        done = run(*options, "--", "./train", machine=machine)
        return done.returncode, done.stdout, run.report["verdict"], run.report["reason"]

    return start


@pytest.mark.parametrize(
    ("packages", "outcome"),
    [
        ({"six.py": b""}, (0, b"ran\n", "Passed", None)),
        (torch(12), (0, b"ran\n", "Passed", None)),
        (torch(14), (1, b"", "Failed", "DriverTooOld")),
        (torch(None), (3, b"", "Unknown", "NothingToJudge")),
    ],
)
def test_strict_stops_a_job_whose_pytorch_cannot_use_the_gpu(job, packages, outcome):
    assert job(packages, "--strict") == outcome


@pytest.mark.parametrize(
    ("packages", "preset", "verdict", "reason"),
    [
        (torch(14), None, "Failed", "DriverTooOld"),
        (torch(None), None, "Unknown", "NothingToJudge"),
        (torch(12), "cpu-only", "Failed", "NoGpuFound"),
        ({"six.py": b""}, "cpu-only", "Passed", None),
    ],
)
def test_a_job_that_falls_back_to_the_cpu_runs_but_does_not_pass(job, packages, preset, verdict, reason):
    assert job(packages, preset=preset) == (0, b"ran\n", verdict, reason)


def test_pytorchs_own_warning_is_enough():
    ending = Ending(0, stderr=TOO_OLD)
    assert diagnose("job", ending, Report(Verdict.UNKNOWN), read_output(ending)).reason == "DriverTooOld"


@pytest.mark.parametrize(
    ("ending", "reason"),
    [
        (Ending(0), None),
        (
            Ending(1, stderr=b"Traceback (most recent call last):\nKeyError: 1", libcuda=("/l",)),
            "CommandFailed",
        ),
    ],
)
def test_a_package_that_it_may_never_import_is_not_blamed(ending, reason):
    broken = finding(Check.PROGRAM, Reason.DRIVER_TOO_OLD, "cupy needs CUDA 13.", distribution="cupy-cuda13x")
    assert diagnose("job", ending, Report(Verdict.FAILED, (broken,)), read_output(ending)).reason == reason
