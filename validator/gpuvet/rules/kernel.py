"""Is there a GPU, and does NVIDIA's kernel module hold it?"""

from collections.abc import Iterator

from gpuvet.facts import Facts, PciGpu
from gpuvet.reasons import Reason
from gpuvet.report import Check, Finding, finding
from gpuvet.text import some

_PASSTHROUGH = ("vfio", "pci-stub", "nvgrace_gpu_vfio")


def host_gpus(facts: Facts) -> list[PciGpu]:
    """Return the GPUs on the bus that are not set aside for virtual machines."""
    on_bus = (facts.kernel and facts.kernel.pci_gpus) or ()
    return [gpu for gpu in on_bus if not (gpu.driver or "").startswith(_PASSTHROUGH)]


def kernel_findings(facts: Facts) -> Iterator[Finding]:
    kernel = facts.kernel
    if kernel is None or facts.cuda_starts or facts.gpus:
        return
    if kernel.pci_gpus is None:
        # The bus cannot tell, so the libraries get their turn first.
        tried = facts.libcuda is not None and facts.access is not None
        if tried and not kernel.module_loaded and not (facts.access and facts.access.device_nodes):
            yield finding(
                Check.DRIVER, Reason.NO_GPU_FOUND, "No NVIDIA GPU, driver or device node is visible."
            )
        return
    gpus = host_gpus(facts)
    addresses = [gpu.address for gpu in gpus]
    if not kernel.pci_gpus:
        yield finding(Check.DRIVER, Reason.NO_GPU_FOUND, "The PCI bus shows no NVIDIA GPU.")
    elif not gpus:
        yield finding(
            Check.DRIVER,
            Reason.NO_GPU_FOUND,
            "Every NVIDIA GPU here is set aside for virtual machines.",
            fix="To run CUDA on this host, unbind a GPU from vfio-pci.",
            pci=kernel.pci_gpus,
        )
    elif any(gpu.driver == "nouveau" for gpu in gpus) and not any(gpu.driver == "nvidia" for gpu in gpus):
        yield finding(
            Check.DRIVER, Reason.NOUVEAU_LOADED, f"nouveau holds the GPU at {some(addresses)}.", pci=gpus
        )
    elif not kernel.module_loaded:
        text = f"There is an NVIDIA GPU at {some(addresses)}, but the nvidia kernel module is not loaded."
        yield finding(Check.DRIVER, Reason.DRIVER_NOT_LOADED, text, pci=gpus)
