"""The recording in `gpuvet bundle`. tests/hardware replays recordings."""

import json
import sys
import tarfile

import pytest
from machines import check, fault, machine_in

from gpuvet.collect.host.recording.model import Call, ProbeRecord, Recording, Run, Status, StepResult
from gpuvet.collect.host.recording.privacy import anonymous


def bundled(machine, folder, *args, env=None):
    file = folder / "out.tar.gz"
    machine.run(sys.executable, "-m", "gpuvet", "bundle", f"--root={machine.root}", file, *args, env=env)
    with tarfile.open(file) as archive:
        return [
            archive.extractfile(f"gpuvet-bundle/{n}.json").read().decode() for n in ("recording", "report")
        ]


def calls_of(text, name):
    (run,) = Recording.from_text(text).runs
    return [call for probe in run.probes if probe.name == name for call in probe.calls]


def test_every_answer_is_recorded_whether_it_comes_through_pynvml_or_not(tmp_path):
    text, _ = bundled(machine_in(tmp_path, gpus={"count": 1, "used_mib": 3}), tmp_path)
    nvml = {call.function: call for call in calls_of(text, "read_nvml")}
    assert nvml["nvmlDeviceGetName"].outputs == {"1": {"text": "NVIDIA H100 80GB HBM3"}}
    assert nvml["nvmlDeviceGetMemoryInfo_v2"].outputs["1"]["fields"]["used"] == 3 << 20
    assert nvml["nvmlDeviceGetNumaNodeId"].returned == 3
    assert nvml["nvmlDeviceGetUnrepairableMemoryFlag_v1"].missing
    launch = [call for call in calls_of(text, "driver_sum") if call.function == "cuLaunchKernel"]
    assert [call.returned for call in launch] == [0]


@pytest.mark.parametrize("profile", ["mig", "wrong-result", "vgpu-unlicensed", "jetson", "empty-libcuda"])
def test_recording_changes_no_finding(tmp_path, profile):
    machine = machine_in(tmp_path, profile, **({"gpus": {"count": 1}} if profile == "mig" else {}))
    assert json.loads(bundled(machine, tmp_path)[1])["findings"] == check(machine)["findings"]


@pytest.mark.parametrize("action", ["hang", "segfault"])
def test_a_call_that_never_returns_is_the_last_one_recorded(tmp_path, action):
    machine = machine_in(tmp_path, gpus={"count": 1}, **fault("cuInit", action))
    calls = calls_of(bundled(machine, tmp_path, "--timeout=2")[0], "initialise")
    assert [(call.function, call.returned) for call in calls] == [("dlopen", 0), ("cuInit", None)]


def test_serial_numbers_stay_in_the_report_and_out_of_the_recording(tmp_path):
    # NVML gives the first GPU's, and only the kernel log has the second's.
    machine = machine_in(tmp_path, gpus={"count": 2, "at": {0: {"ecc_volatile": 2}, 1: {"lost": True}}})
    recording, report = bundled(machine, tmp_path)
    for gpu in machine.profile.gpus.each():
        assert f"serial {gpu.serial}" in report
        assert gpu.serial not in recording
        assert gpu.uuid in recording


def test_a_serial_number_is_removed_in_every_form():
    raw = {"hex": b"1654923000007".hex()}
    calls = (
        Call("nvmlDeviceGetSerial", returned=0, outputs={"1": {"text": "1654923000007"}}),
        Call("nvmlDeviceGetPlatformInfo", returned=0, outputs={"1": raw}),
    )
    report = {"log": ["NVRM: GPU Board Serial Number: 1320221000001"], "path": "/home/ada/lib"}
    recording = Recording(
        steps=(StepResult("idle", Status.FAILED, "Cards 1654923000007 and 1562019000002 failed."),),
        runs=(Run("idle", (), (ProbeRecord("read_nvml", calls=calls),), report),),
    )
    text = anonymous(recording, known_serials=["1562019000002", "0"]).to_text()
    for private in ("1654923000007", raw["hex"], "1320221000001", "1562019000002", "ada"):
        assert private not in text
    assert '"returned": 0' in text


def test_an_env_files_value_that_is_one_of_our_own_words_leaves_the_facts_readable(tmp_path):
    (tmp_path / "env").write_text("A_PASSWORD=verified\nB_PASSWORD=HBM3\n")
    text, _ = bundled(machine_in(tmp_path, gpus={"count": 1}), tmp_path, f"--env-file={tmp_path}/env")
    assert "HBM3" not in text
    assert Recording.from_text(text).runs[0].facts.vectoradd[0].outcome == "verified"
