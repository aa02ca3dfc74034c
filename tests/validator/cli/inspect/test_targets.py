"""Where the target comes from: a saved report, this machine, or a caller's facts."""

import json
import platform
import subprocess
import sys
from pathlib import Path

import pytest
from forge import compat_libcuda, elf, fatbin, stub_libcuda, write
from inspecting import inspect, needs, outcome, refusal, saved_report
from machines import check, machine_in, report_of

from gpuvet.collect.files.budget import UnreadableInput
from gpuvet.diagnose.programs import inspect_here, read_inputs
from gpuvet.model.facts import Facts, Model
from gpuvet.model.report import Report
from gpuvet.rules.machines import machine_of
from gpuvet.rules.program import judge

HERE = platform.machine()
OTHER = "x86_64" if HERE == "aarch64" else "aarch64"
RELEASED = Path(__file__).parents[3] / "formats/v1alpha1"
# Named as wheels bundle it, so that no toolkit on this system answers to it.
CUDART_12 = "libcudart-0123abcd.so.12"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_saved_check_is_a_target(app, tmp_path, encoding):
    saved = tmp_path / "check.json"
    saved.write_text(json.dumps(check(machine_in(tmp_path, "mislabelled"))), encoding=encoding)
    program = app(fatbin("sm_75"), needed=[CUDART_12])
    assert outcome(inspect(program, "--target", saved)) == "DriverTooOld (MissingLibrary)"
    assert outcome(inspect(program, "--target", saved, "--driver", "550")) == "(MissingLibrary)"
    assert inspect(program, "--target", saved, "--driver", "550", "--gpu", "6.1")["reason"] == "NoKernelImage"


def test_a_gpunodereport_is_a_target(app):
    stored = RELEASED / "gpunodereport-mislabelled.json"
    assert "Tesla T4" in inspect(app(fatbin("sm_80")), "--target", stored)["findings"][0]["message"]


@pytest.mark.parametrize("name", ["gpunodereport-later.json", "report-later.json"])
def test_a_later_versions_report_is_a_target(app, name):
    stored = Path(__file__).parents[3] / "formats/later" / name
    assert outcome(inspect(app(fatbin("sm_90")), "--target", stored)) == ""
    assert outcome(inspect(app(fatbin("sm_80")), "--target", stored)) == "NoKernelImage"


def test_a_bad_target_file(app, tmp_path):
    for text, words in (
        ("NVIDIA-SMI 550", "not the output of"),
        ('{"schema":1,"verdict":"Failed"}', "no GPU"),
        ('{"schema":1,"facts":{"driverVersion":"550","glibc":"new"}}', "facts.glibc is 'new'"),
    ):
        (tmp_path / "t").write_text(text)
        assert words in refusal(app(), "--target", tmp_path / "t")


def test_a_stub_on_this_system_is_not_held_against_another_machine(app, tmp_path):
    saved = saved_report(tmp_path / "r.json", "550.54.15", "12.4", "NVIDIA L4", "8.9", 14)
    env = {"LD_LIBRARY_PATH": str(write(tmp_path / "stubs", {"libcuda.so.1": stub_libcuda()}))}
    assert outcome(inspect(app(fatbin("sm_89")), "--target", saved, env=env)) == ""


def test_this_machine_is_the_default_target(app, tmp_path):
    program = app(fatbin("sm_90"), cpu=HERE)
    for profile, expected in (("healthy", ""), ("mislabelled", "NoKernelImage")):
        machine = machine_in(tmp_path / profile, profile)
        report = report_of(machine.run(sys.executable, "-m", "gpuvet", "inspect", program, "-o", "json"))
        assert (outcome(report), report["facts"]["inspection"]["target"]["origin"]) == (expected, "here")


def test_with_no_target_and_no_gpu_it_prints_the_needs(app, tmp_path):
    program = app(fatbin("sm_90"), needed=["libcudart.so.13", "libgone.so"])
    done = machine_in(tmp_path, "cpu-only").run(sys.executable, "-m", "gpuvet", "inspect", program)
    assert (done.returncode, done.stderr) == (0, "")
    for words in ("580 or newer", "cubins for sm_90", "libgone.so: not found", "nothing was judged"):
        assert words in done.stdout


L4 = Facts("550.54.15", "12.4", models=(Model("NVIDIA L4", 1, compute_capability="8.9"),))


def test_inspect_here_uses_this_systems_glibc_and_the_given_environment(app, tmp_path):
    write(tmp_path, {"lib/libx.so": elf(cpu=HERE)})
    program = app(needed=["libx.so", "libc.so.6"], needs=[("libc.so.6", "GLIBC_2.99")], cpu=HERE)
    assert outcome(inspect_here([program], Facts(), {}).to_json()) == "GlibcTooOld MissingLibrary"
    environ = {"LD_LIBRARY_PATH": str(tmp_path / "lib"), "NVIDIA_REQUIRE_CUDA": "cuda>=13.0"}
    report = inspect_here([program], L4, environ)
    assert outcome(report.to_json()) == "GlibcTooOld (RequirementNotMet)"
    assert report.facts.models == L4.models
    assert Report.from_json(json.loads(json.dumps(report.to_json()))).facts == report.facts


