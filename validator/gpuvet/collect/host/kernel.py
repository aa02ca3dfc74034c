"""The driver stage: what the kernel's own files say. Any container can read them, with no GPU injected."""

import contextlib
import os
import re
from collections.abc import Collection
from pathlib import Path

from gpuvet.collect.host.files import children, read_text
from gpuvet.collect.host.kernel_log import logged_serials, read_kernel_log
from gpuvet.model.facts import Kernel, PciGpu
from gpuvet.model.requirements import module_name
from gpuvet.model.text import plain
from gpuvet.model.versions import DRIVER_VERSION

_NVIDIA = "0x10de"
# PCI classes. A card's audio function and an NVSwitch have NVIDIA's vendor ID too, but other classes.
_VGA, _3D, _BRIDGE = "0x0300", "0x0302", "0x0680"
_RELATED_MODULES = ("nvidia", "nouveau", "gdrdrv", "nvgpu", "ib_umad")
_SECURE_BOOT = "sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"


def read_kernel(root: Path, required_modules: Collection[str] = ()) -> Kernel:
    banner = read_text(root / "proc/driver/nvidia/version").partition("\n")[0]
    module = root / "sys/module/nvidia"
    version = re.search(rf"(?<![\w.]){DRIVER_VERSION}(?![\w.])", f"{banner} {read_text(module / 'version')}")
    devices = children(root / "sys/bus/pci/devices")
    classes = {d: read_text(d / "class")[:6] for d in devices if read_text(d / "vendor").strip() == _NVIDIA}
    # A virtual function of SR-IOV has a GPU's class, and is no GPU of its own.
    physical = {device: kind for device, kind in classes.items() if not os.path.lexists(device / "physfn")}
    log = read_kernel_log(root)
    serials = logged_serials(log or ())
    gpus = tuple(
        _pci_gpu(root, device, kind, serials.get(device.name))
        for device, kind in physical.items()
        if kind in (_VGA, _3D)
    )
    secure_boot = read_text(root / _SECURE_BOOT)  # four bytes of attributes, then the flag
    return Kernel(
        pci_gpus=gpus if gpus or (devices and not _has_gpu_off_pci(root)) else None,
        module_loaded=bool(banner) or os.path.lexists(module),
        module_version=version[0] if version else None,
        module_flavor=("open" if "Open Kernel Module" in banner else "proprietary") if banner else None,
        modules=_modules(root, required_modules),
        nvswitches=list(classes.values()).count(_BRIDGE),
        secure_boot=secure_boot.endswith("\x01") if secure_boot else None,
        log=log,
    )


def _pci_gpu(root: Path, device: Path, kind: str, serial: str | None) -> PciGpu:
    link = device / "driver"
    lines = read_text(root / "proc/driver/nvidia/gpus" / device.name / "information").splitlines()
    fields = {key: plain(value, 100) for key, _, value in (line.partition(":") for line in lines)}
    # The driver prints question marks for what it has not read from the GPU.
    known = {key: value for key, value in fields.items() if value and "?" not in value}
    minor = known.get("Device Minor", "")
    return PciGpu(
        device.name,
        read_text(device / "device").strip(),
        vga=kind == _VGA,
        driver=link.readlink().name if link.is_symlink() else None,
        responds=_responds(device),
        name=known.get("Model"),
        uuid=known.get("GPU UUID"),
        serial=serial,
        minor=int(minor) if minor.isdecimal() else None,
        initialised="Video BIOS" in known if fields else None,
        excluded=known.get("GPU Excluded", known.get("Blacklisted")) == "Yes" or None,
    )


def _responds(device: Path) -> bool | None:
    """A device that has left the bus reads as all ones. Hypervisors emulate the IDs, so the class is read."""
    with contextlib.suppress(OSError), (device / "config").open("rb", buffering=0) as config:
        return config.read(12)[8:] != b"\xff" * 4
    return None


def _modules(root: Path, required: Collection[str]) -> tuple[str, ...] | None:
    names = {path.name for path in children(root / "sys/module")}
    names |= {line.partition(" ")[0] for line in read_text(root / "proc/modules").splitlines()}
    wanted = set(map(module_name, required))
    return tuple(sorted(n for n in names if n in wanted or n.startswith(_RELATED_MODULES))) if names else None


def _has_gpu_off_pci(root: Path) -> bool:
    wsl = "microsoft" in read_text(root / "proc/sys/kernel/osrelease").lower() or os.path.lexists(
        root / "dev/dxg"
    )
    return wsl or os.path.lexists(root / "sys/module/nvgpu")  # the latter is Jetson's driver
