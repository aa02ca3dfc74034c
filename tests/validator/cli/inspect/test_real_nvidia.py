"""The readers and rules against nvcc's own output, published wheels, cuobjdump and the real runtime."""

import functools
import os
import re
import subprocess
import sys
import zipfile
from collections import Counter
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile
from forge import base_system, elf, image, write
from inspecting import fix, inspect, needs, outcome

from gpuvet.collect.files.binaries import fatbin
from gpuvet.collect.files.binaries.elf import Elf
from gpuvet.collect.files.binaries.reader import read_binary
from gpuvet_lab import nvidia

pytestmark = pytest.mark.nvidia

KERNEL = "__global__ void add(float *a) { a[threadIdx.x] += 1; }\n"
MAIN = "int main() { int count; return cudaGetDeviceCount(&count); }\n"
TORCHVISION, NVJPEG = "torchvision==0.24.1", "nvidia-nvjpeg-cu12==12.4.0.76"


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    @functools.cache
    def compiled(version, flags, source=KERNEL + MAIN):
        folder = write(tmp_path_factory.mktemp("nvcc"), {"app.cu": source.encode()})
        subprocess.run([nvidia.nvcc(version), *flags.split(), "app.cu", "-o", "app"], cwd=folder, check=True)
        return folder / "app"

    return compiled


def test_cuda_13_on_driver_550_gives_both_ways_out(build):
    report = inspect(build("13.0", "-arch=sm_86"), "--driver", "550.54.15")
    assert (outcome(report), needs(report)["cudaRuntime"], needs(report)["lowestDriver"]) == (
        "DriverTooOld",
        "13.0",
        "580",
    )
    assert re.fullmatch(r"Rebuild with CUDA 12\.4 .* Or upgrade the driver to 580 or newer\.", fix(report))


ZSTD = "-arch=sm_80 -Xfatbin -compress-all --compress-mode=size"
ONLY_90A = "-gencode arch=compute_90a,code=[sm_90a,compute_90a]"


@pytest.mark.parametrize(
    ("version", "flags", "driver", "gpu", "expected"),
    [
        ("12.9", "-arch=sm_86", "535.104.05", "sm_86", ""),
        ("12.9", "-arch=sm_86", "535.104.05", "sm_89", ""),
        ("12.9", "-arch=sm_86", "550.54.15", "sm_90", "PtxTooNew"),
        ("12.9", "-arch=sm_86", "575.57.08", "sm_90", ""),
        ("12.9", "-arch=sm_86", "575.57.08", "sm_80", "NoKernelImage"),
        ("13.0", ONLY_90A, "580", "sm_90", ""),
        ("13.0", ONLY_90A, "580", "sm_100", "NoKernelImage"),
        ("13.0", "-arch=sm_90a", "580", "sm_100", ""),  # this form adds plain compute_90 PTX
        ("13.0", "-arch=sm_100f -rdc=true", "580", "sm_103", ""),
        ("13.0", "-arch=sm_100f -rdc=true", "580", "sm_120", "NoKernelImage"),
        ("13.0", "-arch=sm_80 -Xfatbin -compress-all", "580", "sm_90", ""),
        ("12.9", "-arch=sm_80 -Xfatbin -compress-all", "550", "sm_90", "PtxTooNew"),
        ("12.9", ZSTD, "535", "sm_80", "DriverTooOld"),
        ("12.9", ZSTD, "550", "sm_80", ""),
    ],
)
def test_nvcc_builds(build, version, flags, driver, gpu, expected):
    assert outcome(inspect(build(version, flags), "--driver", driver, "--gpu", gpu)) == expected


def test_a_program_without_kernels_needs_no_code_for_the_gpu(build):
    assert outcome(inspect(build("12.9", "-arch=sm_75", MAIN), "--driver", "535", "--gpu", "H100")) == ""


def test_the_smallest_kernel_is_not_taken_for_none_when_it_is_packed(build):
    flags = "-gencode arch=compute_80,code=sm_80 -Xfatbin -compress-all"
    program = build("12.4", flags, "__global__ void k() {}\n" + MAIN)
    assert outcome(inspect(program, "--gpu", "H100")) == "NoKernelImage"


