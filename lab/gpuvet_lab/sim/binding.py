"""What NVIDIA's kernel module makes of each GPU."""

from enum import Enum, auto

from gpuvet_lab.sim.fields import Driver, Gpu

_TURING = (7, 5)


class Binding(Enum):
    WORKING = auto()
    NEEDS_OPEN = auto()  # bound, but it fails to start when first opened
    INIT_FAILS = auto()  # the same, from a fault of the hardware
    EXCLUDED = auto()  # bound, and never opened
    DROPPED = auto()
    NEEDS_PROPRIETARY = auto()
    OFF_BUS = auto()
    UNBOUND = auto()
    NOT_OFFERED = auto()  # there is no module, or vfio-pci has the GPU


BOUND = (Binding.WORKING, Binding.NEEDS_OPEN, Binding.INIT_FAILS, Binding.EXCLUDED)
FAILED_PROBE = (Binding.NEEDS_PROPRIETARY, Binding.OFF_BUS)


def binding(gpu: Gpu, driver: Driver) -> Binding:
    model = gpu.hardware
    if driver.module is None or gpu.vfio:
        return Binding.NOT_OFFERED
    if model.last_branch and driver.module.branch > model.last_branch + 9:  # 475.14 is still R470
        return Binding.DROPPED
    if gpu.unbound:
        return Binding.UNBOUND
    if gpu.off_bus_at_probe:
        return Binding.OFF_BUS
    if gpu.excluded:
        return Binding.EXCLUDED
    if gpu.init_fails:
        return Binding.INIT_FAILS
    if driver.wsl:  # the Windows driver has no flavours
        return Binding.WORKING
    if driver.flavor == "open" and model.capability < _TURING:
        return Binding.NEEDS_PROPRIETARY
    if driver.flavor == "proprietary" and model.open_only:
        return Binding.NEEDS_OPEN
    return Binding.WORKING
