"""Real hardware's odd but healthy states pass, its faults do not, and each fault gets its own cause."""

import json
import os
import re
import shutil
import sys
from dataclasses import replace

import pytest
from machines import check, fault, machine_in, reasons

from gpuvet.collect.host.nvml_health import UnrepairableMemory
from gpuvet.collect.host.recording.privacy import _LOGGED_SERIAL
from gpuvet.model.facts import Health
from gpuvet.model.report import Report
from gpuvet.rules import judge

V100 = {"model": "v100", "count": 2}
OLD = {"version": "570.124.06", "flavor": "proprietary"}
JIT_CDI = {"node": {"toolkit": "1.19.0"}}


def at(index, **fields):
    return {"gpus": {"at": {index: fields}}}


def small(model, count=1, **fields):
    return {"gpus": {"model": model, "count": count, **fields}}


def v100(**fields):
    return {"driver": OLD, "gpus": V100 | {"at": {1: fields}}}


def launched(machine):
    return {call.gpu for call in machine.calls() if call.kind == "launch"}


def stages(machine, folder, *options, between=lambda: None):
    """Run a validator pod's three stages, and return the last report."""
    places = (f"--root={machine.root}", f"--facts={folder}/facts", f"--message={folder}/message")
    for stage in ("driver", "libcuda", "vectoradd"):
        done = machine.run(sys.executable, "-m", "gpuvet.pod.stage", stage, *places, *options)
        if done.returncode:
            break
        between()
    return json.loads(done.stdout)


# The profile, changes to it, the GPUs that must run the kernel, and the warnings.
HEALTHY = {
    "Jetson": ("jetson", {}, {0}, []),
    "a GH200 that holds the file cache": ("gh200-cached", {}, {0}, []),
    "a GB200 that holds the file cache": ("healthy", small("gb200", 2, cached_mib=90000), {0, 1}, []),
    "GB10": ("gb10", {}, {0}, []),
    "an excluded GPU": ("excluded-gpu", {"gpus": {"count": 4}}, {0, 1, 2}, []),
    "the same, with no device node": ("excluded-gpu", {"gpus": {"count": 4}} | JIT_CDI, {0, 1, 2}, []),
    "DGX Station": ("dgx-station", {}, {0, 1, 2, 4}, []),
    "the same, given its display card": ("dgx-station", {"node": {"toolkit": None}}, {0, 1, 2, 4}, []),
    "a mask with false flags only": ("healthy", small("b200", fabric_health_mask=0x80), {0}, []),
    "no partition assigned": ("healthy", small("b200", fabric_health_mask=0xA1AA), {0}, []),
    "a fabric that says Not Supported": ("healthy", small("b200", fabric_status=3), {0}, []),
    "confidential computing": ("healthy", small("h100") | {"driver": {"confidential": "ready"}}, {0}, []),
    "some retired pages": ("healthy", v100(retired_single_bit=47, retired_double_bit=15), {0, 1}, []),
    "many double-bit pages": ("healthy", v100(retired_double_bit=16), {0, 1}, ["EccUncorrectable"]),
    "a page waits": ("healthy", v100(retirement_pending=True), {0, 1}, ["GpuResetRequired"]),
    "drain P2P": ("healthy", small("h100", recovery_action="drain-p2p"), {0}, ["GpuResetRequired"]),
    "IMEX": ("healthy", small("gb200", recovery_action="recover-imex"), {0}, ["GpuResetRequired"]),
    "a non-fatal SXid": ("healthy", {"driver": {"sxids": [12028]}}, set(range(8)), ["XidLogged"]),
    "an empty MIG slot that is an invalid argument": (
        "healthy",
        small("h100", 2, mig=2) | {"driver": {"empty_mig_slot_code": 2}},
        {0, 1},
        [],
    ),
    "a display card that the open module cannot drive": (
        "healthy",
        small("h100", 2, at={1: {"model": "gtx-1080-ti"}}),
        {0},
        ["WrongModuleFlavor", "GpuCountMismatch"],
    ),
}


@pytest.mark.parametrize(("base", "overrides", "gpus", "asides"), HEALTHY.values(), ids=HEALTHY)
def test_a_healthy_node_passes_by_running_the_kernel(tmp_path, base, overrides, gpus, asides):
    machine = machine_in(tmp_path, base, **overrides)
    labels = [f"--label={key}={value}" for key, value in machine.profile.node_labels.items()]
    report = check(machine, "--all-gpus", *labels)
    assert (report["verdict"], reasons(report), launched(machine)) == ("Passed", asides, gpus)
    assert sum(model["count"] for model in report["facts"]["models"]) == len(gpus)


