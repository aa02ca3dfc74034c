"""The one fix that ends a failure: each way out must cure everything."""

import pytest
from forge import base_system, elf, fatbin, image, stub_libcuda, write
from inspecting import fix, inspect, outcome, run

# Named as wheels bundle them, so that no toolkit on this system answers to them.
CUDART_13, CUBLAS_13 = "libcudart-0123abcd.so.13", "libcublas-0123abcd.so.13"


def test_a_missing_library_of_too_new_a_cuda_means_rebuild(app, tmp_path):
    app(needed=["libcublas.so.13", "libcudnn.so.9"])
    root = write(tmp_path, base_system())
    old, new = (inspect(root, "--driver", driver) for driver in ("550", "580"))
    assert outcome(old) == "DriverTooOld MissingLibrary"
    assert fix(old).startswith("Rebuild with CUDA 12.4")
    assert "would not help" in fix(old)
    assert "Install lib" not in fix(old)
    assert (outcome(new), fix(new)[:23]) == ("MissingLibrary", "Install libcublas.so.13")


def test_all_failures_end_in_one_fix(app):
    program = app(fatbin("sm_90"), needed=[CUDART_13], needs=[("libc.so.6", "GLIBC_2.38")])
    target = ("--driver", "535", "--gpu", "L4", "--glibc", "2.31")
    report = inspect(program, *target)
    assert outcome(report) == "GlibcTooOld DriverTooOld NoKernelImage MissingLibrary"
    for words in ("CUDA 12.2", "code=sm_89", "Ubuntu 20.04", "driver 580 or newer", "glibc 2.38 or newer"):
        assert words in fix(report)
    text = run(program, *target).stdout
    assert text.count("Fix:") == 1
    assert text.splitlines()[-1] == f"  Fix: {fix(report)}"


@pytest.mark.parametrize(
    ("target", "toolkit"),
    [
        ("--driver 580 --gpu V100", "CUDA 12.9,"),
        ("--driver 550 --gpu B200", "CUDA 12.8 (or up to 12.9"),
        ("--driver 470 --gpu B200", "CUDA 12.8 (or up to 12.9"),
        ("--driver 535 --gpu K80", "CUDA 11.4 (or up to 11.8"),
        ("--driver 565 --gpu H100", "CUDA 12.6 (or up to 12.9"),  # there was no toolkit 12.7
        ("--gpu V100 --gpu B200", "CUDA 12.9,"),
        ("--gpu K80 --gpu B200", "a separate CUDA for each GPU"),
    ],
)
def test_the_toolkit_exists_and_suits_the_driver_and_every_gpu(app, target, toolkit):
    assert fix(inspect(app(fatbin("sm_80")), *target.split())).startswith(f"Rebuild with {toolkit}")


def test_an_upgrade_that_the_gpu_needs_anyway_spares_the_rebuild(app):
    report = inspect(app(fatbin("compute_80", isa="8.7")), "--driver", "550", "--gpu", "B200")
    assert outcome(report) == "GpuUnsupportedByDriver PtxTooNew"
    assert fix(report) == "Upgrade the driver to branch 570 or newer."


def test_what_another_machine_would_not_cure_is_said_of_both_ways_out(app, tmp_path):
    write(tmp_path, {"stubs/libcuda.so.1": stub_libcuda()})
    program = app(needed=["libcuda.so.1", CUBLAS_13, "libgone.so"], runpath="$ORIGIN/stubs")
    ways, both = fix(inspect(program, "--driver", "550")).split(" Either way: ")
    assert ways.endswith(f"Or upgrade the driver to 580 or newer, and install {CUBLAS_13}.")
    assert both.startswith(f"Take {tmp_path}/stubs out of")
    assert "Install libgone.so," in both


def test_a_missing_library_that_has_dropped_the_gpu_means_rebuild(app):
    report = inspect(app(needed=[CUBLAS_13]), "--driver", "580", "--gpu", "V100")
    assert outcome(report) == "NoKernelImage MissingLibrary"
    assert fix(report).startswith("Rebuild with CUDA 12.9")
    assert f"Install {CUBLAS_13}" not in fix(report)


def test_another_gpu_comes_with_a_driver_that_compiles_the_ptx(app):
    report = inspect(app(fatbin("compute_90", isa="8.8")), "--driver", "550", "--gpu", "A100")
    assert fix(report).endswith("with driver 575 or newer and a GPU that runs compute_90.")


def test_ptx_that_the_driver_cannot_compile_is_not_offered_beside_a_cubin(app):
    program = app(fatbin("sm_86", "compute_80", isa="8.8"))
    for driver, offered in (("535", "sm_86"), ("575", "one of sm_86, compute_80")):
        assert fix(inspect(program, "--driver", driver, "--gpu", "T4")).endswith(
            f"a GPU that runs {offered}."
        )


def test_a_build_for_another_cpu_is_also_for_the_driver(app):
    report = inspect(app(needed=[CUDART_13], cpu="aarch64"), "--driver", "550", "--cpu", "amd64")
    assert fix(report).startswith("Rebuild with CUDA 12.4")


def test_no_rebuild_cures_a_requirement_that_is_not_of_cuda(tmp_path):
    path = image(tmp_path, {"a.so": elf()}, Env=["NVIDIA_REQUIRE_ARCH=arch>=8.0"])
    assert fix(inspect(path, "--gpu", "T4")).startswith("Unset NVIDIA_REQUIRE_ARCH")


def test_a_driver_from_before_the_tables(app):
    report = inspect(app(needed=[CUDART_13]), "--driver", "390")
    assert fix(report).startswith("Rebuild with the driver's own CUDA version.")
