"""How a finding names a GPU: by all that a form for returning the card asks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from gpuvet.model.facts import Facts, Gpu, PciGpu, Target
from gpuvet.model.text import some


@dataclass(frozen=True)
class GpuName:
    """One entry of a finding's `gpus` evidence."""

    index: int | None = None
    name: str | None = None
    uuid: str | None = None
    parent_uuid: str | None = None  # the GPU's, where `uuid` is a MIG instance's
    pci_address: str | None = None
    serial: str | None = None

    def __str__(self) -> str:
        uuids = " on ".join(filter(None, (self.uuid, self.parent_uuid)))
        place = self.pci_address and f"PCI {self.pci_address}"
        known = ", ".join(filter(None, (self.name, uuids, place, self.serial and f"serial {self.serial}")))
        return ("the GPU" if self.index is None else f"GPU {self.index}") + (f" ({known})" if known else "")


def name_gpu(gpu: Gpu) -> GpuName:
    return GpuName(gpu.index, gpu.name, gpu.uuid, pci_address=gpu.pci_address, serial=gpu.serial)


def name_pci_gpu(gpu: PciGpu, index: int | None = None) -> GpuName:
    """A GPU that NVML does not list has no index."""
    return GpuName(index, gpu.name, gpu.uuid, pci_address=gpu.address, serial=gpu.serial)


def name_address(address: str, facts: Facts) -> GpuName:
    if listed := next((gpu for gpu in facts.gpus if gpu.pci_address == address), None):
        return name_gpu(listed)
    on_bus = next((gpu for gpu in facts.gpus_on_bus if gpu.address == address), None)
    return name_pci_gpu(on_bus) if on_bus else GpuName(pci_address=address)


def name_target(target: Target, facts: Facts) -> GpuName:
    for gpu in facts.gpus:
        if target.uuid == gpu.uuid:
            return replace(name_gpu(gpu), name=target.name)
        if any(instance.uuid == target.uuid for instance in gpu.mig_instances or ()):
            return replace(name_gpu(gpu), name=target.name, uuid=target.uuid, parent_uuid=gpu.uuid)
    on_bus = next((gpu for gpu in facts.gpus_on_bus if gpu.uuid == target.uuid), None)
    return name_pci_gpu(on_bus, target.index) if on_bus else GpuName(target.index, target.name, target.uuid)


def listed(gpus: Sequence[GpuName]) -> str:
    return some([str(gpu) for gpu in gpus], 3)


def for_these(fix: str, gpus: Sequence[GpuName]) -> str:
    """Make a fix's `nvidia-smi -i INDEX` ready to type. A container's indexes need not be the host's."""
    addresses = dict.fromkeys(gpu.pci_address or "" for gpu in gpus)
    return fix.replace("INDEX", ",".join(addresses)) if addresses and all(addresses) else fix