def mask(value, **driver):
    return small("b200", fabric_health_mask=value) | {"driver": driver}


NO_FABRIC = {"driver": {"fabric_ready": False}}
NO_LOG = {"driver": {"kernel_log": False}}
# The profile, changes to it, the reason, and words from its message and fix.
BROKEN = {
    "a broken route": ("fabric-unhealthy", {}, "FabricNotReady", "route is unhealthy"),
    "the same, before the summary": ("healthy", mask(0x10, version="570.124.06"), "FabricNotReady", "route"),
    "degraded bandwidth": ("healthy", mask(0x1A9), "FabricNotReady", "bandwidth is degraded"),
    "route recovery": ("healthy", mask(0x1A6), "FabricNotReady", "route is being recovered"),
    "access timeout": ("healthy", mask(0x16A), "FabricNotReady", "access timed out"),
    "a wrong configuration": ("healthy", mask(0x5AA), "FabricNotReady", "too few NVLinks"),
    "one that has no name yet": ("healthy", mask(0xFAA), "FabricNotReady", "configuration.*15"),
    "a failed registration": ("healthy", small("b200", fabric_status=10), "FabricNotReady", "error 10"),
    "drain and reset": (
        "healthy",
        at(1, recovery_action="drain-and-reset"),
        "GpuResetRequired",
        "--gpu-reset -i 0000:28:00.0",
    ),
    "63 retired pages": (
        "healthy",
        v100(retired_single_bit=60, retired_double_bit=3),
        "EccUncorrectable",
        "63 .*retired.*replace",
    ),
    "unrepairable memory": (
        "healthy",
        small("h100", unrepairable_memory=True) | {"driver": {"version": "590.48.01"}},
        "EccUncorrectable",
        "cannot be repaired.*replace",
    ),
    "a missing GeForce": (
        "healthy",
        small("rtx-4090", 2, at={1: {"unbound": True}}),
        "GpuCountMismatch",
        "0000:28:00.0",
    ),
    "a missing GeForce of another model": (
        "healthy",
        small("rtx-5090", 2, at={1: {"model": "rtx-4090", "unbound": True}}),
        "GpuCountMismatch",
        "0000:28:00.0",
    ),
    "a GeForce off the bus": (
        "healthy",
        small("rtx-4090", 2, at={1: {"off_bus_at_probe": True}}),
        "GpuLost",
        "fallen off",
    ),
    "a missing GPU beside an excluded one": (
        "excluded-gpu",
        at(5, unbound=True),
        "GpuCountMismatch",
        "bus: 7. The driver offers 6",
    ),
    "every GPU excluded": ("healthy", small("l4", excluded=True), "NoGpuFound", "NVreg_ExcludedGpus"),
    "a fatal SXid": ("fatal-sxid", {}, "GpuResetRequired", "SXid 20034.*0000:07:00.0.*Fabric Manager"),
    "a sole GPU that does not start": ("init-failure", {}, "GpuLost", "RmInitAdapter failed"),
    "the same, no log": ("init-failure", NO_LOG, "GpuCountMismatch", "0000:1a:00.0.*RmInitAdapter"),
    "the same, after it had worked": (
        "init-failure",
        NO_LOG | {"gpus": {"initialised_before": True}},
        "GpuCountMismatch",
        "cannot start it",
    ),
    "a corrupted InfoROM": (
        "healthy",
        fault("nvmlDeviceGetHandleByIndex", "return", code=14, gpu=2),
        "GpuResetRequired",
        "GPU 2.*InfoROM",
    ),
    "the same, as NVML's error": (
        "init-failure",
        NO_LOG | fault("nvmlInit", "return", code=28),
        "GpuCountMismatch",
        "0000:1a:00.0",
    ),
    "no power cable": (
        "healthy",
        fault("nvmlDeviceGetHandleByIndex", "return", code=8, gpu=2),
        "GpuLost",
        "power cable",
    ),
    "no interrupts": (
        "healthy",
        fault("nvmlDeviceGetHandleByIndex", "return", code=11, gpu=2),
        "GpuLost",
        "interrupt",
    ),
    "no handle found": (
        "healthy",
        fault("nvmlDeviceGetHandleByIndex", "return", code=6, gpu=2),
        "GpuLost",
        "GPU 2",
    ),
    "MIG with no instance, which CDI leaves out": (
        "healthy",
        small("a100", 2, at={1: {"mig": 0}}) | JIT_CDI,
        "GpuCountMismatch",
        "MIG on and no instance",
    ),
}


