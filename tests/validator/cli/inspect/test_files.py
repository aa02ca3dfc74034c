"""One program against one target: runtimes, kernels, the loader, and the fix."""

import platform
import subprocess

import pytest
from forge import elf, fatbin, ptx_text, static_runtime, stub_libcuda, write
from inspecting import fix, inspect, needs, outcome

from gpuvet.diagnose.programs import read_inputs
from gpuvet.model.machine import Machine, Origin
from gpuvet.rules.program import judge

HERE = platform.machine()
KERNEL = fatbin("sm_80")


@pytest.mark.parametrize(
    ("code", "gpu", "runs"),
    [
        ("sm_86", "8.9", True),
        ("sm_86", "8.0", False),
        ("sm_86", "9.0", False),
        ("sm_80", "8.7", False),
        ("sm_87", "8.9", False),
        ("sm_90a", "9.0", True),
        ("sm_90a", "10.0", False),
        ("sm_100a", "10.3", False),
        ("sm_100f", "10.3", True),
        ("sm_103f", "10.0", False),
        ("sm_100f", "12.0", False),
        ("sm_120f", "12.1", True),
        ("compute_80", "12.0", True),
        ("compute_80", "7.5", False),
        ("compute_90a", "10.0", False),
        ("compute_100f", "10.3", True),
        ("compute_100f", "12.0", False),
    ],
)
def test_which_gpus_a_code_runs_on(app, code, gpu, runs):
    report = inspect(app(fatbin(code)), "--driver", "580", "--gpu", gpu)
    assert outcome(report) == ("" if runs else "NoKernelImage")


@pytest.mark.parametrize(
    ("library", "driver", "runs"),
    [
        ("libcudart.so.13", "575.57.08", False),
        ("libcudart.so.13", "580", True),
        ("libcudart.so.13", "620.10", True),
        ("libcudart.so.12", "520.61.05", False),
        ("libcudart.so.12", "525", True),
        ("libcudart.so.12", "552.22", True),
        ("libcudart-9335f6a2.so.12", "470", False),
        ("libcudart.so.11.0", "450.80.02", True),
        ("libcudart.so.11.0", "440", False),
        ("libcudart.so.10.2", "418", False),
        ("libcudart.so.10.2", "440.33", True),
        ("libcudart.so.9.0", "418", True),
        ("libcudart.so.14", "615", False),
        ("libcufft.so.12", "550", False),
        ("libcusparse.so.12", "550", True),
        ("libcusolver.so.11", "470", True),
    ],
)
def test_which_drivers_run_a_runtime(app, tmp_path, library, driver, runs):
    write(tmp_path, {library: elf(soname=library)})
    report = inspect(app(needed=[library], runpath="$ORIGIN"), "--driver", driver)
    assert outcome(report) == ("" if runs else "DriverTooOld")


def test_what_is_newer_than_the_tables_is_unknown_and_no_failure(app):
    report = inspect(app(fatbin("compute_80", isa="9.9")), "--driver", "700", "--gpu", "9.0")
    assert (report["verdict"], report["reason"]) == ("Unknown", "NothingToJudge")
    assert "newer than gpuvet's tables" in report["findings"][0]["message"]
    program = app(fatbin("sm_90", "compute_80", isa="9.9"))
    assert outcome(inspect(program, "--driver", "700", "--gpu", "9.0")) == ""


@pytest.mark.parametrize(
    ("target", "expected"),
    [("550 --gpu 8.6", ""), ("550", ""), ("550 --gpu 9.0", "PtxTooNew"), ("575 --gpu 9.0", "")],
)
def test_new_ptx_matters_only_where_no_cubin_fits(app, target, expected):
    assert (
        outcome(inspect(app(fatbin("sm_80", "compute_80", isa="8.8")), "--driver", *target.split()))
        == expected
    )


def test_coverage_is_by_container_and_a_few_without_code_only_warn(app):
    report = inspect(app(*[fatbin("sm_80", "sm_90")] * 7, *[fatbin("sm_90a")] * 2), "--gpu", "8.0")
    assert (report["verdict"], outcome(report)) == ("Passed", "(NoKernelImage)")
    assert "in 2 of its 9 fatbin containers" in report["findings"][0]["message"]


def test_one_container_with_code_does_not_rescue_a_build_that_leaves_the_gpu_out(app):
    program = app(*[fatbin("sm_75", "sm_80", "sm_90")] * 40, fatbin("sm_120"))
    assert outcome(inspect(program, "--gpu", "12.0")) == "NoKernelImage"


def test_a_library_of_kernels_for_one_architecture_each_only_warns(app):
    assert (
        outcome(inspect(app(*[fatbin("sm_90a")] * 40, fatbin("sm_80")), "--gpu", "8.0")) == "(NoKernelImage)"
    )


def test_containers_without_kernels_count_for_nothing(app):
    program = app(fatbin("sm_75", kernels=False), fatbin("sm_90a"))
    assert outcome(inspect(program, "--gpu", "7.5")) == "NoKernelImage"
    assert outcome(inspect(program, "--gpu", "9.0")) == ""


