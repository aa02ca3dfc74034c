"""A program from NVIDIA's nvcc, with NVIDIA's stub first on the loader's path."""

import shutil
import subprocess

import pytest
from machines import machine_in

from gpuvet_lab import nvidia

pytestmark = pytest.mark.nvidia

SOURCE = r"""
#include <cstdio>
__global__ void twice(float *x) { *x *= 2; }
int main(int count, char **words) {
    float *x;
    if (cudaError_t error = cudaMalloc(&x, sizeof *x)) {
        if (count > 1) fprintf(stderr, "Failed to allocate (error code %s)!\n", cudaGetErrorString(error));
        return 1;
    }
    twice<<<1, 1>>>(x);
    return cudaDeviceSynchronize();
}
"""


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    if not shutil.which("g++"):
        pytest.skip("nvcc needs g++")
    folder = tmp_path_factory.mktemp("nvcc")
    (folder / "app.cu").write_text(SOURCE)
    nvcc = nvidia.nvcc("12.9")
    subprocess.run([nvcc, "-arch=sm_90", "-o", "app", "app.cu"], cwd=folder, check=True)
    return folder / "app"


@pytest.mark.parametrize("words", [["verbose"], []], ids=["printing the error", "in silence"])
def test_it_gets_stub_libcuda(run, program, words):
    done = run("--", program, *words, machine=machine_in(run.folder, "stub"))
    assert (done.returncode, run.report["reason"]) == (1, "StubLibcuda")
    assert "/stubs/libcuda.so" in run.cause["message"]


def test_the_stub_is_the_root_cause_on_a_machine_with_no_gpu_too(run, program):
    stub = machine_in(run.folder, "stub").host_env
    done = run("--", program, machine=machine_in(run.folder / "other", "cpu-only"), env=stub)
    assert run.report["reason"] == "StubLibcuda"
    assert done.stderr.partition(b"exited with")[0].count(b"StubLibcuda") == 1


def test_the_stub_is_not_blamed_for_a_program_with_no_cuda(run):
    run("--", "false", machine=machine_in(run.folder, "stub"))
    assert run.report["reason"] == "CommandFailed"
