"""The driver rung: what the kernel's own files say. Any container can read them, with no GPU injected."""

import re
from collections.abc import Collection
from pathlib import Path

from gpuvet.facts import Kernel, PciGpu
from gpuvet.probes.files import children, exists, read_text
from gpuvet.probes.kernel_log import read_kernel_log
from gpuvet.requirements import module_name
from gpuvet.versions import DRIVER_VERSION

_NVIDIA = "0x10de"
# PCI classes. A card's audio function and an NVSwitch have NVIDIA's vendor ID too, but other classes.
_VGA, _3D, _BRIDGE = "0x0300", "0x0302", "0x0680"
_RELATED_MODULES = ("nvidia", "nouveau", "gdrdrv")
_SECURE_BOOT = "sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"


def read_kernel(root: Path, required_modules: Collection[str] = ()) -> Kernel:
    banner = read_text(root / "proc/driver/nvidia/version").partition("\n")[0]
    module = root / "sys/module/nvidia"
    version = re.search(rf"(?<![\w.]){DRIVER_VERSION}(?![\w.])", f"{banner} {read_text(module / 'version')}")
    devices = children(root / "sys/bus/pci/devices")
    classes = {d: read_text(d / "class")[:6] for d in devices if read_text(d / "vendor").strip() == _NVIDIA}
    # A virtual function of SR-IOV has a GPU's class, and is no GPU of its own.
    physical = {device: kind for device, kind in classes.items() if not exists(device / "physfn")}
    gpus = tuple(_pci_gpu(device, kind) for device, kind in physical.items() if kind in (_VGA, _3D))
    secure_boot = read_text(root / _SECURE_BOOT)  # four bytes of attributes, then the flag
    return Kernel(
        pci_gpus=gpus if gpus or (devices and not _has_gpu_off_pci(root)) else None,
        module_loaded=bool(banner) or exists(module),
        module_version=version[0] if version else None,
        module_flavor=("open" if "Open Kernel Module" in banner else "proprietary") if banner else None,
        modules=_modules(root, required_modules),
        nvswitches=list(classes.values()).count(_BRIDGE),
        secure_boot=secure_boot.endswith("\x01") if secure_boot else None,
        log=read_kernel_log(root),
    )


def _pci_gpu(device: Path, kind: str) -> PciGpu:
    link = device / "driver"
    driver = link.readlink().name if link.is_symlink() else None
    return PciGpu(device.name, read_text(device / "device").strip(), kind == _VGA, driver)


def _modules(root: Path, required: Collection[str]) -> tuple[str, ...] | None:
    names = {path.name for path in children(root / "sys/module")}
    names |= {line.partition(" ")[0] for line in read_text(root / "proc/modules").splitlines()}
    wanted = set(map(module_name, required))
    return tuple(sorted(n for n in names if n in wanted or n.startswith(_RELATED_MODULES))) if names else None


def _has_gpu_off_pci(root: Path) -> bool:
    wsl = "microsoft" in read_text(root / "proc/sys/kernel/osrelease").lower() or exists(root / "dev/dxg")
    return wsl or exists(root / "sys/module/nvgpu")  # the latter is Jetson's driver
