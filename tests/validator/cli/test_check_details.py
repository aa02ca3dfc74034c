"""What `gpuvet check` says and does, beyond the verdict."""

import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from machines import check, fault, machine_in, reasons, report_of


def test_804_names_the_library_the_driver_the_card_and_both_fixes(tmp_path):
    report = check(machine_in(tmp_path, "forward-compat"))
    (finding,) = report["findings"]
    for words in ("compat/libcuda.so.470.57.02", "450.142.00", "GeForce GTX 1080 Ti", "non supported HW"):
        assert words in finding["message"]
    assert "compat out of LD_LIBRARY_PATH" in finding["fix"]
    assert "upgrade the driver to 470.57.02" in finding["fix"]
    assert (finding["evidence"]["cudaError"], finding["evidence"]["kind"]) == (804, "compat")


@pytest.mark.parametrize(
    ("driver", "compat", "cuda"),
    [("535.104.05", "575.57.08", "12.2"), ("620.10.01", None, "13.5")],
    ids=["under a working compat library", "newer than the table"],
)
def test_the_cuda_version_is_that_of_the_drivers_own_libcuda(tmp_path, driver, compat, cuda):
    report = check(machine_in(tmp_path, driver={"version": driver}, container={"compat": compat}))
    assert (report["verdict"], report["facts"]["cudaVersion"]) == ("Passed", cuda)
    assert report["facts"]["libcuda"]["runtime"]["kind"] == ("compat" if compat else "host")


def test_without_that_libcuda_the_cuda_version_comes_from_the_branch(tmp_path):
    assert check(machine_in(tmp_path, "not-injected"))["facts"]["cudaVersion"] == "13.0"


def test_a_wrong_element_on_device_5_of_8_names_that_gpu_alone(tmp_path):
    machine = machine_in(tmp_path, "wrong-result")
    uuid = machine.profile.gpus.each()[5].uuid
    report = check(machine)
    (finding,) = report["findings"]
    assert finding["reason"] == "WrongResult"
    assert f"GPU 5 (NVIDIA H100 80GB HBM3, {uuid}, PCI 0000:60:00.0," in finding["message"]
    assert [(gpu["index"], gpu["uuid"]) for gpu in finding["evidence"]["gpus"]] == [(5, uuid)]
    assert (finding["evidence"]["mismatch"]["count"], finding["evidence"]["mismatch"]["firstIndex"]) == (
        1,
        777,
    )
    assert Counter(result["outcome"] for result in report["facts"]["vectoradd"]) == {
        "verified": 7,
        "wrong": 1,
    }


def test_every_mig_instance_runs_the_kernel_in_a_process_of_its_own(tmp_path):
    machine = machine_in(tmp_path, "mig", container={"cupy": "absent"})
    assert check(machine)["verdict"] == "Passed"
    launches = [call for call in machine.calls() if call.kind == "launch"]
    assert len({call.uuid for call in launches}) == len({call.pid for call in launches}) == 56


def test_cupy_runs_on_one_gpu_of_each_model(tmp_path):
    report = check(machine_in(tmp_path, gpus={"count": 4, "model": "t4", "at": {2: {"model": "a100"}}}))
    ran = sorted((r["gpu"]["name"], r["outcome"]) for r in report["facts"]["cupy"])
    assert ran == [("NVIDIA A100-SXM4-80GB", "verified"), ("Tesla T4", "verified")]


@pytest.mark.parametrize("load", [{"used_mib": 70000}, {"used_mib": 100, "utilization": 60}])
def test_no_context_is_made_on_a_busy_gpu_unless_asked(tmp_path, load):
    machine = machine_in(tmp_path, gpus={"count": 3, "at": {0: load}})
    report = check(machine)
    assert (report["verdict"], report["reason"]) == ("Unknown", "GpuBusy")
    assert {call.gpu for call in machine.calls()} == {1, 2}
    assert check(machine, "--include-busy")["verdict"] == "Passed"
    assert {call.gpu for call in machine.calls()} == {0, 1, 2}


def test_only_the_busy_mig_instance_is_left_alone(tmp_path):
    machine = machine_in(tmp_path, gpus={"count": 1, "mig": 3, "mig_used_mib": {1: 5000}})
    results = check(machine)["facts"]["vectoradd"]
    assert [result["outcome"] for result in results] == ["verified", "busy", "verified"]
    assert results[1]["gpu"]["uuid"] not in {call.uuid for call in machine.calls()}


def test_no_context_is_made_when_nvml_cannot_say_what_is_busy(tmp_path):
    machine = machine_in(tmp_path, **fault("nvmlDeviceGetMemoryInfo", "segfault"))
    assert check(machine)["reason"] == "ValidatorError"
    assert machine.calls() == []


def test_a_pod_makes_no_context_without_nvml(tmp_path):
    machine = machine_in(tmp_path, "busy", **fault("nvmlInitWithFlags", "return", code=999))
    assert (check(machine, "--all-gpus")["verdict"], machine.calls()) == ("Unknown", [])


def test_one_hung_gpu_does_not_hide_the_others(tmp_path):
    report = check(machine_in(tmp_path, **fault("cuLaunchKernel", "hang", gpu=0)), "--timeout", "3")
    assert [result["outcome"] for result in report["facts"]["vectoradd"]] == ["noAnswer"] + ["verified"] * 7


def test_cuda_visible_devices_is_obeyed(tmp_path):
    machine = machine_in(tmp_path, gpus={"at": {5: {"wrong_element": 1}, 6: {"mig": None, "lost": True}}})
    assert check(machine, env={"CUDA_VISIBLE_DEVICES": "1,2"})["verdict"] == "Passed"
    assert {call.gpu for call in machine.calls()} == {1, 2}


