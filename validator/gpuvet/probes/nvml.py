"""What NVML says of each GPU. Runs in a child process.

A query that is refused, unsupported or missing from an old driver leaves a gap in the facts.
"""

import ctypes
from dataclasses import replace
from typing import Any

from gpuvet.codes import NvmlCode
from gpuvet.facts import Gpu, Health, Load, MigInstance, Nvml
from gpuvet.probes.isolate import Watch
from gpuvet.probes.nvml_api import NvmlApi, Refused

_MIB = 1 << 20
_COMPUTE_MODES = {0: "default", 1: "exclusive", 2: "prohibited", 3: "exclusive"}
_RECOVERY_FIELD = 230  # NVML_FI_DEV_GET_GPU_RECOVERY_ACTION, which older pynvml lacks
_RECOVERY_ACTIONS = {
    0: None,
    1: "reset",
    2: "reboot",
    3: "drain-p2p",
    4: "drain-and-reset",
    6: "reset",
    7: "reboot",
}


def read_nvml(watch: Watch) -> Nvml:
    api = NvmlApi(watch)
    try:
        api.need("nvmlInit")
        version = api.ask("nvmlSystemGetDriverVersion")
        count = api.need("nvmlDeviceGetCount")
    except Refused as refusal:
        return Nvml(error=refusal.error)
    return Nvml(version, tuple(_read_gpu(api, index) for index in range(count)))


def _read_gpu(api: NvmlApi, index: int) -> Gpu:
    gpu = Gpu(index)
    try:
        handle = api.need("nvmlDeviceGetHandleByIndex", index)
        pci = api.ask("nvmlDeviceGetPciInfo", handle)
        gpu = replace(gpu, pci_address=pci and f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0")
        gpu = replace(
            gpu, uuid=api.ask("nvmlDeviceGetUUID", handle), name=api.ask("nvmlDeviceGetName", handle)
        )
        capability = api.ask("nvmlDeviceGetCudaComputeCapability", handle)
        total, load = _read_load(api, handle)
        return replace(
            gpu,
            compute_capability=capability and f"{capability[0]}.{capability[1]}",
            memory_mib=total,
            compute_mode=_COMPUTE_MODES.get(api.ask("nvmlDeviceGetComputeMode", handle)),
            brand=api.ask("nvmlDeviceGetBrand", handle),
            load=load,
            health=_read_health(api, handle),
            mig_instances=_read_mig(api, handle),
        )
    except Refused as refusal:
        return replace(gpu, error=refusal.error)


def _read_load(api: NvmlApi, handle: Any) -> tuple[int | None, Load]:
    exact = api.ask("nvmlDeviceGetMemoryInfo", handle, api.module.nvmlMemory_v2)
    memory = exact or api.ask("nvmlDeviceGetMemoryInfo", handle)
    rates = api.ask("nvmlDeviceGetUtilizationRates", handle)
    load = Load(memory and memory.used // _MIB, bool(memory and not exact), rates and rates.gpu)
    return memory and memory.total // _MIB, load


def _read_health(api: NvmlApi, handle: Any) -> Health:
    nvml = api.module
    volatile, lifetime = (
        api.ask("nvmlDeviceGetTotalEccErrors", handle, nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, counter)
        for counter in (nvml.NVML_VOLATILE_ECC, nvml.NVML_AGGREGATE_ECC)
    )
    rows = api.ask("nvmlDeviceGetRemappedRows", handle)
    fields = api.ask("nvmlDeviceGetFieldValues", handle, [_RECOVERY_FIELD])
    action = fields[0].value.uiVal if fields and fields[0].nvmlReturn == 0 else 0
    return Health(
        ecc_volatile=volatile,
        ecc_lifetime=lifetime,
        remap_pending=rows and bool(rows[2]),
        remap_failed=rows and bool(rows[3]),
        recovery_action=_RECOVERY_ACTIONS.get(action, f"number {action}"),
        fabric_ready=_fabric_ready(api, handle),
        vgpu_licensed=_vgpu_licensed(api, handle),
    )


def _fabric_ready(api: NvmlApi, handle: Any) -> bool | None:
    info = api.module.c_nvmlGpuFabricInfo_t()
    api.ask("nvmlDeviceGetGpuFabricInfo", handle, ctypes.byref(info))  # a refusal leaves "not supported"
    if info.state == api.module.NVML_GPU_FABRIC_STATE_NOT_SUPPORTED:
        return None
    return bool(info.state == api.module.NVML_GPU_FABRIC_STATE_COMPLETED and info.status == 0)


def _vgpu_licensed(api: NvmlApi, handle: Any) -> bool | None:
    if api.ask("nvmlDeviceGetVirtualizationMode", handle) != api.module.NVML_GPU_VIRTUALIZATION_MODE_VGPU:
        return None
    licences = api.ask("nvmlDeviceGetGridLicensableFeatures", handle)
    if not licences or not licences.isGridLicenseSupported or not licences.licensableFeaturesCount:
        return None
    return any(f.featureState for f in licences.gridLicensableFeatures[: licences.licensableFeaturesCount])


def _read_mig(api: NvmlApi, handle: Any) -> tuple[MigInstance, ...] | None:
    mode = api.ask("nvmlDeviceGetMigMode", handle)
    if not mode or not mode[0]:
        return None
    instances = []
    for slot in range(api.need("nvmlDeviceGetMaxMigDeviceCount", handle)):
        try:
            mig = api.need("nvmlDeviceGetMigDeviceHandleByIndex", handle, slot)
        except Refused as refusal:
            if refusal.error.code == NvmlCode.NOT_FOUND:  # an empty slot
                continue
            raise
        instances.append(MigInstance(api.need("nvmlDeviceGetUUID", mig), _read_load(api, mig)[1]))
    return tuple(instances)
