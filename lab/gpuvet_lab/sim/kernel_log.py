"""The kernel log, in the record format of /dev/kmsg."""

import platform
from collections.abc import Iterator

from gpuvet_lab.sim.binding import FAILED_PROBE, Binding
from gpuvet_lab.sim.fields import Driver, Gpu
from gpuvet_lab.sim.profile import Profile
from gpuvet_lab.sim.releases import Release

# In seconds since boot.
_BOOT, _MODULE_LOAD, _IN_USE, UPTIME = 0, 8, 3600, 3720

_ERROR, _WARNING, _NOTICE, _INFO, _DAEMON_INFO = 3, 4, 5, 6, 30

# Priority and text.
Message = tuple[int, str]

_LOST = 79
_XIDS = {
    13: "Graphics Exception: ESR 0x504648=0x102000e 0x504650=0x0 0x504644=0xd3eff2 0x50464c=0x17f",
    31: "Ch 00000008, intr 00000000. MMU Fault: ENGINE GRAPHICS GPCCLIENT_T1_0 faulted @ 0x7f2a_4c000000. "
    "Fault is of type FAULT_PDE ACCESS_TYPE_VIRT_READ",
    48: "An uncorrectable double bit error (DBE) has been detected on GPU in the framebuffer "
    "at partition 6, subpartition 0.",
    63: "Row Remapper: New row (0x00000003f1a2c000) marked for remapping, reset gpu to activate.",
    74: "NVLink: fatal error detected on link 3(0x0, 0x0, 0x10000, 0x0, 0x0, 0x0, 0x0)",
    _LOST: "GPU has fallen off the bus.",
    94: "Contained: SM (0x1). RST: No, D-RST: No",
    95: "Uncontained: FBHUB. RST: Yes, D-RST: No",
    119: "Timeout after 6s of waiting for RPC response from GPU0 GSP! Expected function 76 (GSP_RM_CONTROL).",
}
_SXIDS = {
    12028: "Non-fatal, Link 32 egress non-posted PRIV error (First)",
    20034: "Fatal, Link 30 LTSSM Fault Up",
}
_XIDS_WITH_A_PROCESS = (13, 31, 43, 45, 94, 95, 119)


def os_release(driver: Driver) -> str:
    return "6.6.87.2-microsoft-standard-WSL2" if driver.wsl else "6.8.0-85-generic"


def banner(driver: Driver) -> str:
    """How the module names itself, in the log and in its version file."""
    if driver.flavor == "open":
        module = (
            f"Open Kernel Module for {platform.machine()}  {driver.version}  Release Build  (builder@lab)"
        )
    else:
        module = f"{platform.machine()} Kernel Module  {driver.version}"
    return f"NVIDIA UNIX {module}  Tue Sep 23 10:11:16 UTC 2025"


def kernel_log(profile: Profile) -> str:
    phases = [(_BOOT, _boot(profile))]
    if not profile.driver.wsl:
        phases += [(_MODULE_LOAD, _module_load(profile)), (_IN_USE, _in_use(profile))]
    records: list[str] = []
    for start, messages in phases:
        for step, (priority, text) in enumerate(messages):
            microseconds = start * 1_000_000 + step * 1009
            # One printk is one record, however many lines it has.
            escaped = text.replace("\n", r"\x0a")
            record = f"{priority},{len(records)},{microseconds},-;{escaped}\n"
            if text.startswith("pci "):  # a device's messages carry its properties on indented lines
                record += f" SUBSYSTEM=pci\n DEVICE=+pci:{text.split()[1].rstrip(':')}\n"
            records.append(record)
    return "".join(records)


def _nvrm(*lines: str) -> Message:
    return _WARNING, "\n".join(f"NVRM: {line}" for line in lines)


def _boot(profile: Profile) -> Iterator[Message]:
    yield _NOTICE, f"Linux version {os_release(profile.driver)} (builder@lab) #1 SMP PREEMPT_DYNAMIC"
    yield _INFO, "Command line: BOOT_IMAGE=/vmlinuz root=LABEL=root ro"
    if profile.driver.signature_rejected:
        yield _NOTICE, "secureboot: Secure boot enabled"
        yield _NOTICE, "Kernel is locked down from EFI Secure Boot mode; see man kernel_lockdown.7"
    if profile.driver.wsl:
        yield _INFO, "hv_vmbus: registering driver dxgkrnl"
    else:
        yield _INFO, "pci 0000:03:00.0: [15b3:1021] type 00 class 0x020700"
        yield _INFO, "r8169 0000:04:00.0 eth0: RTL8168h/8111h, 02:00:00:00:00:01, XID 541, IRQ 130"
    yield _INFO, "EXT4-fs (sda1): mounted filesystem with ordered data mode. Quota mode: none."
    yield _DAEMON_INFO, "systemd[1]: Started Journal Service."