def test_every_gpu_of_a_mixed_target_is_judged(app):
    report = inspect(app(fatbin("sm_80")), "--gpu", "A100", "--gpu", "T4")
    assert "T4 (sm_75)" in report["findings"][0]["message"]
    assert "sm_75 and sm_80" in fix(report)


def test_ptx_as_text_with_names_as_hints(app, tmp_path):
    program = app(rodata=b"libcublas.so.12libcuda.so" + ptx_text("8.8", 80) * 3, runpath="$ORIGIN")
    write(tmp_path, {"libcublas.so.12": elf()})
    report = inspect(program, "--driver", "550")
    assert outcome(report) == "PtxTooNew"
    [file] = needs(report)["files"]
    assert (file["textModules"], file["ptx"], file["ptxVersion"]) == (3, ["compute_80"], "8.8")
    assert (needs(report)["lowestDriver"], needs(report)["opens"]) == (
        "575",
        ["libcublas.so.12", "libcuda.so"],
    )
    assert "libcublas.so.12" in needs(report)["unknown"][0]
    assert outcome(inspect(program, "--driver", "575", "--gpu", "7.5")) == "NoKernelImage"


def test_a_compilers_template_is_not_ptx(app):
    program = app(rodata=ptx_text("9.0", 90, False) + b"\0.entry x")
    assert outcome(inspect(program, "--driver", "550")) == "(NothingToJudge)"


def test_ptx_in_a_fatbin_among_the_constants_is_not_text(app):
    program = app(rodata=fatbin("sm_80", "compute_80", isa="8.8"))
    assert outcome(inspect(program, "--driver", "550", "--gpu", "8.0")) == ""
    assert outcome(inspect(program, "--driver", "550", "--gpu", "9.0")) == "PtxTooNew"


@pytest.mark.parametrize(
    ("driver", "gpu", "drives"),
    [
        ("590", "V100", False),
        ("580", "V100", True),
        ("565.77", "B200", False),
        ("570", "RTX 5090", True),
        ("515", "H100", False),
        ("520", "RTX 4090", True),
        ("540", "11.0", True),  # Tegra's drivers are numbered apart
    ],
)
def test_which_branches_drive_a_gpu(app, driver, gpu, drives):
    report = inspect(app(fatbin("compute_70", isa="7.0")), "--driver", driver, "--gpu", gpu)
    assert outcome(report) == ("" if drives else "GpuUnsupportedByDriver")


def test_cuda_13s_libraries_have_no_code_for_volta(app, tmp_path):
    write(tmp_path, {"libcublas.so.13": elf(fatbin("sm_75"), soname="libcublas.so.13")})
    program = app(needed=["libcublas.so.13"], runpath="$ORIGIN")
    assert outcome(inspect(program, "--gpu", "V100")) == "NoKernelImage"
    assert outcome(inspect(program, "--gpu", "H100")) == ""


def resolved(report):
    return {link["name"]: link.get("path") for link in needs(report)["libraries"]}


@pytest.mark.parametrize("tag", ["--disable-new-dtags", "--enable-new-dtags"])
@pytest.mark.parametrize("library_path", ["", "env"])
def test_libraries_resolve_as_the_real_loader_resolves_them(tmp_path, tag, library_path):
    def cc(output, source, *flags):
        (tmp_path / output).parent.mkdir(exist_ok=True)
        command = ["cc", "-xc", "-", "-o", output, "-Llib", "-Wl,--no-as-needed,-rpath-link,lib", *flags]
        subprocess.run(command, input=source, text=True, cwd=tmp_path, check=True)

    cc("lib/libdeep.so", "int d;", "-shared")
    for folder in ("lib", "env"):
        cc(f"{folder}/libnear.so", "int n;", "-shared", "-ldeep")
    cc("bin/app", "int main(){}", "-lnear", f"-Wl,{tag},-rpath,$ORIGIN/../lib")
    program = write(tmp_path, {"link": "bin/app"}) / "link"
    env = {"LD_LIBRARY_PATH": library_path and str(tmp_path / library_path)}
    trace = subprocess.run(
        program, env=env | {"LD_TRACE_LOADED_OBJECTS": "1"}, capture_output=True, text=True
    )
    lines = (line.split() for line in trace.stdout.splitlines() if "=>" in line)
    real = {name: None if path == "not" else str((tmp_path / path).resolve()) for name, _, path, *_ in lines}
    report = inspect(program, "--driver", "550", env=env)
    assert real.keys() == {"libnear.so", "libdeep.so", "libc.so.6"}
    assert real.items() <= resolved(report).items()
    assert outcome(report) == ("MissingLibrary" if None in real.values() else "(NothingToJudge)")


def test_the_loader_passes_over_another_cpus_library(app, tmp_path):
    write(tmp_path, {"a/libx.so": elf(cpu="aarch64"), "b/libx.so": elf()})
    report = inspect(app(needed=["libx.so"], rpath="${ORIGIN}/a:$ORIGIN/b"), "--driver", "550")
    assert resolved(report) == {"libx.so": str(tmp_path / "b/libx.so")}


