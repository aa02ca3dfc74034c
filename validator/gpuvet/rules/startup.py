"""Why there is no libcuda, or why a fitting one does not start. One error code can have several causes."""

from pathlib import PurePosixPath

from gpuvet.model.facts import Access, CallError, Facts, Kernel, Libcuda
from gpuvet.model.reasons import Reason
from gpuvet.model.report import Check, Finding, finding
from gpuvet.model.text import some
from gpuvet.nvidia.codes import Cuda, NvmlCode
from gpuvet.nvidia.errors import describe_error, reason_for
from gpuvet.nvidia.kernel_messages import HMM_FAILED
from gpuvet.nvidia.remedies import CGROUP_FIX, HMM_FIX, RELOAD_UVM
from gpuvet.rules.fabric import why_not_ready
from gpuvet.rules.targets import hides_every_gpu


def lacks_compute(capabilities: str) -> bool:
    return {"compute", "all"}.isdisjoint(map(str.strip, capabilities.split(",")))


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
    # Without the variable, a device node that the host has and we lack shows that this is a container.
    modules = (facts.kernel and facts.kernel.modules) or ()
    no_uvm = "nvidia_uvm" in modules and "/dev/nvidia-uvm" not in access.device_nodes
    withheld = no_uvm or "/dev/dxg" in access.device_nodes  # WSL itself always has both libraries
    if facts.gpus and (lacks_compute(asked) if asked else withheld):
        variable = f", and NVIDIA_DRIVER_CAPABILITIES is {asked!r}" if asked else ""
        text = f"NVML works in this container, but libcuda.so.1 is absent{variable}."
        return finding(Check.LIBCUDA, Reason.COMPUTE_NOT_INJECTED, text, access=access)
    text = f"The GPU is here, but libcuda.so.1 is not: {libcuda.runtime.load_error}."
    return finding(Check.LIBCUDA, Reason.LIBCUDA_NOT_FOUND, text, driverVersion=facts.driver_version)


def startup_failure(facts: Facts, error: CallError | None) -> Finding:
    """Explain a failed cuInit; `error` is None when it succeeded with no device."""
    access = facts.access or Access()
    what = describe_error(error) if error else "CUDA lists no device"
    no_device = error is None or error.code in (Cuda.NO_DEVICE, Cuda.INVALID_DEVICE)
    reason = reason_for(error) if error else Reason.COMPUTE_FAILED
    fix = None
    kernel = facts.kernel or Kernel()
    waiting = any(gpu.health.fabric_ready is False for gpu in facts.gpus)
    if reason is Reason.FABRIC_NOT_READY or (waiting and error and error.code == Cuda.NOT_INITIALIZED):
        seen, fix = why_not_ready(facts)
        reason, text = Reason.FABRIC_NOT_READY, f"{what}. {seen}"
    elif reason not in (Reason.COMPUTE_FAILED, Reason.DEVICE_ACCESS_DENIED):
        text = f"{what}."
    elif not facts.gpus and not access.gpu_nodes:
        return _not_injected(facts, f"no GPU device node, and {what}")
    elif no_device and hides_every_gpu(facts):
        reason = Reason.DEVICES_HIDDEN
        text = (
            f"CUDA_VISIBLE_DEVICES is {access.cuda_visible_devices!r}, which selects none of the GPUs here."
        )
    elif denial := _denial(facts, access, refused=no_device or reason is Reason.DEVICE_ACCESS_DENIED):
        reason, text, fix = Reason.DEVICE_ACCESS_DENIED, f"{denial[0]}, and {what}.", denial[1]
    elif no_device and any(gpu.mig_instances for gpu in facts.gpus):
        reason = Reason.DEVICE_ACCESS_DENIED
        text, fix = f"NVML lists MIG instances, but {what}.", "Give this process access to /dev/nvidia-caps."
    elif kernel.module_loaded and (uvm := _uvm_fault(facts, kernel, access, error)):
        reason, text, fix = Reason.UVM_UNAVAILABLE, f"{uvm[0]}, and {what}.", uvm[1]
    else:
        text = f"CUDA does not start: {what}."
    return finding(Check.LIBCUDA, reason, text, fix=fix, cudaError=error and error.code, access=access)


def _denial(facts: Facts, access: Access, *, refused: bool) -> tuple[str, str] | None:
    """Say what keeps this process from the device nodes, and the fix."""
    errors = [facts.nvml.error if facts.nvml else None, *(gpu.error for gpu in facts.gpus)]
    codes = {error.code for error in errors if error}
    by_mode = access.guarded_nodes if NvmlCode.NO_PERMISSION in codes else ()
    if node := next((n for n in access.guarded_nodes if n.path in access.denied_nodes or n in by_mode), None):
        return (
            f"{node.path} has mode {node.mode} and group {node.group}, which keeps this process out",
            f"Run with group {node.group} (in a pod, supplementalGroups), or set NVreg_DeviceFileMode=0666.",
        )
    # Under a device cgroup that denies them, NVML says only "Unknown Error".
    blocked = codes & {NvmlCode.NO_PERMISSION, NvmlCode.OPERATING_SYSTEM} or (
        refused and NvmlCode.UNKNOWN in codes
    )
    if access.denied_nodes or blocked:
        return (
            f"The modes of {some(access.denied_nodes or access.gpu_nodes)} allow access, "
            "so the device cgroup or SELinux denies it",
            CGROUP_FIX,
        )
    return None


def _uvm_fault(
    facts: Facts, kernel: Kernel, access: Access, error: CallError | None
) -> tuple[str, str | None] | None:
    if kernel.tegra:  # Jetson's driver has no UVM
        return None
    code = error.code if error else None
    if code in (Cuda.NOT_INITIALIZED, Cuda.UNKNOWN) and (line := facts.logged(HMM_FAILED)):
        return f'nvidia_uvm could not set up HMM ("{line}")', HMM_FIX
    if "/dev/nvidia-uvm" not in access.device_nodes:
        loaded = "nvidia_uvm" in (kernel.modules or ())
        return "/dev/nvidia-uvm is absent" if loaded else "nvidia_uvm is not loaded", None
    # NVML does not use UVM, so a GPU that answers NVML while CUDA cannot start points there.
    if facts.gpus and code == Cuda.NOT_INITIALIZED:
        return "NVML works, which suggests that nvidia_uvm could not set up HMM", HMM_FIX
    if facts.gpus and code == Cuda.UNKNOWN:
        return (
            "NVML works, which suggests that nvidia_uvm is in a bad state, as after a suspend",
            RELOAD_UVM,
        )
    return None


def _not_injected(facts: Facts, lacks: str) -> Finding:
    driver = f"Driver {facts.driver_version}" if facts.driver_version else "The driver"
    text = f"{driver} is loaded on the host, but this process has {lacks}."
    return finding(Check.LIBCUDA, Reason.GPU_NOT_INJECTED, text, driverVersion=facts.driver_version)
