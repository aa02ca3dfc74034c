"""Why there is no libcuda, or why a fitting one does not start. One error code can have several causes."""

from pathlib import PurePosixPath

from gpuvet.codes import Cuda, NvmlCode
from gpuvet.facts import Access, CallError, Facts, Libcuda
from gpuvet.reasons import Reason
from gpuvet.report import Check, Finding, finding
from gpuvet.rules.errors import describe_error, reason_for
from gpuvet.text import some


def missing_libcuda(facts: Facts, libcuda: Libcuda) -> Finding:
    access = facts.access or Access()
    if libcuda.off_path:
        path = libcuda.off_path[0].path
        return finding(
            Check.LIBCUDA,
            Reason.LIBCUDA_OFF_LOADER_PATH,
            f"The driver is at {path}, where the loader does not look.",
            fix=f"Add {PurePosixPath(path).parent} to LD_LIBRARY_PATH.",
            path=path,
        )
    if not access.device_nodes and not facts.gpus:
        return _not_injected(facts, "neither libcuda.so.1 nor a device node")
    asked = access.driver_capabilities
    if facts.gpus and asked and not {"compute", "all"} & {word.strip() for word in asked.split(",")}:
        text = f"NVML works, but libcuda.so.1 is absent and NVIDIA_DRIVER_CAPABILITIES is {asked!r}."
        return finding(Check.LIBCUDA, Reason.COMPUTE_NOT_INJECTED, text, driverCapabilities=asked)
    text = f"The GPU is here, but libcuda.so.1 is not: {libcuda.runtime.load_error}."
    return finding(Check.LIBCUDA, Reason.LIBCUDA_NOT_FOUND, text, driverVersion=facts.driver_version)


def startup_failure(facts: Facts, error: CallError | None) -> Finding:
    """Explain a failed cuInit; `error` is None when it succeeded with no device."""
    access = facts.access or Access()
    what = describe_error(error) if error else "CUDA lists no device"
    no_device = error is None or error.code in (Cuda.NO_DEVICE, Cuda.INVALID_DEVICE)
    reason = reason_for(error) if error else Reason.COMPUTE_FAILED
    fix = None
    if reason not in (Reason.COMPUTE_FAILED, Reason.DEVICE_ACCESS_DENIED):
        text = f"{what}."
    elif not facts.gpus and not any(node[-1].isdigit() or "dxg" in node for node in access.device_nodes):
        return _not_injected(facts, f"no GPU device node, and {what}")
    elif no_device and facts.gpus and access.cuda_visible_devices is not None:
        reason = Reason.DEVICES_HIDDEN
        text = (
            f"CUDA_VISIBLE_DEVICES is {access.cuda_visible_devices!r}, which selects none of the GPUs here."
        )
    elif access.denied_nodes:
        reason = Reason.DEVICE_ACCESS_DENIED
        text = f"This process may not open {some(access.denied_nodes)}, and {what}."
    elif _nvml_was_denied(facts):
        reason, text = Reason.DEVICE_ACCESS_DENIED, f"NVML was denied access to the GPU, and {what}."
    elif no_device and any(gpu.mig_instances for gpu in facts.gpus):
        reason = Reason.DEVICE_ACCESS_DENIED
        text, fix = f"NVML lists MIG instances, but {what}.", "Give this process access to /dev/nvidia-caps."
    elif facts.kernel and facts.kernel.module_loaded and "/dev/nvidia-uvm" not in access.device_nodes:
        absent = "/dev/nvidia-uvm is absent" if facts.kernel.uvm_loaded else "nvidia_uvm is not loaded"
        reason, text = Reason.UVM_UNAVAILABLE, f"{absent}, and {what}."
    else:
        text = f"CUDA does not start: {what}."
    return finding(Check.LIBCUDA, reason, text, fix=fix, cudaError=error and error.code, access=access)


def _nvml_was_denied(facts: Facts) -> bool:
    errors = [facts.nvml.error if facts.nvml else None, *(gpu.error for gpu in facts.gpus)]
    return any(e and e.code in (NvmlCode.NO_PERMISSION, NvmlCode.OPERATING_SYSTEM) for e in errors)


def _not_injected(facts: Facts, lacks: str) -> Finding:
    driver = f"Driver {facts.driver_version}" if facts.driver_version else "The driver"
    text = f"{driver} is loaded on the host, but this process has {lacks}."
    return finding(Check.LIBCUDA, Reason.GPU_NOT_INJECTED, text, driverVersion=facts.driver_version)
