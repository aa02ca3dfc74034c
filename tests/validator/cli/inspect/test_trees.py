"""Folders, environments and wheels: what is optional must not fail them, and what is not must."""

import pytest
from forge import base_system, compat_libcuda, elf, fatbin, stub_libcuda, wheel, write
from inspecting import inspect, needs, outcome

SITE = "lib/python3.12/site-packages"
GENERAL = fatbin("sm_75", "sm_80", "sm_90")


def library(major, *containers, **options):
    return elf(*containers, needed=[f"libcudart.so.{major}", *options.pop("needed", ())], **options)


def runtime(major):
    return elf(soname=f"libcudart.so.{major}")


def environment(major):
    return {
        "pyvenv.cfg": b"",
        "bin/python": "/usr/bin/python3",
        "bin/tool": elf(exe=True, needed=["libtinfo.so.4"]),
        f"{SITE}/torch/lib/libtorch_cuda.so": library(major, *[GENERAL] * 20),
        f"{SITE}/torch/lib/libc10_cuda.so": library(major),
        f"{SITE}/nvidia/lib/libcudart.so.{major}": runtime(major),
        f"{SITE}/nvidia/lib/nvshmem_mpi.so": elf(needed=["libmpi.so.40"]),
        f"{SITE}/nvidia/lib/libcufft.so.11": elf(fatbin("sm_50"), soname="libcufft.so.11"),
        f"{SITE}/torch/lib/flash_attn_3.so": library(major, *[fatbin("sm_90a")] * 100),
        f"{SITE}/torch/lib/for_cuda_13.so": library(13, GENERAL),
        f"{SITE}/debugpy/attach_arm.so": elf(needed=["libarm.so"], cpu="aarch64"),
        "lib/stubs/libcuda.so.1": stub_libcuda(),
        "cuda-compat/libcuda.so.1": compat_libcuda("470.57.02", "11.4"),
    }


@pytest.mark.parametrize(
    ("major", "driver", "gpu", "reason"),
    [
        (12, "550", "RTX 4090", None),
        (13, "580", "T4", None),
        (13, "550", "A100", "DriverTooOld"),
        (12, "550", "V100", "NoKernelImage"),
    ],
)
def test_the_framework_decides_for_an_environment(tmp_path, major, driver, gpu, reason):
    report = inspect(write(tmp_path, environment(major)), "--driver", driver, "--gpu", gpu, "--cpu", "amd64")
    assert report["reason"] == reason
    assert [f["path"] for f in needs(report)["files"] if f["decides"]] == [
        f"{SITE}/torch/lib/libtorch_cuda.so"
    ]


def test_what_is_optional_is_named_in_warnings(tmp_path):
    report = inspect(write(tmp_path, environment(12)), "--driver", "550", "--gpu", "A100")
    assert outcome(report) == "(DriverTooOld) (NoKernelImage)"
    assert report["findings"][0]["evidence"]["files"] == [f"{SITE}/torch/lib/for_cuda_13.so"]


def test_a_framework_without_its_libraries_fails(tmp_path):
    files = {name: content for name, content in environment(12).items() if "libcudart" not in name}
    root = write(tmp_path, {f"opt/{name}": content for name, content in files.items()} | base_system())
    assert inspect(root, "--driver", "550")["reason"] == "MissingLibrary"


@pytest.mark.parametrize(
    ("driver", "gpu", "reason"),
    [
        ("550", "8.0", None),
        ("580", "12.0", None),
        ("570", "12.0", "NoKernelImage"),
        ("470", "8.0", "DriverTooOld"),
    ],
)
def test_of_builds_for_several_cuda_versions_one_must_work(tmp_path, driver, gpu, reason):
    files = {"bin/server": elf(exe=True)}
    for major, code in ((12, GENERAL), (13, fatbin("sm_120"))):
        files[f"lib/v{major}/libggml.so"] = library(major, code, runpath="$ORIGIN")
        files[f"lib/v{major}/libcudart.so.{major}"] = runtime(major)
    report = inspect(write(tmp_path, files), "--driver", driver, "--gpu", gpu)
    assert (report["reason"], needs(report)["lowestDriver"]) == (reason, "525.60.13")


@pytest.mark.parametrize(
    ("driver", "gpu", "expected"),
    [("580", "T4", ""), ("550", "T4", "DriverTooOld"), ("580", "B200", "NoKernelImage")],
)
def test_a_framework_that_opens_the_runtime_by_name(tmp_path, driver, gpu, expected):
    plugin = elf(fatbin("sm_75", "sm_80", "sm_90", toolkit=None))
    files = {"jax_plugins/xla_cuda_plugin.so": plugin, "nvidia/libcudart.so.13": runtime(13)}
    assert outcome(inspect(write(tmp_path, files), "--driver", driver, "--gpu", gpu)) == expected