@pytest.mark.parametrize("value", ["", "-1", "8"])
def test_cuda_visible_devices_can_hide_everything(tmp_path, value):
    assert check(machine_in(tmp_path), env={"CUDA_VISIBLE_DEVICES": value})["reason"] == "DevicesHidden"


def test_utility_without_compute(tmp_path):
    machine = machine_in(tmp_path, container={"injected": "utility"})
    assert check(machine, env={"NVIDIA_DRIVER_CAPABILITIES": "utility"})["reason"] == "ComputeNotInjected"


def test_a_missing_gpu_fails_only_when_all_were_asked_for(tmp_path):
    machine = machine_in(tmp_path, gpus={"at": {3: {"injected": False}, 4: {"vfio": True}}})
    assert check(machine)["verdict"] == "Passed"
    report = check(machine, "--all-gpus")
    assert report["reason"] == "GpuCountMismatch"
    assert "GPUs on the PCI bus: 7. The driver offers 6" in report["findings"][0]["message"]


def test_a_machine_whose_gpu_is_not_on_the_pci_bus_passes(tmp_path):
    machine = machine_in(tmp_path, gpus={"count": 1})
    for hidden in ("sys", "proc"):
        shutil.rmtree(machine.root / hidden)
    report = check(machine)
    assert (report["verdict"], report["facts"]["driverVersion"]) == ("Passed", "580.95.05")


def test_a_preloaded_stub_is_traced_to_ld_preload(tmp_path):
    machine = machine_in(tmp_path, "stub")
    stubs, *others = machine.host_env["LD_LIBRARY_PATH"].split(":")
    report = check(machine, env={"LD_LIBRARY_PATH": ":".join(others), "LD_PRELOAD": f"{stubs}/libcuda.so"})
    assert report["reason"] == "StubLibcuda"
    assert report["findings"][0]["fix"].startswith(f"Remove {stubs}/libcuda.so from LD_PRELOAD")


def test_labels_are_audited_and_the_machine_still_passes(tmp_path):
    machine = machine_in(tmp_path, "mislabelled")
    report = check(machine, *(f"--label={key}={value}" for key, value in machine.profile.node_labels.items()))
    assert (report["verdict"], reasons(report)) == ("Passed", ["LabelMismatch", "CupySkipped"])
    wrong = {"label": "nvidia.com/cuda.runtime.minor", "value": "7", "measured": "4"}
    assert report["findings"][0]["evidence"]["labels"] == [wrong]


def test_the_text_report_reads_like_a_compiler_error(tmp_path):
    lines = machine_in(tmp_path, "forward-compat").run_check(env={"PYTHONUTF8": "1"}).stdout.splitlines()
    assert lines[0].split() == ["driver", "450.142.00,", "proprietary", "module,", "CUDA", "11.0"]
    at = lines.index("✗ libcuda  ForwardCompatUnsupported (CUDA error 804)")
    assert lines[at + 2] == "  Found through: LD_LIBRARY_PATH"
    assert lines[at + 3].startswith("  Fix: ")
    assert lines[-1] == "✗ Failed: ForwardCompatUnsupported"


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_a_hostile_path_stays_text_in_the_terminal(tmp_path, encoding):
    machine = machine_in(tmp_path, "stub")
    stubs, *others = machine.host_env["LD_LIBRARY_PATH"].split(":")
    odd = tmp_path / "[bold]\x1b[2J\né\udcff"
    odd.mkdir()
    shutil.copy(Path(stubs, "libcuda.so"), odd / "libcuda.so.1")
    env = {"LD_LIBRARY_PATH": ":".join([str(odd), *others]), "PYTHONIOENCODING": encoding}
    done = machine.run_check(env=env)
    assert (done.returncode, done.stderr) == (1, "")
    assert "[bold]" in done.stdout
    assert "\x1b" not in done.stdout
    assert check(machine, env=env)["reason"] == "StubLibcuda"


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["--root", "/no/such/folder"], "No such file"),
        (["--root", sys.executable], "Not a directory"),
        (["--root", str(Path(__file__).parent)], "holds none of"),
        (["--timeout", "0"], "--timeout"),
        (["--timeout", "nan"], "--timeout"),
        (["--label", "novalue"], "KEY=VALUE"),
        (["-o", "xml"], "xml"),
    ],
)
def test_bad_usage_exits_2_and_names_the_cause(args, words):
    command = [sys.executable, "-m", "gpuvet", "check", *args]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr


@pytest.mark.parametrize(
    ("probe", "base"),
    [
        ("access.read_access", "missing-gpu"),
        ("access.read_access", "access-denied"),
        ("libcuda.list_libraries", "off-path"),
    ],
)
def test_a_crash_in_a_probe_of_files_neither_passes_nor_fails(tmp_path, probe, base):
    machine, (module, function) = machine_in(tmp_path, base), probe.split(".")
    crashing = (
        f"import gpuvet.collect.host.{module} as probe; probe.{function} = lambda *_: 1 / 0\n"
        "from gpuvet.cli import main; main()"
    )
    report = report_of(
        machine.run(sys.executable, "-c", crashing, "check", "-ojson", f"--root={machine.root}")
    )
    assert (report["verdict"], report["reason"]) == ("Unknown", "ValidatorError")
    assert "ZeroDivisionError" in report["findings"][0]["message"]
    assert machine.calls() == []


def test_unlisted_mig_instances_give_no_pass_when_every_gpu_is_named(tmp_path):
    machine = machine_in(
        tmp_path, gpus={"count": 1, "mig": 7}, **fault("nvmlDeviceGetMigMode", "return", code=4)
    )
    assert check(machine, env={"CUDA_VISIBLE_DEVICES": "0"})["verdict"] == "Unknown"
