"""The kernel's side of a node: its files under proc/, sys/ and dev/."""

import platform
from collections.abc import Iterator
from pathlib import Path

from gpuvet_lab.sim.fields import Driver, Gpu
from gpuvet_lab.sim.profile import Profile
from gpuvet_lab.sim.releases import Release

_NVIDIA = 0x10DE
_VGA, _3D, _AUDIO, _BRIDGE = 0x030000, 0x030200, 0x040300, 0x068000

# Address, vendor, device, class and driver.
PciDevice = tuple[str, int, int, int, str | None]

_OTHER_DEVICES: list[PciDevice] = [
    ("0000:00:00.0", 0x8086, 0x09A2, 0x060000, None),
    ("0000:02:00.0", 0x1A03, 0x2000, _VGA, "ast"),  # the management board's display: a GPU, but not NVIDIA's
    ("0000:03:00.0", 0x15B3, 0x1021, 0x020700, "mlx5_core"),
]


def write_kernel_files(profile: Profile, root: Path) -> None:
    for name in ("proc/driver", "sys/bus/pci/devices", "sys/module", "dev"):
        (root / name).mkdir(parents=True)
    for address, vendor, device, kind, driver in [*_OTHER_DEVICES, *_nvidia_devices(profile)]:
        folder = root / "sys/bus/pci/devices" / address
        _write(folder / "vendor", f"0x{vendor:04x}\n")
        _write(folder / "device", f"0x{device:04x}\n")
        _write(folder / "class", f"0x{kind:06x}\n")
        if driver:
            # Where only devices/ is mounted, the link may dangle. Its last name is what tells the driver.
            (root / "sys/bus/pci/drivers" / driver).mkdir(parents=True, exist_ok=True)
            (folder / "driver").symlink_to(f"../../drivers/{driver}")
    _write_modules(profile, root)
    if module := profile.driver.module:
        _write(root / "proc/driver/nvidia/version", _version_file(profile.driver))
        (root / "proc/driver/nvidia/gpus").mkdir()
        for gpu in profile.driven_gpus:
            _write(root / "proc/driver/nvidia/gpus" / gpu.address / "information", _information(gpu, module))
    for name in _device_nodes(profile):
        _write(root / "dev" / name, "")


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def _nvidia_devices(profile: Profile) -> Iterator[PciDevice]:
    gpus = profile.gpus.each()
    owner = "nvidia" if profile.driver.version else "nouveau" if profile.driver.nouveau else None
    for gpu in gpus:
        model = gpu.hardware
        kind = _VGA if model.audio_pci_id else _3D
        yield gpu.address, _NVIDIA, model.pci_id, kind, "vfio-pci" if gpu.vfio else owner
        if model.audio_pci_id:
            audio_owner = "vfio-pci" if gpu.vfio else "snd_hda_intel"
            yield gpu.address[:-1] + "1", _NVIDIA, model.audio_pci_id, _AUDIO, audio_owner
    for number, pci_id in enumerate(_switches(profile)):
        yield (
            f"0000:{7 + number:02x}:00.0",
            _NVIDIA,
            pci_id,
            _BRIDGE,
            "nvidia-nvswitch" if owner == "nvidia" else None,
        )


def _switches(profile: Profile) -> tuple[int, ...]:
    return profile.gpus.hardware.switch_pci_ids if profile.gpus.count >= 8 else ()


def _write_modules(profile: Profile, root: Path) -> None:
    driver = profile.driver
    uvm = driver.version is not None and driver.uvm == "loaded"
    loaded = {
        "nvidia_uvm": uvm,
        "nvidia_modeset": driver.version is not None,
        "nvidia": driver.version is not None,
        "nouveau": driver.nouveau,
        "vfio_pci": any(gpu.vfio for gpu in profile.gpus.each()),
        "mlx5_core": True,
        "overlay": True,
    }
    lines = []
    for name in (name for name, present in loaded.items() if present):
        _write(root / "sys/module" / name / "initstate", "live\n")
        users = [user for user in ("nvidia_uvm", "nvidia_modeset") if name == "nvidia" and loaded[user]]
        line = f"{name} 1536000 {len(users)} {''.join(f'{u},' for u in users) or '-'} Live 0x{0:016x}"
        if name.startswith("nvidia"):
            taint = "OE" if driver.flavor == "open" else "POE"
            _write(root / "sys/module" / name / "version", f"{driver.version}\n")
            _write(root / "sys/module" / name / "taint", f"{taint}\n")
            line += f" ({taint})"
        lines.append(line + "\n")
    _write(root / "proc/modules", "".join(lines))


def _version_file(driver: Driver) -> str:
    if driver.flavor == "open":
        module = (
            f"Open Kernel Module for {platform.machine()}  {driver.version}  Release Build  (builder@lab)"
        )
    else:
        module = f"{platform.machine()} Kernel Module  {driver.version}"
    return (
        f"NVRM version: NVIDIA UNIX {module}  Tue Sep 23 10:11:16 UTC 2025\n"
        "GCC version:  gcc version 12.3.0 (Ubuntu 12.3.0-1ubuntu1~22.04) \n"
    )


def _information(gpu: Gpu, driver: Release) -> str:
    # The driver prints question marks for what it cannot read from a GPU that is off the bus.
    uuid = "GPU-????????-????-????-????-????????????" if gpu.lost else gpu.uuid
    return (
        f"Model: \t\t {gpu.hardware.name_under(driver)}\n"
        f"IRQ:   \t\t {16 + gpu.index}\n"
        f"GPU UUID: \t {uuid}\n"
        f"Video BIOS: \t {'??.??.??.??.??' if gpu.lost else '96.00.99.00.01'}\n"
        "Bus Type: \t PCIe\n"
        "DMA Size: \t 47 bits\n"
        "DMA Mask: \t 0x7fffffffffff\n"
        f"Bus Location: \t {gpu.address}\n"
        f"Device Minor: \t {gpu.index}\n"
        f"{'GPU Excluded' if driver.branch >= 465 else 'Blacklisted'}:\t No\n"
    )


def _device_nodes(profile: Profile) -> list[str]:
    """The nodes that a GPU container is given."""
    if profile.driver.version is None or profile.container.injected == "nothing":
        return []
    names = ["nvidiactl", *(f"nvidia{gpu.index}" for gpu in profile.driven_gpus if gpu.injected)]
    if profile.driver.uvm == "loaded" and profile.container.injected == "all":
        names += ["nvidia-uvm", "nvidia-uvm-tools"]
    return names
