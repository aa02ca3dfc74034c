"""What NVML says of one GPU's health. Runs in a child process.

The structs are declared here, after nvml.h: older releases of nvidia-ml-py lack some and get others wrong.
"""

import ctypes
from ctypes import c_ubyte, c_uint, c_ulonglong
from dataclasses import replace
from typing import Any, Self

from gpuvet.collect.host.nvml_api import NvmlApi
from gpuvet.model.facts import Health
from gpuvet.nvidia.codes import NvmlCode

_RETIRED_SINGLE_BIT, _RETIRED_DOUBLE_BIT, _RETIREMENT_PENDING, _RECOVERY_ACTION = _FIELDS = (29, 30, 31, 230)
_RECOVERY_ACTIONS = {
    0: None,
    1: "reset",
    2: "reboot",
    3: "drain-p2p",
    4: "drain-and-reset",
    5: "recover-imex-domain",
    6: "reset",
    7: "reboot",
}
_NO_FABRIC, _REGISTRATION_ENDED = 0, 3


class _Versioned(ctypes.Structure):
    @classmethod
    def of_version(cls, version: int) -> Self:
        return cls(version=version << 24 | ctypes.sizeof(cls))


class _FabricInfo(ctypes.Structure):
    _fields_ = (("cluster", c_ubyte * 16), ("status", c_uint), ("clique", c_uint), ("state", c_ubyte))


class _FabricInfoV2(_Versioned):
    _fields_ = (("version", c_uint), *_FabricInfo._fields_, ("mask", c_uint))


class _FabricInfoV3(_Versioned):
    _fields_ = (*_FabricInfoV2._fields_, ("summary", c_ubyte))


class _SramStatus(_Versioned):
    _fields_ = (("version", c_uint), ("counts", c_ulonglong * 11), ("threshold_exceeded", c_uint))


class UnrepairableMemory(_Versioned):
    _fields_ = (("version", c_uint), ("flag", c_uint))

    @property
    def is_set(self) -> bool:
        """DCGM passes a version and then the flag. In nvml.h the flag is alone, in the first word."""
        return bool(self.flag or self.version == 1)


def read_health(api: NvmlApi, handle: Any) -> Health:
    nvml = api.module
    volatile, lifetime = (
        api.ask("nvmlDeviceGetTotalEccErrors", handle, nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, counter)
        for counter in (nvml.NVML_VOLATILE_ECC, nvml.NVML_AGGREGATE_ECC)
    )
    rows = api.ask("nvmlDeviceGetRemappedRows", handle)
    answers = api.ask("nvmlDeviceGetFieldValues", handle, list(_FIELDS)) or ()
    fields = {field.fieldId: field.value.uiVal for field in answers if field.nvmlReturn == 0}
    action = fields.get(_RECOVERY_ACTION, 0)
    memory, sram = UnrepairableMemory.of_version(1), _SramStatus.of_version(1)
    has_memory = api.fill("nvmlDeviceGetUnrepairableMemoryFlag_v1", handle, memory)
    has_sram = api.fill("nvmlDeviceGetSramEccErrorStatus", handle, sram)  # nvml.h says that it needs root
    return replace(
        _read_fabric(api, handle),
        ecc_volatile=volatile,
        ecc_lifetime=lifetime,
        remap_pending=rows and bool(rows[2]),
        remap_failed=rows and bool(rows[3]),
        retired_single_bit=fields.get(_RETIRED_SINGLE_BIT),
        retired_double_bit=fields.get(_RETIRED_DOUBLE_BIT),
        retirement_pending=bool(fields[_RETIREMENT_PENDING]) if _RETIREMENT_PENDING in fields else None,
        unrepairable_memory=memory.is_set if has_memory else None,
        sram_threshold_exceeded=bool(sram.threshold_exceeded) if has_sram else None,
        recovery_action=_RECOVERY_ACTIONS.get(action, f"number {action}"),
        vgpu_licensed=_vgpu_licensed(api, handle),
    )


def _read_fabric(api: NvmlApi, handle: Any) -> Health:
    newest_first = (
        ("nvmlDeviceGetGpuFabricInfoV", _FabricInfoV3.of_version(3)),
        ("nvmlDeviceGetGpuFabricInfoV", _FabricInfoV2.of_version(2)),
        ("nvmlDeviceGetGpuFabricInfo", _FabricInfo()),
    )
    info = next((info for call, info in newest_first if api.fill(call, handle, info)), None)
    if info is None or info.state == _NO_FABRIC:
        return Health()
    if info.state != _REGISTRATION_ENDED:  # the other fields mean nothing yet
        return Health(fabric_ready=False)
    if info.status == NvmlCode.NOT_SUPPORTED:  # how some GPUs say that they are in no fabric
        return Health()
    return Health(
        fabric_ready=not info.status,
        fabric_error=info.status or None,
        fabric_health_mask=getattr(info, "mask", None),
        fabric_health_summary=getattr(info, "summary", None),
    )


def _vgpu_licensed(api: NvmlApi, handle: Any) -> bool | None:
    if api.ask("nvmlDeviceGetVirtualizationMode", handle) != api.module.NVML_GPU_VIRTUALIZATION_MODE_VGPU:
        return None
    licences = api.ask("nvmlDeviceGetGridLicensableFeatures", handle)
    if not licences or not licences.isGridLicenseSupported or not licences.licensableFeaturesCount:
        return None
    return any(f.featureState for f in licences.gridLicensableFeatures[: licences.licensableFeaturesCount])