def test_a_preloaded_library_and_musls_libc_are_not_missing(app, tmp_path):
    write(tmp_path, {"libx.so.1.2": elf(soname="libx.so.1"), "ld-musl-x86_64.so.1": elf()})
    program = app(KERNEL, needed=["libx.so.1", "libc.so"], interpreter=f"{tmp_path}/ld-musl-x86_64.so.1")
    reading = read_inputs([str(program)], {"LD_PRELOAD": f"{tmp_path}/libx.so.1.2"})
    assert judge(reading, Machine(Origin.TYPED, "550")).findings == ()


def test_the_drivers_libraries_are_not_missing(app):
    program = app(KERNEL, needed=["libcuda.so.1", "libnvidia-ml.so.1", "libnvcuvid.so.1"])
    assert outcome(inspect(program, "--driver", "550")) == ""


@pytest.mark.parametrize(
    ("name", "expected"), [("libcuda.so.1", "StubLibcuda"), ("libcuda.so", "(StubLibcuda)")]
)
def test_a_stub_on_the_search_path(app, tmp_path, name, expected):
    write(tmp_path, {f"stubs/{name}": stub_libcuda()})
    report = inspect(app(KERNEL, needed=["libcuda.so.1"], runpath="$ORIGIN/stubs"), "--driver", "550")
    assert outcome(report) == expected
    assert "out of the RUNPATH of app" in report["findings"][0]["fix"]


@pytest.mark.parametrize(
    ("library", "version", "expected"),
    [
        ("libstdc++.so.6", "GLIBCXX_3.4.29", ""),
        ("libstdc++.so.6", "GLIBCXX_3.4.32", "GlibcTooOld"),
        ("libssl.so.3", "OPENSSL_3.2.0", "LibraryVersionSkew"),
    ],
)
def test_symbol_versions_of_bundled_libraries(tmp_path, library, version, expected):
    program = elf(KERNEL, exe=True, needed=[library], needs=[(library, version)], runpath="$ORIGIN")
    write(tmp_path, {"app": program, library: elf(defines=["GLIBCXX_3.4.29"])})
    assert outcome(inspect(tmp_path, "--driver", "550")) == expected


def test_a_library_found_through_origin_is_shipped_with_the_program(app, tmp_path):
    write(tmp_path, {"lib/libx.so": elf(needs=[("libc.so.6", "GLIBC_2.38")])})
    assert outcome(inspect(app(needed=["libx.so"], rpath="$ORIGIN/lib"), "--glibc", "2.35")) == "GlibcTooOld"


def test_this_systems_glibc_and_cpu_do_not_speak_for_a_typed_target(app):
    other = "aarch64" if HERE == "x86_64" else "x86_64"
    program = app(KERNEL, needed=["libc.so.6"], needs=[("libc.so.6", "GLIBC_2.99")], cpu=other)
    report = inspect(program, "--driver", "550")
    assert (outcome(report), needs(report)["glibc"]) == ("", "2.99")
    assert "glibc" in needs(report)["unknown"][-1]
    assert outcome(inspect(program, "--cpu", HERE)) == "WrongArchitecture"


def test_a_loader_in_an_unusual_place_is_not_on_every_system(app):
    loader = "/nix/store/abc-glibc/lib/ld-linux-x86-64.so.2"
    assert fix(inspect(app(interpreter=loader), "--driver", "550")) == f"Install {loader}."


@pytest.mark.parametrize(("folder", "expected"), [("stubs", "MissingLibrary"), ("lib", "")])
def test_nvmls_stub_on_the_search_path(app, tmp_path, folder, expected):
    write(tmp_path, {f"{folder}/libnvidia-ml.so.1": elf(soname="libnvidia-ml.so.1")})
    program = app(KERNEL, needed=["libnvidia-ml.so.1"], runpath=f"$ORIGIN/{folder}")
    assert outcome(inspect(program, "--driver", "550")) == expected


@pytest.mark.parametrize(("gpu", "expected"), [("12.0", "NoKernelImage"), ("6.1", "(NoKernelImage)")])
def test_a_third_partys_kernels_do_not_rescue_a_build_from_before_the_gpu(app, gpu, expected):
    program = app(*[fatbin("sm_75", "sm_80", "sm_90")] * 6, *[fatbin("compute_50")] * 4)
    assert outcome(inspect(program, "--gpu", gpu)) == expected


def test_a_linked_library_with_no_code_for_the_gpu_gives_no_verdict(app, tmp_path):
    write(tmp_path, {"libk.so": elf(KERNEL)})
    program = app(fatbin("sm_90"), needed=["libk.so"], runpath="$ORIGIN")
    assert outcome(inspect(program, "--gpu", "H100")) == "(NothingToJudge) (NoKernelImage)"


def test_cuda_13_makes_no_code_for_volta_at_run_time_either(app):
    program = app(**static_runtime(13000))
    assert [outcome(inspect(program, "--gpu", gpu)) for gpu in ("V100", "T4")] == ["NoKernelImage", ""]