def test_inspect_here_follows_a_compat_library_on_the_path(app, tmp_path):
    files = {"compat/libcuda.so.1": compat_libcuda("580.65.06", "13.0"), "compat/libcudart.so.13": elf()}
    environ = {"LD_LIBRARY_PATH": str(write(tmp_path, files) / "compat")}
    report = inspect_here([app(needed=["libcudart.so.13"])], L4, environ)
    assert (report.verdict, report.findings[0].evidence["support"]) == ("Passed", "Forward")


def test_inspect_here_imports_no_archive_code(app):
    script = (
        "import sys, pathlib, gpuvet.model.facts, gpuvet.diagnose.programs as i\n"
        "i.inspect_here([pathlib.Path(sys.argv[1])], gpuvet.model.facts.Facts(), {})\n"
        "print(*{'tarfile', 'gzip', 'hashlib', 'requests', 'click', 'rich'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, app()], text=True) == "\n"


def test_inspect_here_on_bad_input_and_with_no_time(app, tmp_path):
    with pytest.raises(UnreadableInput, match="No such file"):
        inspect_here([tmp_path / "gone"], L4, {})
    assert inspect_here([app()], L4, {}, seconds=0).headline == "Unknown: Timeout"


def test_one_reading_serves_many_machines(app):
    program = app(fatbin("compute_80", isa="8.8"))
    reading = read_inputs([str(program)], {})
    program.unlink()
    machines = {machine_of(L4, cpu="amd64"): "PtxTooNew", machine_of(L4, driver="575"): None}
    machines[machine_of(L4, cpu="arm64")] = "WrongArchitecture"
    assert {machine: judge(reading, machine).reason for machine in machines} == machines


def target_of(report):
    return report["facts"]["inspection"]["target"]


@pytest.mark.parametrize("profile", ["healthy", "cpu-only"])
def test_a_saved_check_holds_the_cpu_and_glibc_until_options_replace_them(app, tmp_path, profile):
    saved, report = tmp_path / "check.json", check(machine_in(tmp_path, profile))
    saved.write_text(json.dumps(report))
    glibc = subprocess.check_output(["getconf", "GNU_LIBC_VERSION"], text=True).split()[1]
    assert (report["facts"]["cpu"], report["facts"]["glibc"]) == (HERE, glibc)
    target = ("--target", saved, "--driver", "580", "--gpu", "H100")
    foreign = app(fatbin("sm_90"), cpu=OTHER)
    assert outcome(inspect(foreign, *target)) == "WrongArchitecture"
    replaced = inspect(foreign, *target, "--cpu", OTHER)
    assert (outcome(replaced), target_of(replaced)["glibc"]) == ("", glibc)
    newer = app(fatbin("sm_90"), needed=["libc.so.6"], needs=[("libc.so.6", "GLIBC_2.99")], cpu=HERE)
    assert outcome(inspect(newer, *target)) == "GlibcTooOld"
    replaced = inspect(newer, *target, "--glibc", "2.99")
    assert (outcome(replaced), target_of(replaced)["cpu"]) == ("", HERE)


@pytest.mark.parametrize("name", ["report.json", "gpunodereport-mislabelled.json"])
def test_the_first_releases_reports_leave_the_cpu_and_glibc_unknown(app, name):
    report = inspect(app(fatbin("compute_75", isa="7.0")), "--target", RELEASED / name)
    assert not {"cpu", "glibc"} & target_of(report).keys()
    unknown = " ".join(needs(report)["unknown"])
    assert ("CPU" in unknown, "glibc" in unknown) == (True, True)


def test_a_validator_pod_gives_the_nodes_cpu_and_not_its_own_glibc(app, tmp_path):
    machine, message = machine_in(tmp_path, "healthy"), tmp_path / "message"
    for stage in ("driver", "libcuda"):
        paths = (f"--facts={tmp_path}/facts", f"--message={message}", f"--root={machine.root}")
        done = machine.run(sys.executable, "-m", "gpuvet.pod.stage", stage, *paths)
    shortened, whole = json.loads(message.read_text()), json.loads(done.stdout)
    assert "digest" in shortened
    for facts in (shortened["facts"], whole["facts"]):
        assert (facts["cpu"], "glibc" in facts) == (HERE, False)
    saved = tmp_path / "node.json"
    saved.write_text(json.dumps({"kind": "GpuNodeReport", "status": {"facts": facts | {"glibc": "2.36"}}}))
    report = inspect(app(fatbin("sm_90"), cpu=OTHER), "--target", saved)
    assert (outcome(report), "glibc" in target_of(report)) == ("WrongArchitecture", False)