@pytest.mark.parametrize(("base", "overrides", "reason", "words"), BROKEN.values(), ids=BROKEN)
def test_a_broken_node_fails_with_its_cause(tmp_path, base, overrides, reason, words):
    report = check(machine_in(tmp_path, base, **overrides), "--all-gpus")
    assert (report["verdict"], report["reason"]) == ("Failed", reason)
    assert re.search(words, "{message} {fix}".format(**report["findings"][0]))


def test_the_sram_threshold_fails_where_this_user_may_read_it(tmp_path):
    worn = small("h100", sram_threshold_exceeded=True)
    assert check(machine_in(tmp_path, **worn))["reason"] == (None if os.geteuid() else "EccUncorrectable")
    denied = fault("nvmlDeviceGetSramEccErrorStatus", "return", code=4)
    report = check(machine_in(tmp_path, **worn, **denied))
    assert (report["verdict"], report["findings"]) == ("Passed", [])


@pytest.mark.parametrize(
    ("written", "is_set"),
    [({"version": 0}, False), ({"version": 1}, True), ({"flag": 0}, False), ({"flag": 1}, True)],
)
def test_unrepairable_memory_is_read_in_either_of_nvidias_layouts(written, is_set):
    status = UnrepairableMemory.of_version(1)
    for field, value in written.items():
        setattr(status, field, value)
    assert status.is_set is is_set


def test_a_recovery_action_that_is_not_known_gives_no_pass(tmp_path):
    facts = Report.from_json(check(machine_in(tmp_path, **small("h100")))).facts
    gpus = tuple(replace(gpu, health=Health(recovery_action="number 9")) for gpu in facts.gpus)
    report = judge(replace(facts, nvml=replace(facts.nvml, gpus=gpus)))
    assert (report.verdict, "number 9" in report.findings[0].message) == ("Unknown", True)


def test_a_workload_is_seen_through_the_file_cache(tmp_path):
    machine = machine_in(tmp_path, "gh200-cached", gpus={"used_mib": 700})
    report = check(machine)
    assert (report["reason"], launched(machine)) == ("GpuBusy", set())
    assert "700 MiB in use" in report["findings"][0]["message"]


def test_a_gb10_at_work_is_left_alone(tmp_path):
    machine = machine_in(tmp_path, "gb10", gpus={"utilization": 90})
    assert (check(machine)["reason"], launched(machine)) == ("GpuBusy", set())


def test_a_jetson_is_not_told_to_load_uvm_which_it_never_has(tmp_path):
    denied = check(machine_in(tmp_path, "jetson", container={"device_access": "file-mode"}))
    broken = check(machine_in(tmp_path, "jetson", **fault("cuInit", "return", code=999)))
    assert (denied["reason"], broken["reason"]) == ("DeviceAccessDenied", "ComputeFailed")
    assert "/dev/nvmap" in denied["facts"]["access"]["deviceNodes"]


@pytest.mark.parametrize("profile", ["excluded-gpu", "dgx-station"])
def test_what_the_driver_stage_read_outlasts_a_runtime_that_hides_it(tmp_path, profile):
    machine = machine_in(tmp_path, profile, **fault("nvmlGetExcludedDeviceCount", "return", code=4))
    entry = machine.root / "proc/driver/nvidia/gpus/0000:44:00.0"
    assert stages(machine, tmp_path, between=lambda: shutil.rmtree(entry, True))["verdict"] == "Passed"


def test_nvml_names_the_excluded_gpu_where_the_kernels_files_are_hidden(tmp_path):
    machine = machine_in(tmp_path, "excluded-gpu")
    shutil.rmtree(machine.root / "proc/driver/nvidia/gpus/0000:44:00.0")
    assert check(machine, "--all-gpus")["verdict"] == "Passed"