@pytest.mark.parametrize(
    ("version", "form", "on_t4", "on_550"),
    [
        ("12.9", "-fatbin", "NoKernelImage", None),
        ("12.9", "-cubin", "NothingToJudge", None),
        ("13.0", "-cubin", "NothingToJudge", "NothingToJudge"),
    ],
)
def test_gpu_code_among_a_programs_constants(build, version, form, on_t4, on_550):
    code = build(version, f"{form} -arch=sm_80", KERNEL).read_bytes()
    source = f"extern const unsigned char code[] = {{{','.join(map(str, code))}}};\n"
    program = build("12.9", "-arch=sm_75", source + MAIN)
    targets = (("580", "A100"), ("580", "T4"), ("550", "A100"))
    reasons = [inspect(program, "--driver", driver, "--gpu", gpu)["reason"] for driver, gpu in targets]
    assert reasons == [None, on_t4, on_550]


@pytest.mark.parametrize(("output", "reason"), [("PTX", "PtxTooNew"), ("CUBIN", None)])
def test_nvrtcs_ptx_needs_a_driver_as_new(tmp_path, output, reason):
    def cc(name, source, *flags):
        command = ["cc", "-xc", "-", "-shared", "-fPIC", "-o", name, "-xnone", *flags]
        subprocess.run(command, input=source, text=True, cwd=tmp_path, check=True)

    cc("libnvrtc.so.12.9.86", f"void nvrtcGet{output}() {{}}", "-Wl,-soname,libnvrtc.so.12")
    cc("plugin.so", f"void nvrtcGet{output}(); void f() {{ nvrtcGet{output}(); }}", "libnvrtc.so.12.9.86")
    assert [inspect(tmp_path, "--driver", d)["reason"] for d in ("535", "575")] == [reason, None]


def test_cuda_12_9_ptx_as_text_on_550(build, tmp_path):
    ptx = build("12.9", "-ptx -arch=sm_80", KERNEL).read_bytes()
    source = f"const char ptx[] = {{{','.join(map(str, ptx))}}}; int main() {{ return ptx[0]; }}"
    subprocess.run(["cc", "-xc", "-", "-o", tmp_path / "app"], input=source, text=True, check=True)
    report = inspect(tmp_path / "app", "--driver", "550.54.15")
    assert (outcome(report), report["findings"][0]["evidence"]["ptxVersion"]) == ("PtxTooNew", "8.8")
    assert outcome(inspect(tmp_path / "app", "--driver", "575.57.08", "--gpu", "L4")) == ""


def test_a_program_without_section_headers(build):
    data = bytearray(build("13.0", "-arch=sm_86").read_bytes())
    whole = read_binary(bytes(data))
    data[40:48] = bytes(8)
    assert read_binary(bytes(data)) == whole


def member(requirement, name, folder):
    with zipfile.ZipFile(nvidia.wheel(requirement)) as archive:
        return Path(archive.extract(name, folder))


