"""When NVIDIA's container toolkit refuses a GPU container, and in what words."""

import platform

from gpuvet_lab.sim.profile import Profile

_MODIFYING = "could not apply required modification to OCI specification: error modifying OCI spec: "
_GENERATING = (
    'failed to create the automatic CDI modifier: failed to generate CDI spec for mode "auto": '
    "failed to construct device spec generators: "
)
_HIDE_THE_CAUSE = ("1.18.0", "1.18.1")


def refusal(profile: Profile) -> str | None:
    if profile.container.injected == "nothing":  # the toolkit is never asked
        return None
    if stale := profile.node.stale_cdi:
        path = f"/usr/lib/{platform.machine()}-linux-gnu/libcuda.so.{stale}"
        return f"failed to fulfil mount request: open {path}: no such file or directory\n"
    if not profile.node.jit_cdi:
        cause = _legacy_cause(profile)
        return cause and f"Auto-detected mode as 'legacy'\nnvidia-container-cli: {cause}\n"
    cause = _jit_cause(profile)
    if cause and profile.node.toolkit in _HIDE_THE_CAUSE:
        return (
            f"{_MODIFYING}failed to inject CDI devices: unresolvable CDI devices runtime.nvidia.com/gpu=all"
        )
    return cause and _MODIFYING + _GENERATING + cause


def refuses_in_hook(profile: Profile) -> bool:
    return bool(profile.node.stale_cdi) or not profile.node.jit_cdi


def _legacy_cause(profile: Profile) -> str | None:
    driver = profile.driver
    if driver.libraries is None:
        why = "cannot open shared object file: no such file or directory"
        return f"initialization error: load library failed: libnvidia-ml.so.1: {why}"
    if profile.running_driver is None:
        return "initialization error: nvml error: driver not loaded"
    if driver.libraries != driver.module:
        return "initialization error: nvml error: driver/library version mismatch"
    # With no toolkit named, containers start as from a CDI spec that was written before the fault.
    if profile.node.toolkit and any(gpu.lost for gpu in profile.working_gpus):
        return "detection error: nvml error: unknown error"
    return None


def _jit_cause(profile: Profile) -> str | None:
    driver, gpus = profile.driver, profile.working_gpus
    if driver.libraries is None:
        return "failed to initialize NVML: ERROR_LIBRARY_NOT_FOUND"
    if profile.running_driver is None:
        return "failed to initialize NVML: Driver Not Loaded"
    if driver.libraries != driver.module:
        return "failed to initialize NVML: Driver/library version mismatch"
    index = next((index for index, gpu in enumerate(gpus) if gpu.lost and gpu.injected), None)
    if index is None:
        return None
    if not all(gpu.injected for gpu in gpus):  # a device plugin names GPUs by UUID
        return "failed to get device handle from UUID: Unknown Error"
    handle = f"error getting device handle for index '{index}': Unknown Error"
    return f"failed to get full GPU device editors: {handle}"
