import os
import time
from collections import Counter

import pytest

from gpuvet_lab.sim import load_profile, materialize


def nvidia_pci(machine):
    """How many of NVIDIA's PCI functions there are of each class and driver."""
    return Counter(
        (
            (d / "class").read_text().strip(),
            (d / "driver").readlink().name if (d / "driver").exists() else None,
        )
        for d in (machine.root / "sys/bus/pci/devices").iterdir()
        if (d / "vendor").read_text() == "0x10de\n"
    )


@pytest.mark.parametrize(
    ("name", "overrides", "functions"),
    [
        ("healthy", {}, {("0x030200", "nvidia"): 8, ("0x068000", "nvidia-nvswitch"): 4}),
        ("forward-compat", {}, {("0x030000", "nvidia"): 2, ("0x040300", "snd_hda_intel"): 2}),
        ("no-driver", {}, {("0x030200", None): 1}),
        ("no-driver", {"driver": {"nouveau": True}}, {("0x030200", "nouveau"): 1}),
        ("mislabelled", {"gpus": {"vfio": True}}, {("0x030200", "vfio-pci"): 1}),
        ("cpu-only", {}, {}),
    ],
)
def test_the_pci_bus(simulated, name, overrides, functions):
    assert nvidia_pci(simulated(name, **overrides)) == functions


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("healthy", "UNIX Open Kernel Module for {}  580.95.05  "),
        ("mislabelled", "UNIX {} Kernel Module  470.129.06  "),
    ],
)
def test_the_version_file_has_each_flavours_format(simulated, name, pattern):
    text = (simulated(name).root / "proc/driver/nvidia/version").read_text()
    assert text.startswith("NVRM version: NVIDIA " + pattern.format(os.uname().machine))


def test_the_kernel_and_nvml_agree_on_a_gpu(simulated, ask):
    machine = simulated()
    uuid, bus = ask(machine, "nvmlDeviceGetUUID(gpu(3)), nvmlDeviceGetPciInfo(gpu(3)).busId")
    assert uuid in (machine.root / "proc/driver/nvidia/gpus" / bus[4:].lower() / "information").read_text()


def test_the_folders_that_get_mounted_exist_with_no_gpu(simulated):
    root = simulated("cpu-only").root
    assert all((root / folder).is_dir() for folder in ("proc/driver", "sys/bus/pci/devices", "sys/module"))


def test_a_container_given_one_gpu_still_sees_all_in_sysfs(simulated, ask):
    machine = simulated(gpus={"injected": False, "at": {6: {"injected": True}}})
    assert [path for path in machine.mounts if path[-1].isdigit() and "/dev/" in path] == ["/dev/nvidia6"]
    assert nvidia_pci(machine)["0x030200", "nvidia"] == 8
    assert ask(machine, "nvmlDeviceGetMinorNumber(gpu()), nvmlDeviceGetCount(), len(visible())") == [6, 1, 1]


def test_compat_sorts_ahead_of_the_driver_for_ldconfig(simulated):
    mounts = simulated("forward-compat").mounts
    folders = [mounts[path].read_text().strip() for path in sorted(mounts) if path.endswith(".conf")]
    libraries = [(mounts[folder] / "libcuda.so").resolve().name for folder in folders]
    assert libraries == ["libcuda.so.470.57.02", "libcuda.so.450.142.00"]


@pytest.mark.parametrize(
    ("container", "loads"),
    [
        ({}, [True, True]),
        ({"injected": "utility"}, [False, True]),
        ({"empty_libcuda": True}, [False, True]),
        ({"injected": "nothing"}, [False, False]),
    ],
)
def test_which_libraries_are_injected(simulated, container, loads):
    folder = simulated(container=container).mounts.get("/usr/local/nvidia/lib64")
    files = [folder and folder / name for name in ("libcuda.so.1", "libnvidia-ml.so.1")]
    assert [bool(f and f.exists() and f.read_bytes().startswith(b"\x7fELF")) for f in files] == loads


@pytest.mark.parametrize(
    ("name", "driver", "ending"),
    [
        ("library-mismatch", {}, "nvml error: driver/library version mismatch\n"),
        ("no-driver", {"userspace": "580.95.05"}, "nvml error: driver not loaded\n"),
        ("no-driver", {}, "no such file or directory\n"),
    ],
)
def test_the_hook_refuses_a_broken_driver(simulated, name, driver, ending):
    assert simulated(name, driver=driver).refusal.endswith(ending)


@pytest.mark.parametrize("name", ["healthy", "forward-compat", "not-injected"])
def test_the_hook_lets_other_containers_start(simulated, name):
    assert simulated(name).refusal is None


def test_files_are_readable_by_all_under_any_umask(simulated):
    simulated()  # so that the cache is not filled under that umask
    before = os.umask(0o077)
    try:
        dest = simulated().root.parent
    finally:
        os.umask(before)
    assert not [path for path in (dest, *dest.rglob("*")) if not path.stat().st_mode & 0o004]


def test_a_second_profile_replaces_the_first(tmp_path):
    compat = materialize(load_profile("forward-compat"), tmp_path).mounts["/usr/local/cuda/compat"]
    materialize(load_profile("healthy"), tmp_path)
    assert not compat.exists()


def test_libraries_off_the_path_are_mounted_but_not_configured(simulated, ask):
    machine = simulated("off-path")
    folder = machine.mounts["/usr/local/nvidia/lib64"]
    assert folder == machine.root / "usr/local/nvidia/lib64"
    assert not machine.host_env["LD_LIBRARY_PATH"]
    assert not [path for path in machine.mounts if path.endswith(".conf")]
    assert ask(machine, "add()", LD_LIBRARY_PATH=str(folder)) == []


@pytest.mark.nvidia
def test_unused_libraries_are_on_disk_and_never_load(simulated, ask):
    machine = simulated(container={"unused": ["stub", "compat"]})
    assert (machine.root / "usr/local/cuda/lib64/stubs/libcuda.so").exists()
    assert (machine.root / "usr/local/cuda/compat/libcuda.so.470.57.02").exists()
    assert "LD_LIBRARY_PATH" not in machine.env
    assert ask(machine, "add()") == []


def test_a_dangling_libcuda(simulated):
    link = simulated(container={"dangling_libcuda": True}).mounts["/usr/local/nvidia/lib64"] / "libcuda.so.1"
    assert (link.is_symlink(), link.exists()) == (True, False)


def test_a_stale_cdi_spec_names_the_old_library(simulated):
    assert simulated("stale-cdi").refusal.endswith("/libcuda.so.580.82.07: no such file or directory\n")


@pytest.mark.parametrize(("access", "mode"), [("file-mode", 0o660), ("cgroup", 0o666)])
def test_only_one_kind_of_denial_shows_in_the_mode(simulated, access, mode):
    nodes = simulated(container={"device_access": access}).root.glob("dev/nvidia*")
    assert {node.stat().st_mode & 0o777 for node in nodes} == {mode}


def test_calls_are_timed_on_the_monotonic_clock(simulated, ask):
    machine, before = simulated(), time.monotonic()
    ask(machine, "add()")
    context, launch = machine.calls()
    assert before < context.time < launch.time < time.monotonic()
