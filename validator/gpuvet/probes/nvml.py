"""What NVML says of each GPU. Runs in a child process.

A query that is refused, unsupported or missing from an old driver leaves a gap in the facts.
"""

from dataclasses import replace
from typing import Any

from gpuvet.codes import NvmlCode
from gpuvet.facts import CallError, Gpu, Load, MigInstance, Nvml
from gpuvet.probes.isolate import Watch

_MIB = 1 << 20
_COMPUTE_MODES = {0: "default", 1: "exclusive", 2: "prohibited", 3: "exclusive"}
_GPU_IS_DOWN = (NvmlCode.GPU_IS_LOST, NvmlCode.RESET_REQUIRED)


class _Refused(Exception):
    def __init__(self, error: CallError) -> None:
        self.error = error


class _Api:
    def __init__(self, watch: Watch) -> None:
        import pynvml  # slow to import, and only this child needs it

        self.module = pynvml
        self._watch = watch

    def need(self, call: str, *args: Any) -> Any:
        try:
            with self._watch(call):
                return getattr(self.module, call)(*args)
        except self.module.NVMLError as error:
            raise _Refused(CallError(call, error.value, self._describe(error))) from None

    def ask(self, call: str, *args: Any) -> Any:
        """Return None where there is no answer, unless the GPU itself is down."""
        try:
            return self.need(call, *args)
        except _Refused as refusal:
            if refusal.error.code in _GPU_IS_DOWN:
                raise
            return None

    def _describe(self, error: Exception) -> str | None:
        try:
            return str(error)
        except self.module.NVMLError:  # pynvml asks the library for the text of codes that it lacks
            return None


def read_nvml(watch: Watch) -> Nvml:
    api = _Api(watch)
    try:
        api.need("nvmlInit")
        version = api.ask("nvmlSystemGetDriverVersion")
        count = api.need("nvmlDeviceGetCount")
    except _Refused as refusal:
        return Nvml(error=refusal.error)
    return Nvml(version, tuple(_read_gpu(api, index) for index in range(count)))


def _read_gpu(api: _Api, index: int) -> Gpu:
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
            load=load,
            mig_instances=_read_mig(api, handle),
        )
    except _Refused as refusal:
        return replace(gpu, error=refusal.error)


def _read_load(api: _Api, handle: Any) -> tuple[int | None, Load]:
    exact = api.ask("nvmlDeviceGetMemoryInfo", handle, api.module.nvmlMemory_v2)
    memory = exact or api.ask("nvmlDeviceGetMemoryInfo", handle)
    rates = api.ask("nvmlDeviceGetUtilizationRates", handle)
    load = Load(memory and memory.used // _MIB, bool(memory and not exact), rates and rates.gpu)
    return memory and memory.total // _MIB, load


def _read_mig(api: _Api, handle: Any) -> tuple[MigInstance, ...] | None:
    mode = api.ask("nvmlDeviceGetMigMode", handle)
    if not mode or not mode[0]:
        return None
    instances = []
    for slot in range(api.need("nvmlDeviceGetMaxMigDeviceCount", handle)):
        try:
            mig = api.need("nvmlDeviceGetMigDeviceHandleByIndex", handle, slot)
        except _Refused as refusal:
            if refusal.error.code == NvmlCode.NOT_FOUND:  # an empty slot
                continue
            raise
        instances.append(MigInstance(api.need("nvmlDeviceGetUUID", mig), _read_load(api, mig)[1]))
    return tuple(instances)