@pytest.mark.parametrize("runtime", [{}, JIT_CDI], ids=["given to the container", "left out by CDI"])
class TestMigOnDemand:
    def test_a_gpu_with_no_instance_is_no_fault(self, tmp_path, runtime):
        machine = machine_in(tmp_path, **small("a100", 2, at={1: {"mig": 0}}), **runtime)
        report = stages(machine, tmp_path, "--mig-on-demand")
        assert (report["verdict"], reasons(report), launched(machine)) == ("Passed", ["MigNoInstances"], {0})
        assert "0000:28:00.0" in report["findings"][0]["message"]
        assert stages(machine, tmp_path)["verdict"] == "Failed"

    def test_with_no_instance_anywhere_nothing_runs_and_nothing_fails(self, tmp_path, runtime):
        report = stages(
            machine_in(tmp_path, **small("a100", 2, mig=0), **runtime), tmp_path, "--mig-on-demand"
        )
        assert (report["verdict"], reasons(report)) == ("Unknown", ["NotAllGpusTested"])

    def test_it_excuses_no_other_fault(self, tmp_path, runtime):
        gpus = small("a100", 3, at={1: {"mig": 0}, 2: {"init_fails": True}})
        report = stages(machine_in(tmp_path, **gpus, **runtime, **NO_LOG), tmp_path, "--mig-on-demand")
        assert (report["verdict"], report["reason"]) == ("Failed", "GpuCountMismatch")
        assert [gpu["pciAddress"] for gpu in report["findings"][0]["evidence"]["gpus"]] == ["0000:36:00.0"]


@pytest.mark.parametrize(
    ("model", "log"), [("a100", {}), ("h100", NO_LOG), ("l4", NO_LOG)], ids=["logged", "Hopper", "no MIG"]
)
def test_mig_on_demand_does_not_excuse_a_gpu_that_has_stopped(tmp_path, model, log):
    gpus = small(model, 2, at={1: {"init_fails": True, "initialised_before": True}})
    assert (
        stages(machine_in(tmp_path, **gpus, **JIT_CDI, **log), tmp_path, "--mig-on-demand")["verdict"]
        == "Failed"
    )


def test_a_container_that_asked_for_no_gpu_is_not_a_failed_gpu(tmp_path):
    machine = machine_in(tmp_path, **small("l4", injected=False))
    (machine.root / ".dockerenv").touch()
    assert check(machine)["reason"] == "GpuNotInjected"


@pytest.mark.parametrize("code", [10, 20, 23, 29])
def test_a_gpu_that_nvml_will_not_open_neither_passes_nor_is_touched_by_a_pod(tmp_path, code):
    refused = fault("nvmlDeviceGetHandleByIndex", "return", code=code, gpu=1)
    machine = machine_in(tmp_path, **small("h100", 2, at={1: {"used_mib": 72000}}), **refused)
    report = stages(machine, tmp_path)
    assert (report["verdict"], launched(machine)) == ("Unknown", set())
    assert report["findings"][0]["evidence"]["gpus"][0]["pciAddress"] == "0000:28:00.0"
    assert check(machine)["verdict"] == "Unknown"


def add_to_kernel_log(machine, *lines):
    with (machine.root / "dev/kmsg").open("a") as log:
        log.writelines(f"3,{9000 + n},3700000000,-;{line}\n" for n, line in enumerate(lines))


def test_a_fatal_sxid_outlasts_a_flood_of_other_lines(tmp_path):
    machine = machine_in(tmp_path, "fatal-sxid")
    add_to_kernel_log(machine, *(f"NVRM: rpcSendMessage failed for sequence {n}" for n in range(250)))
    assert check(machine)["reason"] == "GpuResetRequired"


@pytest.mark.parametrize(("while_loading", "reason"), [(False, None), (True, "GpuResetRequired")])
def test_a_reload_clears_an_sxid_but_not_one_of_its_own(tmp_path, while_loading, reason):
    machine = machine_in(tmp_path, "fatal-sxid")
    sxid = ["nvidia-nvswitch0: SXid (PCI:0000:07:00.0): 10003, Fatal, Unexpected error"] * while_loading
    first, banner = (
        "nvidia-nvlink: Nvlink Core is being initialized",
        "NVRM: loading NVIDIA UNIX Kernel Module",
    )
    add_to_kernel_log(machine, first, *sxid, banner)
    assert check(machine)["reason"] == reason


def test_the_serial_number_of_a_gpu_that_fell_off_is_read_and_kept_out_of_recordings(tmp_path):
    machine = machine_in(tmp_path, **small("rtx-4090"))
    line = "NVRM: GPU 0000:1a:00.0: GPU serial number is 1653723052734."
    add_to_kernel_log(machine, line)
    assert check(machine)["facts"]["kernel"]["pciGpus"][0]["serial"] == "1653723052734"
    assert "1653723052734" not in _LOGGED_SERIAL.sub("", line)


