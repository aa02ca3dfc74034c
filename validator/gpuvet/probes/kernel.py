"""The driver rung: what the kernel's own files say. Any container can read them, with no GPU injected."""

import re
from pathlib import Path

from gpuvet.facts import Kernel, PciGpu
from gpuvet.probes.files import children, exists, read_text
from gpuvet.versions import DRIVER_VERSION

_NVIDIA = "0x10de"
# PCI classes. A card's audio function and an NVSwitch have NVIDIA's vendor ID too, but other classes.
_VGA, _3D = "0x0300", "0x0302"


def read_kernel(root: Path) -> Kernel:
    banner = read_text(root / "proc/driver/nvidia/version").partition("\n")[0]
    module = root / "sys/module/nvidia"
    version = re.search(rf"(?<![\w.]){DRIVER_VERSION}(?![\w.])", f"{banner} {read_text(module / 'version')}")
    return Kernel(
        pci_gpus=_pci_gpus(root),
        module_loaded=bool(banner) or exists(module),
        module_version=version[0] if version else None,
        module_flavor=("open" if "Open Kernel Module" in banner else "proprietary") if banner else None,
        uvm_loaded=exists(root / "sys/module/nvidia_uvm"),
    )


def _pci_gpus(root: Path) -> tuple[PciGpu, ...] | None:
    devices = children(root / "sys/bus/pci/devices")
    gpus = []
    for device in devices:
        if read_text(device / "vendor").strip() != _NVIDIA:
            continue
        kind = read_text(device / "class")[:6]
        if kind in (_VGA, _3D):
            link = device / "driver"
            driver = link.readlink().name if link.is_symlink() else None
            gpus.append(PciGpu(device.name, read_text(device / "device").strip(), kind == _VGA, driver))
    return tuple(gpus) if gpus or (devices and not _has_gpu_off_pci(root)) else None


def _has_gpu_off_pci(root: Path) -> bool:
    wsl = "microsoft" in read_text(root / "proc/sys/kernel/osrelease").lower() or exists(root / "dev/dxg")
    return wsl or exists(root / "sys/module/nvgpu")  # the latter is Jetson's driver
