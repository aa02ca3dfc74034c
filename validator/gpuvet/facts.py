"""What was measured, with no judgement. None means not measured, or not known."""

from dataclasses import dataclass
from enum import StrEnum


class Mishap(StrEnum):
    HUNG = "hung"  # one driver call did not return
    SLOW = "slow"  # time ran out, but no single driver call is to blame
    CRASHED = "crashed"


@dataclass(frozen=True)
class Trouble:
    """Why a probe gave no answer."""

    kind: Mishap
    detail: str
    call: str | None = None


@dataclass(frozen=True)
class CallError:
    """A library call that returned an error code."""

    call: str
    code: int
    text: str | None = None


@dataclass(frozen=True)
class PciGpu:
    address: str
    device_id: str
    vga: bool = False
    driver: str | None = None


@dataclass(frozen=True)
class Kernel:
    pci_gpus: tuple[PciGpu, ...] | None = None  # None where GPUs are not PCI devices, or sysfs is hidden
    module_loaded: bool = False
    module_version: str | None = None
    module_flavor: str | None = None
    uvm_loaded: bool = False


@dataclass(frozen=True)
class Access:
    """What this process was given."""

    device_nodes: tuple[str, ...] = ()
    denied_nodes: tuple[str, ...] = ()
    all_gpus_requested: bool = False
    cuda_visible_devices: str | None = None
    driver_capabilities: str | None = None


@dataclass(frozen=True)
class Load:
    used_mib: int | None = None
    includes_reserved: bool = False  # NVML before driver 510 cannot tell the driver's own share apart
    utilization: int | None = None


@dataclass(frozen=True)
class MigInstance:
    uuid: str
    load: Load = Load()


@dataclass(frozen=True)
class Gpu:
    index: int
    uuid: str | None = None
    name: str | None = None
    pci_address: str | None = None
    compute_capability: str | None = None
    memory_mib: int | None = None
    compute_mode: str | None = None
    load: Load = Load()
    mig_instances: tuple[MigInstance, ...] | None = None  # None unless MIG is on
    error: CallError | None = None


@dataclass(frozen=True)
class Nvml:
    driver_version: str | None = None
    gpus: tuple[Gpu, ...] | None = None
    error: CallError | None = None
    trouble: Trouble | None = None


class LibraryKind(StrEnum):
    HOST = "host"
    COMPAT = "compat"
    STUB = "stub"


@dataclass(frozen=True)
class Candidate:
    """A libcuda file, and what puts it on the loader's path."""

    path: str
    real_path: str
    found_through: str | None = None
    version: str | None = None


@dataclass(frozen=True)
class Library:
    """What the loader does with one name."""

    name: str
    file: Candidate | None = None
    kind: LibraryKind | None = None
    cuda_level: int | None = None
    version_result: int | None = None  # what cuDriverGetVersion returned
    load_error: str | None = None
    trouble: Trouble | None = None


@dataclass(frozen=True)
class CudaDevice:
    uuid: str
    name: str


@dataclass(frozen=True)
class CudaInit:
    devices: tuple[CudaDevice, ...] | None = None
    error: CallError | None = None
    trouble: Trouble | None = None


@dataclass(frozen=True)
class Libcuda:
    runtime: Library  # libcuda.so.1, which the CUDA runtime opens
    link: Library  # libcuda.so, which some programs open instead
    init: CudaInit = CudaInit()
    candidates: tuple[Candidate, ...] = ()  # each libcuda.so.1 on the loader's path, in search order
    off_path: tuple[Candidate, ...] = ()
    host_cuda_level: int | None = None  # from the libcuda that matches the kernel module


class Outcome(StrEnum):
    VERIFIED = "verified"
    WRONG = "wrong"
    ERROR = "error"
    BUSY = "busy"
    SKIPPED = "skipped"
    NO_ANSWER = "noAnswer"


@dataclass(frozen=True)
class Mismatch:
    count: int
    first_index: int
    expected: str  # as text, since JSON has no NaN
    got: str


@dataclass(frozen=True)
class Target:
    """A GPU or MIG instance on which vectorAdd should run."""

    uuid: str
    name: str
    index: int


@dataclass(frozen=True)
class Sum:
    """One vectorAdd on one target."""

    gpu: Target
    outcome: Outcome
    detail: str | None = None
    mismatch: Mismatch | None = None
    error: CallError | None = None
    trouble: Trouble | None = None
    earlier: bool | None = None  # the GPU was busy, and this result from the same boot stands


@dataclass(frozen=True)
class Facts:
    driver_version: str | None = None
    cuda_version: str | None = None
    kernel: Kernel | None = None
    access: Access | None = None
    nvml: Nvml | None = None
    libcuda: Libcuda | None = None
    vectoradd: tuple[Sum, ...] | None = None
    cupy: tuple[Sum, ...] | None = None

    @property
    def gpus(self) -> tuple[Gpu, ...]:
        return (self.nvml and self.nvml.gpus) or ()

    @property
    def cuda_starts(self) -> bool:
        return bool(self.libcuda and self.libcuda.init.devices)
