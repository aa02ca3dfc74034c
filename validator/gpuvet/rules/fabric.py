"""The NVLink fabric: what NVML's health mask says, and which cause of error 802 fits this machine."""

from collections.abc import Iterator

from gpuvet.model.facts import Facts, Health, Kernel
from gpuvet.model.reasons import Reason

# The mask's layout is nvml.h's. DCGM fails a GPU for the same values. A healthy mask need not be zero.
_FLAGS = {
    0: "its bandwidth is degraded",
    2: "a route is being recovered",
    4: "a route is unhealthy",
    6: "an access timed out and is being recovered",
}
_TRUE, _CONFIGURATION_SHIFT, _RIGHT_CONFIGURATION = 1, 8, 1
_WRONG_CONFIGURATIONS = {
    2: "a wrong system GUID",
    3: "a wrong chassis serial number",
    4: "no partition",
    5: "too few NVLinks",
    6: "incompatible GPU firmware",
    7: "an invalid location",
    8: "an invalid GPU state",
}
_SUMMARIES = {2: "NVML calls it unhealthy", 3: "its capacity is limited"}
UNHEALTHY_FIX = (
    "Drain the machine, and read the Fabric section of `nvidia-smi -q` and Fabric Manager's log. "
    "Then reboot. If it stays, have the NVLink hardware checked."
)


def fabric_faults(health: Health) -> list[str]:
    faults = list(_mask_faults(health.fabric_health_mask or 0))
    if not faults and health.fabric_health_summary in _SUMMARIES:
        faults.append(_SUMMARIES[health.fabric_health_summary])
    if health.fabric_error:
        faults.append(f"registering with it ended in NVML error {health.fabric_error}")
    return faults


def _mask_faults(mask: int) -> Iterator[str]:
    yield from (what for shift, what in _FLAGS.items() if mask >> shift & 0x3 == _TRUE)
    if (code := mask >> _CONFIGURATION_SHIFT & 0xF) > _RIGHT_CONFIGURATION:
        yield f"its configuration is wrong ({_WRONG_CONFIGURATIONS.get(code, f'code {code}')})"


def why_not_ready(facts: Facts) -> tuple[str, str]:
    """Return what shows the cause of error 802, and its fix."""
    if facts.nvml and facts.nvml.confidential_ready is False:
        return (
            "Confidential computing is on, and the GPUs have not been set ready.",
            "Attest the GPUs, then run `nvidia-smi conf-compute -srs 1`.",
        )
    kernel = facts.kernel or Kernel()
    waiting = sum(gpu.health.fabric_ready is False for gpu in facts.gpus)
    seen = f"NVSwitches on the bus: {kernel.nvswitches}. GPUs waiting for the fabric: {waiting}."
    return seen, fabric_manager_fix(facts, kernel)


def fabric_manager_fix(facts: Facts, kernel: Kernel) -> str:
    install = Reason.FABRIC_NOT_READY.entry.fix
    if facts.driver_version:
        install = f"{install.removesuffix('.')}, {facts.driver_version}."
    if kernel.nvswitches or not facts.gpus:
        return install
    if any(word.startswith(("GB2", "GB3")) for gpu in facts.gpus for word in (gpu.name or "").split()):
        return (
            "On this system Fabric Manager runs on the rack's switch trays, never on the node. "
            "Check that it runs there, and that this node is in an NVLink partition."
        )
    # From HGX B200 on, the switches are managed through InfiniBand ports and are no PCI devices.
    if any((gpu.compute_capability or "").startswith("10.") for gpu in facts.gpus):
        module = "" if "ib_umad" in (kernel.modules or ()) else " and `modprobe ib_umad`"
        return f"{install} On this board it also needs NVLSM (the nvlsm package){module}."
    if kernel.pci_gpus is None or any("GH200" in (gpu.name or "") for gpu in facts.gpus):
        return install
    return (
        "These GPUs' NVSwitches are not in this machine. Have the hypervisor's Fabric Manager activate their "
        "partition, or pass the NVSwitches through too and run nvidia-fabricmanager here."
    )
