"""Which physical GPUs a machine has."""

from gpuvet.model.facts import Facts


def all_gpu_uuids(facts: Facts) -> tuple[str, ...] | None:
    """Return None unless the facts name every GPU, so that one which they lack is not in the machine."""
    by_nvml = {gpu.pci_address: gpu.uuid for gpu in facts.gpus}
    uuids = [card.uuid or by_nvml.get(card.address) for card in facts.gpus_on_bus]
    if not uuids and facts.sees_every_gpu:  # as on a Jetson, whose GPU is no PCI device
        uuids = [gpu.uuid for gpu in facts.gpus]
    return tuple(filter(None, uuids)) if uuids and all(uuids) else None