@pytest.fixture(scope="module")
def real_files(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheels")
    return [
        build("12.9", "-arch=sm_86"),
        build("13.0", "-arch=sm_90a"),
        build("13.0", "-arch=sm_100f -rdc=true"),
        build("12.9", "-arch=sm_80 -Xfatbin -compress-all"),
        member(TORCHVISION, "torchvision/_C.so", folder),
        member(NVJPEG, "nvidia/nvjpeg/lib/libnvjpeg.so.12", folder),
        next(nvidia.cupy_site().glob("cupy/random/_generator_api.*.so")),
    ]


def test_the_reader_agrees_with_cuobjdump(real_files):
    for path in real_files:
        listing = subprocess.run([nvidia.cuobjdump(), "-lelf", "-lptx", path], capture_output=True, text=True)
        theirs = Counter(re.findall(r"\.sm_(\d+)(a?)f?\.(cubin|ptx)$", listing.stdout, re.MULTILINE))
        data = path.read_bytes()
        codes = (c for one in fatbin.in_section(data, Elf(data).sections[".nv_fatbin"]) for c in one.codes)
        # cuobjdump drops the suffix f.
        ours = Counter((str(c.arch), c.suffix.strip("f"), "ptx" if c.ptx else "cubin") for c in codes)
        assert theirs
        assert ours == theirs, path


def test_the_reader_agrees_with_pyelftools(real_files):
    for path in (*real_files, nvidia.cudart("13.0"), nvidia.nvcc("13.0").parents[1] / "lib/libstdc++.so.6"):
        ours = read_binary(path.read_bytes())
        with path.open("rb") as file:
            theirs = ELFFile(file)
            tags = list(theirs.get_section_by_name(".dynamic").iter_tags())
            wanted = theirs.get_section_by_name(".gnu.version_r").iter_versions()
            defined = theirs.get_section_by_name(".gnu.version_d")
            assert ours.needed == tuple(tag.needed for tag in tags if hasattr(tag, "needed"))
            assert ours.soname == next((tag.soname for tag in tags if hasattr(tag, "soname")), None)
            assert ":".join(ours.rpath) == "".join(getattr(tag, "rpath", "") for tag in tags)
            assert ours.needs_versions == tuple(
                (lib.name, v.name) for lib, versions in wanted for v in versions
            )
            assert ours.defines_versions == {
                next(n).name for _, n in (defined.iter_versions() if defined else ())
            }


@pytest.mark.skipif(
    Path("/proc/driver/nvidia").exists(), reason="a compat libcuda would talk to the real driver"
)
@pytest.mark.parametrize("driver", [nvidia.COMPAT_VERSION, "590.48.01"])
@pytest.mark.parametrize("version", ["11.8", "12.9", "13.0", "13.0 shared"])
def test_the_runtime_rule_agrees_with_real_cudart_over_real_libcuda(build, tmp_path, version, driver):
    if version == "11.8":
        path = member(
            "nvidia-cuda-runtime-cu11==11.8.89", "nvidia/cuda_runtime/lib/libcudart.so.11.0", tmp_path
        )
        call = "import ctypes as c, sys; sys.exit(c.CDLL(sys.argv[1]).cudaGetDeviceCount(c.byref(c.c_int())))"
        command = [sys.executable, "-c", call, str(path)]
    else:
        shared = f" -cudart shared -Xlinker -rpath,{nvidia.cudart('13.0').parent}" * version.endswith(
            "shared"
        )
        path = build(version[:4], "-arch=sm_86" + shared)
        command = [str(path)]
    env = os.environ | {"LD_LIBRARY_PATH": str(nvidia.compat_dir(driver))}
    real = subprocess.run(nvidia.private_dev(command), env=env).returncode
    report = inspect(path, "--driver", driver)
    # 100, "no device", is what comes once the version has been accepted.
    assert outcome(report) == {35: "DriverTooOld", 100: ""}[real]
    assert needs(report)["cudaRuntime"] == version[:4]


def test_the_runtime_of_another_cpu():
    report = inspect(nvidia.wheel("nvidia-cuda-runtime-cu12==12.9.79", "aarch64"), "--cpu", "amd64")
    assert (outcome(report), needs(report)["cudaRuntime"]) == ("WrongArchitecture", "12.9")


@pytest.mark.parametrize(
    ("requirement", "driver", "gpu", "expected"),
    [
        (TORCHVISION, "535", "L4", ""),
        (TORCHVISION, "470", "A100", "DriverTooOld"),
        (TORCHVISION, "535", "P100", "NoKernelImage"),
        (NVJPEG, "535", "P100", ""),
    ],
)
def test_published_wheels(requirement, driver, gpu, expected):
    assert outcome(inspect(nvidia.wheel(requirement), "--driver", driver, "--gpu", gpu)) == expected


def test_installed_cupy_and_a_conda_environment():
    assert outcome(inspect(nvidia.cupy_site(), "--driver", "535", "--gpu", "T4")) == ""
    findings = inspect(nvidia.cupy_site(), "--driver", "470", "--gpu", "T4")["findings"]
    assert {(f["evidence"]["distribution"], f["reason"]) for f in findings if f["severity"] == "error"} == {
        ("cuda-bindings", "DriverTooOld"),
        ("cupy-cuda12x", "DriverTooOld"),
    }
    conda = nvidia.nvcc("13.0").parents[1]
    assert outcome(inspect(conda, "--driver", "580", "--gpu", "T4")) == ""
    assert outcome(inspect(conda, "--driver", "550", "--gpu", "T4")) == "DriverTooOld"


def test_the_real_stub(build, tmp_path):
    env = {"LD_LIBRARY_PATH": str(write(tmp_path, {"libcuda.so.1": str(nvidia.stub_libcuda())}))}
    assert outcome(inspect(build("12.9", "-arch=sm_86"), "--driver", "550", env=env)) == "StubLibcuda"


def test_an_image_with_the_real_compat_library(tmp_path):
    files = {"usr/local/cuda/compat/libcuda.so.1": (nvidia.compat_dir() / "libcuda.so.1").read_bytes()}
    files["usr/lib/libcudart.so.12"] = elf(soname="libcudart.so.12")
    image(tmp_path, base_system(), files, pack="plain", Env=["LD_LIBRARY_PATH=/usr/local/cuda/compat"])
    cases = {
        ("550", "A100"): "",
        ("550", "4090"): "ForwardCompatUnsupported",
        ("580", "A100"): "CompatLibcudaMismatch",
    }
    assert {(d, gpu): outcome(inspect(tmp_path, "--driver", d, "--gpu", gpu)) for d, gpu in cases} == cases
