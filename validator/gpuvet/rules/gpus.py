"""What NVML's view of the GPUs means. A query that it refuses or does not support is never a failure."""

from collections.abc import Iterator

from gpuvet.codes import NvmlCode
from gpuvet.facts import Facts, Gpu, Nvml
from gpuvet.reasons import Reason
from gpuvet.report import Check, Finding, Severity, finding
from gpuvet.rules.targets import can_compute, is_restricted, is_selected
from gpuvet.rules.trouble import trouble_finding
from gpuvet.text import some

_DOWN: dict[int, tuple[Reason, str]] = {
    NvmlCode.GPU_IS_LOST: (Reason.GPU_LOST, "fell off the bus or stopped answering"),
    NvmlCode.RESET_REQUIRED: (Reason.GPU_RESET_REQUIRED, "the driver asks for a reset"),
}
# With the other recovery actions, work can go on until the machine is drained.
_URGENT_RECOVERY = ("reset", "reboot")
_REPLACE = "Drain the machine and replace the card: it has no spare memory rows left."
_LATER = "Work can go on. Reset the GPU or reboot at the next chance."

# The reason, its severity, what is wrong, and a fix more exact than the usual one.
_Symptom = tuple[Reason, Severity, str, str | None]


def gpu_findings(facts: Facts) -> Iterator[Finding]:
    nvml = facts.nvml
    if nvml is None:
        return
    if nvml.trouble:
        yield trouble_finding(Check.LIBCUDA, "The NVML probe", nvml.trouble)
    yield from _version_mismatch(facts)
    if nvml.error and nvml.error.code in _DOWN:
        reason, what = _DOWN[nvml.error.code]
        yield finding(
            Check.LIBCUDA, reason, f"NVML does not start because of a GPU: {what}.", error=nvml.error
        )
    yield from _blind_spots(facts, nvml)
    groups: dict[_Symptom, list[Gpu]] = {}
    for gpu in facts.gpus:
        for symptom in _symptoms(gpu, facts) if is_selected(gpu, facts) else ():
            groups.setdefault(symptom, []).append(gpu)
    for (reason, severity, what, fix), gpus in groups.items():
        named = [{"index": g.index, "uuid": g.uuid, "health": g.health, "error": g.error} for g in gpus]
        text = f"{some([_name(gpu) for gpu in gpus], 3)}: {what}."
        yield finding(Check.LIBCUDA, reason, text, fix=fix, severity=severity, gpus=named)


def _version_mismatch(facts: Facts) -> Iterator[Finding]:
    version = facts.host_libcuda_version
    module = facts.kernel.module_version if facts.kernel else None
    error = facts.nvml.error if facts.nvml else None
    others = [f"libcuda is {version}"] if version and module and version != module else []
    if error and error.code == NvmlCode.VERSION_MISMATCH:
        others.append("NVML refuses to start with it")
    if others:
        yield finding(
            Check.LIBCUDA,
            Reason.DRIVER_LIBRARY_MISMATCH,
            f"The kernel module is {facts.driver_version}, but {' and '.join(others)}.",
            severity=Severity.WARNING if facts.cuda_starts else None,
            driverVersion=facts.driver_version,
            libcudaVersion=version,
            cudaError=facts.libcuda and facts.libcuda.init.error and facts.libcuda.init.error.code,
        )


def _name(gpu: Gpu) -> str:
    known = ", ".join(filter(None, (gpu.name, gpu.uuid or gpu.pci_address)))
    return f"GPU {gpu.index}" + (f" ({known})" if known else "")


def why_down(gpu: Gpu, facts: Facts) -> tuple[Reason, str] | None:
    if gpu.error is None:
        return None
    # "Unable to determine the device handle: Unknown Error" is how many drivers say that a GPU is lost.
    no_handle = gpu.error.call == "nvmlDeviceGetHandleByIndex" and gpu.error.code == NvmlCode.UNKNOWN
    lost = no_handle and not (facts.access and facts.access.denied_nodes)
    return _DOWN.get(NvmlCode.GPU_IS_LOST if lost else gpu.error.code)


def _symptoms(gpu: Gpu, facts: Facts) -> Iterator[_Symptom]:
    error, warning, health = Severity.ERROR, Severity.WARNING, gpu.health
    if down := why_down(gpu, facts):
        yield down[0], error, down[1], None
    if gpu.mig_instances == ():
        yield Reason.MIG_NO_INSTANCES, error, "MIG is on, with no instance", None
    # Lifetime counts say only that the card once had an error.
    if health.ecc_volatile:
        what = f"uncorrectable ECC errors since the driver loaded: {health.ecc_volatile}"
        yield Reason.ECC_UNCORRECTABLE, error, what, None
    if health.remap_failed:
        yield Reason.ECC_UNCORRECTABLE, error, "a faulty memory row could not be remapped", _REPLACE
    if health.recovery_action in _URGENT_RECOVERY:
        fix = "Drain and reboot the machine." if health.recovery_action == "reboot" else None
        yield Reason.GPU_RESET_REQUIRED, error, f"the driver asks for a {health.recovery_action}", fix
    elif health.recovery_action:
        yield (
            Reason.GPU_RESET_REQUIRED,
            warning,
            f"the driver's recovery action is {health.recovery_action}",
            _LATER,
        )
    elif health.remap_pending:
        yield Reason.GPU_RESET_REQUIRED, warning, "a memory row waits to be remapped", _LATER
    # These two are errors once CUDA fails for them, which the rules for that failure then say.
    if health.fabric_ready is False and facts.cuda_starts:
        yield (
            Reason.FABRIC_NOT_READY,
            warning,
            "not registered with the NVLink fabric, though CUDA starts",
            None,
        )
    if health.vgpu_licensed is False:
        yield (
            Reason.VGPU_UNLICENSED,
            warning,
            "no vGPU licence; the driver slows and then stops such a GPU",
            None,
        )


def _blind_spots(facts: Facts, nvml: Nvml) -> Iterator[Finding]:
    """Where NVML is silent CUDA's list stands in, but it lacks lost GPUs and all MIG instances but one."""
    devices = facts.cuda_devices
    if not devices or nvml.trouble:
        return
    error = nvml.error or next((gpu.error for gpu in facts.gpus if gpu.error), None)
    why = f"{error.call} returned {error.code} ({error.text})" if error else "a query was refused"
    undescribed = nvml.gpus is None or any(gpu.error or not gpu.uuid for gpu in facts.gpus)
    fewer = undescribed and facts.sees_every_gpu and len(devices) < max(facts.gpus_held, len(facts.gpus))
    mig = any(device.uuid.startswith("MIG-") for device in devices) and not is_restricted(facts)
    if any(why_down(gpu, facts) for gpu in facts.gpus) or (nvml.error and nvml.error.code in _DOWN):
        return
    if fewer or (mig and (undescribed or not any(gpu.mig_instances for gpu in facts.gpus))):
        text = f"Not every GPU or MIG instance can be listed and tested: {why}."
        yield finding(Check.LIBCUDA, Reason.VALIDATOR_ERROR, text, error=error)
    elif nvml.gpus is None and not can_compute(facts):
        text = f"No kernel was run, since without NVML a busy GPU cannot be told from an idle one: {why}."
        yield finding(Check.LIBCUDA, Reason.VALIDATOR_ERROR, text, error=error)
    if nvml.gpus is None:
        yield finding(
            Check.LIBCUDA, Reason.NVML_UNAVAILABLE, f"CUDA starts but NVML does not: {why}.", error=error
        )
