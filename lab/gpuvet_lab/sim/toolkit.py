"""When NVIDIA's container toolkit refuses a GPU container, and in what words."""

import platform

from gpuvet_lab.sim.profile import Profile


def refusal(profile: Profile) -> str | None:
    driver = profile.driver
    if profile.container.injected == "nothing":  # the hook never runs
        return None
    if stale := profile.node.stale_cdi:
        path = f"/usr/lib/{platform.machine()}-linux-gnu/libcuda.so.{stale}"
        return f"failed to fulfil mount request: open {path}: no such file or directory\n"
    if driver.libraries is None:
        why = "cannot open shared object file: no such file or directory"
        cause = f"load library failed: libnvidia-ml.so.1: {why}"
    elif profile.running_driver is None:
        cause = "nvml error: driver not loaded"
    elif driver.libraries != driver.module:
        cause = "nvml error: driver/library version mismatch"
    else:
        return None
    return f"Auto-detected mode as 'legacy'\nnvidia-container-cli: initialization error: {cause}\n"
