"""What NVML's view of the GPUs means. A query that it refuses or does not support is never a failure."""

from collections.abc import Iterator

from gpuvet.model.facts import Facts, Gpu, Nvml
from gpuvet.model.reasons import Reason
from gpuvet.model.report import Check, Finding, Severity, finding
from gpuvet.nvidia.codes import NvmlCode
from gpuvet.nvidia.errors import HARDWARE_ERRORS, handle_error
from gpuvet.rules.health import Problem, health_problems
from gpuvet.rules.mig import on_demand
from gpuvet.rules.naming import for_these, listed, name_gpu, name_pci_gpu
from gpuvet.rules.probe_failures import probe_failure_finding
from gpuvet.rules.targets import can_compute, is_restricted, is_selected, without_handle


def gpu_findings(facts: Facts) -> Iterator[Finding]:
    nvml = facts.nvml
    if nvml is None:
        return
    if nvml.failure:
        yield probe_failure_finding(Check.LIBCUDA, "The NVML probe", nvml.failure)
    yield from _version_mismatch(facts)
    if nvml.error and nvml.error.code in HARDWARE_ERRORS:
        reason, what, fix = HARDWARE_ERRORS[nvml.error.code]
        silent = [name_pci_gpu(gpu) for gpu in facts.gpus_on_bus if gpu.responds is False]
        text = f"NVML does not start. It says of {listed(silent) or 'one GPU'} that {what}."
        yield finding(Check.LIBCUDA, reason, text, fix=fix, error=nvml.error, gpus=silent or None)
    yield from _blind_spots(facts, nvml)
    groups: dict[Problem, list[Gpu]] = {}
    for gpu in facts.gpus:
        for problem in _problems(gpu, facts) if is_selected(gpu, facts) else ():
            groups.setdefault(problem, []).append(gpu)
    for (reason, what, fix, severity), gpus in groups.items():
        names = [name_gpu(gpu) for gpu in gpus]
        text, fix = f"{listed(names)}: {what}.", for_these(fix or reason.entry.fix, names)
        yield finding(
            Check.LIBCUDA, reason, text, fix=fix, severity=severity, gpus=names, error=gpus[0].error
        )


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


def why_down(gpu: Gpu, facts: Facts) -> Problem | None:
    if gpu.error is None:
        return None
    denied = facts.access and facts.access.denied_nodes  # which gives "Unknown Error" too
    no_handle = gpu.error.call == "nvmlDeviceGetHandleByIndex" and not denied
    cause = handle_error(gpu.error.code) if no_handle else HARDWARE_ERRORS.get(gpu.error.code)
    return Problem(*cause) if cause else None


def _problems(gpu: Gpu, facts: Facts) -> Iterator[Problem]:
    if down := why_down(gpu, facts):
        yield down
    if gpu.mig_instances == () and not on_demand(facts):
        yield Problem(Reason.MIG_NO_INSTANCES, "MIG is on, with no instance")
    yield from health_problems(gpu.health, facts)


def _blind_spots(facts: Facts, nvml: Nvml) -> Iterator[Finding]:
    """Without NVML we have only CUDA's list, which lacks lost GPUs and all MIG instances but one."""
    devices = facts.cuda_devices
    if not devices or nvml.failure:
        return
    error = nvml.error or next((gpu.error for gpu in facts.gpus if gpu.error), None)
    why = f"{error.call} returned {error.code} ({error.text})" if error else "a query was refused"
    undescribed = nvml.gpus is None or any(gpu.error or not gpu.uuid for gpu in facts.gpus)
    fewer = undescribed and facts.sees_every_gpu and len(devices) < max(facts.gpus_held, len(facts.gpus))
    mig = any(device.uuid.startswith("MIG-") for device in devices) and not is_restricted(facts)
    if any(why_down(gpu, facts) for gpu in facts.gpus) or (nvml.error and nvml.error.code in HARDWARE_ERRORS):
        return
    if fewer or (mig and (undescribed or not any(gpu.mig_instances for gpu in facts.gpus))):
        text = f"Not every GPU or MIG instance can be listed and tested: {why}."
        yield finding(Check.LIBCUDA, Reason.VALIDATOR_ERROR, text, error=error)
    elif gpus := [name_gpu(gpu) for gpu in without_handle(facts)]:
        text = f"The load and health of {listed(gpus)} cannot be read: {why}."
        yield finding(Check.LIBCUDA, Reason.VALIDATOR_ERROR, text, error=error, gpus=gpus)
    elif nvml.gpus is None and not can_compute(facts):
        text = f"No kernel was run, since without NVML a busy GPU cannot be told from an idle one: {why}."
        yield finding(Check.LIBCUDA, Reason.VALIDATOR_ERROR, text, error=error)
    if nvml.gpus is None:
        yield finding(
            Check.LIBCUDA, Reason.NVML_UNAVAILABLE, f"CUDA starts but NVML does not: {why}.", error=error
        )