def _module_load(profile: Profile) -> Iterator[Message]:
    driver = profile.driver
    if driver.signature_rejected:  # the kernel never names the module
        yield _NOTICE, "Loading of module with unavailable key is rejected"
        yield _NOTICE, "Lockdown: modprobe: unsigned module loading is restricted; see man kernel_lockdown.7"
    if driver.nouveau:
        yield from _nouveau(profile)
    if driver.module is None:
        return
    yield _WARNING, "nvidia: loading out-of-tree module taints kernel."
    if driver.flavor == "proprietary":
        yield _WARNING, "nvidia: module license 'NVIDIA' taints kernel."
    # Harmless without Secure Boot: the module still loads.
    yield (
        _NOTICE,
        "nvidia: module verification failed: signature and/or required key missing - tainting kernel",
    )
    yield _INFO, "nvidia-nvlink: Nvlink Core is being initialized, major device number 234"
    for gpu in profile.gpus_that_are(Binding.DROPPED):
        yield _dropped(gpu, driver.module)
    failed = profile.gpus_that_are(*FAILED_PROBE)
    for gpu in failed:
        yield _off_bus(gpu) if gpu.off_bus_at_probe else _no_gsp(gpu)
        yield _WARNING, f"nvidia: probe of {gpu.address} failed with error -1"
    if failed:
        yield _nvrm(f"The NVIDIA probe routine failed for {len(failed)} device(s).")
    if profile.running_driver is None:
        yield _nvrm("None of the NVIDIA devices were initialized." if failed else "No NVIDIA GPU found.")
        yield _INFO, "nvidia-nvlink: Unregistered Nvlink Core, major device number 234"
        return
    yield _nvrm(f"loading {banner(driver)}")
    for gpu in profile.gpus_that_are(Binding.NEEDS_OPEN):
        yield _nvrm(
            f"The NVIDIA GPU {gpu.address} {_pci_id(gpu)}",
            "installed in this system requires use of the NVIDIA open kernel modules.",
        )
        yield from _init_failure(gpu, "0x22:0x56:884")
    for gpu in profile.gpus_that_are(Binding.INIT_FAILS):
        yield from _init_failure(gpu, "0x62:0x65:1859")


def _init_failure(gpu: Gpu, codes: str) -> Iterator[Message]:
    yield _nvrm(f"GPU {gpu.address}: RmInitAdapter failed! ({codes})")
    yield _nvrm(f"GPU {gpu.address}: rm_init_adapter failed, device minor number {gpu.index}")


def _nouveau(profile: Profile) -> Iterator[Message]:
    gpus = [gpu for gpu in profile.gpus.each() if not gpu.vfio]
    for gpu in gpus:
        yield _INFO, f"[drm] Initialized nouveau 1.4.0 20120801 for {gpu.address} on minor {gpu.index + 1}"
    if profile.driver.userspace:  # NVIDIA's driver is installed, so its module tried to load
        yield _nvrm(f"The NVIDIA probe routine was not called for {len(gpus)} device(s).")
        yield _nvrm(
            "This can occur when another driver was loaded and ",
            "obtained ownership of the NVIDIA device(s).",
        )
        yield _nvrm("No NVIDIA devices probed.")


def _pci_id(gpu: Gpu) -> str:
    return f"(PCI ID: 10de:{gpu.hardware.pci_id:04x})"


def _dropped(gpu: Gpu, module: Release) -> Message:
    return _nvrm(
        f"The NVIDIA {gpu.hardware.name} GPU installed in this system is",
        f" supported through the NVIDIA {gpu.hardware.last_branch}.xx Legacy drivers. Please",
        " visit http://www.nvidia.com/object/unix.html for more",
        f" information.  The {module.version} NVIDIA driver will ignore",
        " this GPU.  Continuing probe...",
    )


def _off_bus(gpu: Gpu) -> Message:
    return _nvrm(
        f"The NVIDIA GPU {gpu.address}",
        f"{_pci_id(gpu)} installed in this system has",
        "fallen off the bus and is not responding to commands.",
    )


def _no_gsp(gpu: Gpu) -> Message:
    return _nvrm(
        f"The NVIDIA GPU {gpu.address} {_pci_id(gpu)}",
        "installed in this system is not supported by open",
        "nvidia.ko because it does not include the required GPU",
        "System Processor (GSP).",
        "Please see the 'Open Linux Kernel Modules' and 'GSP",
        "Firmware' sections in the driver README, available on",
        "the Linux graphics driver download page at",
        "www.nvidia.com.",
    )


def _in_use(profile: Profile) -> Iterator[Message]:
    if module := profile.running_driver:
        if profile.driver.uvm == "hmm-failure":
            where = "uvm_pmm_gpu.c:3176 devmem_alloc_pagemap[pid:4242]"
            yield _ERROR, f"nvidia-uvm: {where} request_free_mem_region() err -34"
        for gpu in profile.working_gpus:
            yield from _xids(gpu, module)
        for sxid in profile.driver.sxids:
            yield from _sxid(sxid)
    yield _INFO, "cni0: port 1(veth5c1e02ab) entered forwarding state"


def _xids(gpu: Gpu, module: Release) -> Iterator[Message]:
    xids = [*gpu.xids, _LOST] if gpu.lost and _LOST not in gpu.xids else gpu.xids
    place = f"PCI:{gpu.address.removesuffix('.0')}"  # these lines leave out the PCI function
    if xids:
        yield _nvrm(f"GPU at {place}: {gpu.uuid}")
        if gpu.serial:
            yield _nvrm(f"GPU Board Serial Number: {gpu.serial}")
    for xid in xids:
        nobody = "pid='<unknown>', name=<unknown>, " if module.branch < 570 else ""
        process = "pid=4242, name=python3, " if xid in _XIDS_WITH_A_PROCESS else nobody
        yield _nvrm(f"Xid ({place}): {xid}, {process}{_XIDS.get(xid, 'Ch 00000008')}")
        if xid == _LOST:
            yield _nvrm(f"GPU {gpu.address}: GPU has fallen off the bus.")
            if gpu.serial:
                yield _nvrm(f"GPU {gpu.address}: GPU serial number is {gpu.serial}.")


def _sxid(number: int) -> Iterator[Message]:
    """Each error takes several lines, and only the first says how grave it is."""
    details = ("Severity 1 Engine instance 30 Sub-engine instance 00", "Data {0x50610002, 0x10100030}")
    for text in (_SXIDS.get(number, "Non-fatal, Link 0"), *details):
        yield _ERROR, f"nvidia-nvswitch0: SXid (PCI:0000:07:00.0): {number}, {text}"