def test_each_cuda_program_of_a_plain_folder_must_work(tmp_path):
    files = {"good": elf(GENERAL, exe=True), "bin/bad": elf(fatbin("sm_90a"), exe=True)}
    files["bin/viewer"] = elf(exe=True, needed=["libQt9.so"])
    report = inspect(write(tmp_path, files), "--gpu", "8.0")
    assert (outcome(report), report["findings"][0]["evidence"]["files"]) == ("NoKernelImage", ["bin/bad"])


def test_a_folder_with_nothing_for_the_targets_cpu(tmp_path):
    write(tmp_path, {"lib/a.so": elf(GENERAL, cpu="aarch64")})
    assert outcome(inspect(tmp_path, "--cpu", "amd64")) == "WrongArchitecture"
    write(tmp_path, {"lib/b.so": elf(GENERAL)})
    assert outcome(inspect(tmp_path, "--cpu", "amd64")) == ""


def test_a_root_filesystem_is_resolved_within_itself(tmp_path):
    program = elf(GENERAL, exe=True, needed=["libc.so.6", "libm.so.6"], needs=[("libc.so.6", "GLIBC_2.34")])
    report = inspect(write(tmp_path, base_system("2.31") | {"app/train": program}), "--driver", "550")
    assert (needs(report)["kind"], needs(report)["ownGlibc"]) == ("root filesystem", "2.31")
    assert outcome(report) == "GlibcTooOld MissingLibrary"  # though this system has both


def test_one_bad_file_is_reported_and_the_rest_are_read(tmp_path):
    write(
        tmp_path, {"a.so": elf(GENERAL)[:200], "b.so": library(13, GENERAL), "libcudart.so.13": runtime(13)}
    )
    for driver, reason in (("550", "DriverTooOld"), ("580", None)):
        report = inspect(tmp_path, "--driver", driver)
        assert report["reason"] == reason
        assert "a.so was not read: it is cut short" in report["findings"][-1]["message"]


def test_a_cut_program_of_a_plain_folder_gives_no_verdict(tmp_path):
    write(tmp_path, {"good": elf(GENERAL, exe=True), "bin/train": elf(GENERAL, exe=True)[:300]})
    assert inspect(tmp_path, "--driver", "550")["verdict"] == "Unknown"


def test_a_cut_framework_gives_no_verdict(tmp_path):
    files = environment(12)
    files[f"{SITE}/torch/lib/libtorch_cuda.so"] = files[f"{SITE}/torch/lib/libtorch_cuda.so"][:999]
    report = inspect(write(tmp_path, files), "--driver", "550")
    assert (report["verdict"], report["reason"]) == ("Unknown", "UnreadableFile")


@pytest.mark.parametrize(
    ("needed", "requires", "supplied"),
    [
        ("libcublas.so.12", "nvidia-cublas-cu12==12.4.5.8; platform_system == 'Linux'", True),
        ("libcublasLt.so.12", "nvidia_cublas_cu12", True),
        ("libcudart.so.12", "nvidia-cuda-runtime-cu12 (>=12)", True),
        ("libnvrtc.so.12", "nvidia-cuda-nvrtc-cu12", True),
        ("libnvJitLink.so.12", "cuda-toolkit[cublas,nvjitlink]==12.*", True),
        ("libc10_cuda.so", "torch>=2", True),
        ("libcudart.so.12", "torch", True),
        ("libcudf.so", "libcudf-cu12", True),
        ("libstdc++.so.6", "numpy", True),
        ("libcuda.so.1", "numpy", True),
        ("libcufft.so.11", "nvidia-cublas-cu12", False),
        ("libcudart.so.12", "cuda-pathfinder", False),
        ("libcublas.so.12", "nvidia-cublas-cu12; extra == 'cuda'", False),
        ("libcublas.so.12", "nvidia-cublas-cu11", False),
    ],
)
def test_what_a_wheels_dependencies_supply_is_not_missing(tmp_path, needed, requires, supplied):
    path = wheel(tmp_path / "demo.whl", {"demo/_C.so": elf(GENERAL, needed=[needed])}, [requires])
    assert outcome(inspect(path, "--driver", "550")) == ("" if supplied else "(MissingLibrary)")


def test_a_wheel_is_judged_like_a_folder(tmp_path):
    extension = library(13, GENERAL, needs=[("libc.so.6", "GLIBC_2.28")], rpath="$ORIGIN/../demo.libs")
    files = {"demo-1.data/platlib/demo/_C.so": extension, "demo.libs/libcudart.so.13": runtime(13)}
    path = wheel(tmp_path / "demo.whl", files)
    assert outcome(inspect(path, "--driver", "580", "--glibc", "2.28")) == ""
    report = inspect(path, "--driver", "550", "--glibc", "2.17")
    assert outcome(report) == "GlibcTooOld DriverTooOld"
    assert report["findings"][0]["evidence"]["path"] == "demo/_C.so"
