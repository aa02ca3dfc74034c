import re

import pytest

K80 = {"gpus": {"model": "k80"}}
NO_MODULE = ["DriverNotLoaded", 100]


def log(machine):
    return (machine.root / "dev/kmsg").read_text()


@pytest.mark.parametrize(
    ("name", "overrides", "bound", "answers"),
    [
        ("mislabelled", K80, 1, [1, 0]),
        ("gh200", K80, 0, NO_MODULE),
        ("gh200", {"gpus": {"model": "v100"}}, 0, NO_MODULE),
        ("gh200", {"gpus": {"model": "v100"}, "driver": {"flavor": "proprietary"}}, 1, [1, 0]),
        ("gh200", {"gpus": {"off_bus_at_probe": True}}, 0, NO_MODULE),
        ("gh200", {"driver": {"flavor": "proprietary"}}, 1, [0, 100]),
        ("wrong-flavor", {}, 1, [0, 100]),
        ("wrong-flavor", {"driver": {"flavor": "open"}}, 1, [1, 0]),
        ("missing-gpu", {}, 7, [7, 0]),
        ("healthy", {"gpus": {"off_bus_at_probe": True}}, 0, [0, 100]),  # the NVSwitches keep the module
        ("healthy", {"driver": {"uvm": "stale"}}, 8, [8, 999]),
        ("healthy", {"driver": {"uvm": "hmm-failure"}}, 8, [8, 3]),
    ],
)
def test_what_the_module_drives(simulated, ask, name, overrides, bound, answers):
    machine = simulated(name, **overrides)
    links = (machine.root / "sys/bus/pci/devices").glob("*/driver")
    assert sum(link.readlink().name == "nvidia" for link in links) == bound
    for path in ("sys/module/nvidia", "dev/nvidia-uvm"):
        assert (machine.root / path).exists() == (answers != NO_MODULE)
    assert ask(machine, "attempt(lambda: nvmlInit() or nvmlDeviceGetCount()), cu('cuInit', 0)") == answers


@pytest.mark.parametrize(
    ("name", "overrides", "text"),
    [
        ("healthy", {}, ";NVRM: loading NVIDIA UNIX Open Kernel Module"),
        ("gh200", K80, r"is\x0aNVRM:  supported through the NVIDIA 470.xx Legacy drivers"),
        ("gh200", {"gpus": {"model": "v100"}}, r"not supported by open\x0aNVRM: nvidia.ko because"),
        ("wrong-flavor", {}, r"10de:2b85)\x0aNVRM: installed in this system requires use of"),
        ("gh200", {"gpus": {"off_bus_at_probe": True}}, r"has\x0aNVRM: fallen off the bus and"),
        ("lost-gpu", {}, ";NVRM: Xid (PCI:0000:44:00): 79, GPU has fallen off the bus.\n"),
        ("gh200", {"gpus": {"xids": [13]}}, "Xid (PCI:0009:01:00): 13, pid=4242, name=python3, "),
        ("signature-rejected", {}, "unsigned module loading is restricted"),
        ("nouveau", {}, "probe routine was not called for 1 device(s)"),
        ("healthy", {"driver": {"uvm": "hmm-failure"}}, "request_free_mem_region() err -34"),
    ],
)
def test_the_log_tells_the_cause_in_whole_records(simulated, name, overrides, text):
    machine = simulated(name, **overrides)
    assert text in log(machine)
    lines = [line for line in log(machine).splitlines() if not line.startswith(" ")]
    times = [int(re.fullmatch(r"\d+,\d+,(\d+),-;.+", line)[1]) / 1e6 for line in lines]
    times.append(float((machine.root / "proc/uptime").read_text().split()[0]))
    assert times == sorted(times)


def test_the_log_is_silent_on_a_missing_gpu(simulated):
    assert log(simulated("missing-gpu")) == log(simulated("healthy"))


def test_no_container_gets_the_log_and_a_host_may_lack_it(simulated):
    assert "/dev/kmsg" not in simulated().mounts
    assert not (simulated(driver={"kernel_log": False}).root / "dev/kmsg").exists()


def test_secure_boot_shows_in_the_efi_variable(simulated):
    (variable,) = (simulated("signature-rejected").root / "sys/firmware/efi/efivars").iterdir()
    assert variable.read_bytes() == bytes([6, 0, 0, 0, 1])


def test_extra_modules(simulated):
    root = simulated(driver={"modules": ["gdrdrv"]}).root
    assert (root / "sys/module/gdrdrv/initstate").exists()
    assert (root / "proc/modules").read_text().startswith("gdrdrv ")


def test_a_gh200_is_outside_the_first_pci_domain(simulated, ask):
    machine = simulated("gh200")
    assert ask(machine, "nvmlDeviceGetPciInfo(gpu()).busId, add()") == ["00000009:01:00.0", []]
    assert (machine.root / "sys/bus/pci/devices/0009:01:00.0/device").read_text() == "0x2342\n"


def test_wsl_computes_with_no_linux_module(simulated, ask):
    machine = simulated("wsl")
    assert ask(machine, "nvmlInit(); nvmlSystemGetDriverVersion(), add()") == ["576.88", []]
    assert not [*machine.root.rglob("nvidia*")]
    assert "/dev/dxg" in machine.mounts
    assert "microsoft" in (machine.root / "proc/sys/kernel/osrelease").read_text()
    assert (machine.mounts["/usr/lib/wsl/lib"] / "libcuda.so.1").resolve().name == "libcuda.so.1.1"