# What the fix for error 802 must say, and what it must not.
NOT_READY = {
    "HGX H100": (NO_FABRIC, "nvidia-fabricmanager .*580.95.05", "NVLSM|attest|tray"),
    "HGX B200": (NO_FABRIC | small("b200", 8), "NVLSM.*modprobe ib_umad", "attest|tray"),
    "the same, with its module": (
        {"driver": {"fabric_ready": False, "modules": ["ib_umad"]}} | small("b200", 8),
        "NVLSM",
        "modprobe",
    ),
    "GB200 NVL72": (NO_FABRIC | small("gb200", 4), "switch trays", "Install"),
    "a guest with no NVSwitch": (NO_FABRIC | small("h100", 2), "hypervisor", "NVLSM|attest|tray"),
    "a lone GH200": (NO_FABRIC | small("gh200"), "nvidia-fabricmanager", "tray|hypervisor"),
    "confidential computing": ({"driver": {"confidential": "not-ready"}}, "conf-compute -srs 1", "fabricm"),
}


@pytest.mark.parametrize(("overrides", "said", "unsaid"), NOT_READY.values(), ids=NOT_READY)
def test_error_802_gets_the_fix_that_fits(tmp_path, overrides, said, unsaid):
    (found,) = check(machine_in(tmp_path, **overrides))["findings"]
    assert found["reason"] == "FabricNotReady"
    assert re.search(said, found["fix"])
    assert not re.search(unsaid, found["fix"])


ONE_GPU = {
    "lost": at(3, lost=True),
    "wrong numbers": at(3, wrong_element=1),
    "ECC": at(3, ecc_volatile=1),
    "a reset": at(3, recovery_action="reset"),
    "the fabric": at(3, fabric_health_mask=0x19A),
    "a failed launch": fault("cuLaunchKernel", "return", code=719, gpu=3),
    "an Xid": at(3, xids=[62]) | fault("cuLaunchKernel", "return", code=719, gpu=3),
}


@pytest.mark.parametrize("overrides", ONE_GPU.values(), ids=ONE_GPU)
def test_a_fault_of_one_gpu_gives_all_that_an_rma_form_asks(tmp_path, overrides):
    machine = machine_in(tmp_path, **overrides)
    gpu = machine.profile.gpus.each()[3]
    card = {"index": 3, "uuid": gpu.uuid, "pciAddress": gpu.address, "serial": gpu.serial}
    errors = [found for found in check(machine)["findings"] if found["severity"] == "error"]
    assert errors
    for found in errors:
        (named,) = found["evidence"]["gpus"]
        assert card.items() <= named.items()
        assert not any(isinstance(value, dict | list) for value in named.values())
        assert (
            f"GPU 3 (NVIDIA H100 80GB HBM3, {gpu.uuid}, PCI {gpu.address}, serial {gpu.serial})"
            in found["message"]
        )


def test_a_lost_gpu_is_named_in_a_pod_which_has_no_kernel_log(tmp_path):
    machine = machine_in(tmp_path, "lost-gpu", **NO_LOG, gpus={"at": {1: {"excluded": True}}})
    gpu = machine.profile.gpus.each()[3]
    (named,) = stages(machine, tmp_path)["findings"][0]["evidence"]["gpus"]
    assert (named["index"], named["uuid"], named["pciAddress"]) == (2, gpu.uuid, gpu.address)


@pytest.mark.parametrize(
    ("driver", "compat", "older"),
    [
        ("580.95.05", "575.57.08", True),
        ("575.64.03", "575.57.08", True),
        ("525.60.13", "575.57.08", False),
    ],
)
def test_error_803_says_once_which_side_is_newer(tmp_path, driver, compat, older):
    machine = machine_in(
        tmp_path, gpus={"count": 1}, driver={"version": driver}, container={"compat": compat}
    )
    (found,) = check(machine)["findings"]
    assert found["reason"] == "CompatLibcudaMismatch"
    assert ("library is older than the driver" in found["message"]) is older
    assert ("library is newer than the driver" in found["message"]) is not older
    assert ("upgrade the driver" in found["fix"]) is not older
    assert "can work here" not in machine.run_check().stdout
