"""What NVML's view of the GPUs means. A query that it refuses or does not support is never a failure."""

from collections.abc import Iterator

from gpuvet.codes import NvmlCode
from gpuvet.facts import Facts, Gpu
from gpuvet.reasons import Reason
from gpuvet.report import Check, Finding, Severity, finding
from gpuvet.rules.kernel import host_gpus
from gpuvet.rules.targets import is_selected
from gpuvet.rules.trouble import trouble_finding
from gpuvet.text import some

_DOWN: dict[int, tuple[Reason, str]] = {
    NvmlCode.GPU_IS_LOST: (Reason.GPU_LOST, "fell off the bus or stopped answering"),
    NvmlCode.RESET_REQUIRED: (Reason.GPU_RESET_REQUIRED, "needs a reset"),
}


def gpu_findings(facts: Facts) -> Iterator[Finding]:
    nvml = facts.nvml
    if nvml is None:
        return
    if nvml.trouble:
        yield trouble_finding(Check.LIBCUDA, "The NVML probe", nvml.trouble)
    if nvml.error and nvml.error.code == NvmlCode.VERSION_MISMATCH:
        yield _mismatch(facts)
    if nvml.error and nvml.error.code in _DOWN:
        reason, what = _DOWN[nvml.error.code]
        yield finding(Check.LIBCUDA, reason, f"NVML says that a GPU {what}.", error=nvml.error)
    for gpu in facts.gpus:
        if is_selected(gpu, facts):
            yield from _one_gpu(gpu, facts)
    if facts.access and facts.access.all_gpus_requested and facts.gpus:
        yield from _missing_gpus(facts)


def _mismatch(facts: Facts) -> Finding:
    file = facts.libcuda.runtime.file if facts.libcuda else None
    version = file.version if file else None
    found = f", and libcuda is {version}" if version and version != facts.driver_version else ""
    return finding(
        Check.LIBCUDA,
        Reason.DRIVER_LIBRARY_MISMATCH,
        f"NVML's library does not match the kernel module, which is {facts.driver_version}{found}.",
        severity=Severity.WARNING if facts.cuda_starts else None,
        driverVersion=facts.driver_version,
        libcudaVersion=version,
    )


def _one_gpu(gpu: Gpu, facts: Facts) -> Iterator[Finding]:
    known = ", ".join(filter(None, (gpu.name, gpu.uuid, gpu.pci_address)))
    name = f"GPU {gpu.index}" + (f" ({known})" if known else "")
    if gpu.error and gpu.error.code in _DOWN:
        reason, what = _DOWN[gpu.error.code]
        yield finding(
            Check.LIBCUDA, reason, f"{name} {what}.", index=gpu.index, uuid=gpu.uuid, error=gpu.error
        )
    elif gpu.mig_instances == ():
        text = f"{name} has MIG on and no instance."
        yield finding(Check.LIBCUDA, Reason.MIG_NO_INSTANCES, text, index=gpu.index, uuid=gpu.uuid)
    elif (gpu.error or not gpu.uuid) and facts.access and facts.access.all_gpus_requested:
        # CUDA's own list stands in for such a GPU, but it holds at most one MIG instance.
        listed = len(facts.libcuda.init.devices or ()) if facts.libcuda else 0
        if facts.cuda_starts and (listed < len(facts.gpus) or any(g.mig_instances for g in facts.gpus)):
            text = f"NVML would not describe {name}, and CUDA does not list it, so it cannot be tested."
            yield finding(Check.LIBCUDA, Reason.VALIDATOR_ERROR, text, index=gpu.index, error=gpu.error)


def _missing_gpus(facts: Facts) -> Iterator[Finding]:
    on_bus = host_gpus(facts)
    if len(on_bus) <= len(facts.gpus):
        return
    seen = {gpu.pci_address for gpu in facts.gpus}
    missing = [gpu for gpu in on_bus if gpu.address not in seen]
    # A display card that NVIDIA's driver does not hold is often meant to be so.
    only_displays = all(gpu.vga and gpu.driver != "nvidia" for gpu in missing)
    yield finding(
        Check.LIBCUDA,
        Reason.GPU_COUNT_MISMATCH,
        f"The PCI bus shows {len(on_bus)} GPUs and the driver offers {len(facts.gpus)}. "
        f"Missing: {some([gpu.address for gpu in missing])}.",
        severity=Severity.WARNING if only_displays else None,
        missing=missing,
    )
