"""The catalogue: every reason, its verdict and its usual fix. docs/reasons.md is generated from it."""

from dataclasses import dataclass
from enum import StrEnum


class Verdict(StrEnum):
    PASSED = "Passed"
    FAILED = "Failed"
    UNKNOWN = "Unknown"


class Reason(StrEnum):
    """In order of depth: when several apply, the earlier one is the likelier root cause."""

    NO_GPU_FOUND = "NoGpuFound"
    NOUVEAU_LOADED = "NouveauLoaded"
    MODULE_SIGNATURE_REJECTED = "ModuleSignatureRejected"
    GPU_UNSUPPORTED_BY_DRIVER = "GpuUnsupportedByDriver"
    WRONG_MODULE_FLAVOR = "WrongModuleFlavor"
    DRIVER_NOT_LOADED = "DriverNotLoaded"
    DRIVER_LIBRARY_MISMATCH = "DriverLibraryMismatch"
    GPU_LOST = "GpuLost"
    GPU_COUNT_MISMATCH = "GpuCountMismatch"
    UVM_UNAVAILABLE = "UvmUnavailable"
    FABRIC_NOT_READY = "FabricNotReady"
    MIG_NO_INSTANCES = "MigNoInstances"
    ECC_UNCORRECTABLE = "EccUncorrectable"
    GPU_RESET_REQUIRED = "GpuResetRequired"
    VGPU_UNLICENSED = "VgpuUnlicensed"
    DRIVER_HUNG = "DriverHung"
    RUNTIME_NOT_CONFIGURED = "RuntimeNotConfigured"
    STALE_CDI_SPEC = "StaleCdiSpec"
    GPU_NOT_INJECTED = "GpuNotInjected"
    COMPUTE_NOT_INJECTED = "ComputeNotInjected"
    DEVICE_ACCESS_DENIED = "DeviceAccessDenied"
    DEVICES_HIDDEN = "DevicesHidden"
    LIBCUDA_NOT_FOUND = "LibcudaNotFound"
    LIBCUDA_OFF_LOADER_PATH = "LibcudaOffLoaderPath"
    BROKEN_LIBCUDA = "BrokenLibcuda"
    STUB_LIBCUDA = "StubLibcuda"
    FORWARD_COMPAT_UNSUPPORTED = "ForwardCompatUnsupported"
    COMPAT_LIBCUDA_MISMATCH = "CompatLibcudaMismatch"
    WRONG_RESULT = "WrongResult"
    COMPUTE_FAILED = "ComputeFailed"
    REQUIREMENT_NOT_MET = "RequirementNotMet"
    WRONG_ARCHITECTURE = "WrongArchitecture"
    NOT_EXECUTABLE = "NotExecutable"
    GLIBC_TOO_OLD = "GlibcTooOld"
    DRIVER_TOO_OLD = "DriverTooOld"
    NO_KERNEL_IMAGE = "NoKernelImage"
    PTX_TOO_NEW = "PtxTooNew"
    MISSING_LIBRARY = "MissingLibrary"
    LIBRARY_VERSION_SKEW = "LibraryVersionSkew"
    MISSING_PATH = "MissingPath"
    OUT_OF_MEMORY = "OutOfMemory"
    CRASHED = "Crashed"
    COMMAND_FAILED = "CommandFailed"
    GPUS_NOT_ADVERTISED = "GpusNotAdvertised"
    GPU_NOT_ALLOCATABLE = "GpuNotAllocatable"
    LABEL_MISMATCH = "LabelMismatch"
    LABELS_MISSING = "LabelsMissing"
    NVML_UNAVAILABLE = "NvmlUnavailable"
    XID_LOGGED = "XidLogged"
    REQUIREMENT_MET = "RequirementMet"
    CUPY_FAILED = "CupyFailed"
    CUPY_SKIPPED = "CupySkipped"
    STALE = "Stale"
    IMAGE_PULL_FAILED = "ImagePullFailed"
    UNSUPPORTED_IMAGE = "UnsupportedImage"
    POD_NOT_STARTED = "PodNotStarted"
    TIMEOUT = "Timeout"
    UNREADABLE_FILE = "UnreadableFile"
    VALIDATOR_ERROR = "ValidatorError"
    GPU_BUSY = "GpuBusy"
    NOT_ALL_GPUS_TESTED = "NotAllGpusTested"


@dataclass(frozen=True)
class Entry:
    layer: str
    verdict: Verdict
    meaning: str
    fix: str


_KERNEL, _CONTAINER, _LIBCUDA = "Kernel and GPU", "Container", "libcuda"
_COMPUTE, _PROGRAM, _CLUSTER, _NO_VERDICT = "Compute", "Program", "Cluster", "No verdict"

CATALOGUE: dict[Reason, Entry] = {
    Reason.NO_GPU_FOUND: Entry(
        _KERNEL,
        Verdict.FAILED,
        "The machine has no NVIDIA GPU that CUDA could use.",
        "If it should have one, check the instance type, the passthrough settings and the card's seating.",
    ),
    Reason.NOUVEAU_LOADED: Entry(
        _KERNEL,
        Verdict.FAILED,
        "The nouveau driver holds the GPU, so NVIDIA's driver cannot.",
        "Blacklist nouveau, rebuild the initramfs, install NVIDIA's driver and reboot.",
    ),
    Reason.DRIVER_NOT_LOADED: Entry(
        _KERNEL,
        Verdict.FAILED,
        "A GPU is present, but the nvidia kernel module is not loaded.",
        "Install the NVIDIA driver, or run `modprobe nvidia` and read `dmesg` for why it is refused.",
    ),
    Reason.MODULE_SIGNATURE_REJECTED: Entry(
        _KERNEL,
        Verdict.FAILED,
        "Under Secure Boot, the kernel refused a module that no trusted key has signed.",
        "Install a signed driver, enrol its key with `mokutil --import`, or turn Secure Boot off.",
    ),
    Reason.WRONG_MODULE_FLAVOR: Entry(
        _KERNEL,
        Verdict.FAILED,
        "The GPU needs the other kind of kernel module.",
        "Use the proprietary module up to Volta, and the open one for Grace Hopper and from Blackwell on.",
    ),
    Reason.GPU_UNSUPPORTED_BY_DRIVER: Entry(
        _KERNEL,
        Verdict.FAILED,
        "The installed driver branch does not support the GPU.",
        "Install a branch that does: at most 470 for Kepler, and 580 for Maxwell, Pascal and Volta; at least "
        "520 for Ada and Hopper, and 570 for Blackwell.",
    ),
    Reason.DRIVER_LIBRARY_MISMATCH: Entry(
        _KERNEL,
        Verdict.FAILED,
        "The driver's libraries and its loaded kernel module are of different versions.",
        "Reboot to finish the driver upgrade. If that does not help, reinstall the driver from one source.",
    ),
    Reason.GPU_LOST: Entry(
        _KERNEL,
        Verdict.FAILED,
        "A GPU fell off the bus, stopped answering or failed to initialise.",
        "Drain and power-cycle the machine. If it happens again, check power, cooling and seating.",
    ),
    Reason.GPU_COUNT_MISMATCH: Entry(
        _KERNEL,
        Verdict.FAILED,
        "This process should see every GPU, and the driver offers fewer than the PCI bus shows.",
        "Read the NVRM lines in `dmesg` for the missing address, then reboot or replace the card.",
    ),
    Reason.UVM_UNAVAILABLE: Entry(
        _KERNEL,
        Verdict.FAILED,
        "CUDA cannot start without a working nvidia_uvm module and /dev/nvidia-uvm.",
        "Run `nvidia-modprobe -u -c 0` on the host, now and at each boot, and restart GPU containers.",
    ),
    Reason.FABRIC_NOT_READY: Entry(
        _KERNEL,
        Verdict.FAILED,
        "The NVLink fabric is unhealthy, or CUDA gives error 802: the GPUs wait for Fabric Manager or, under "
        "confidential computing, for attestation.",
        "Install and start nvidia-fabricmanager at exactly the driver's version.",
    ),
    Reason.MIG_NO_INSTANCES: Entry(
        _KERNEL,
        Verdict.FAILED,
        "A GPU has MIG on and no instance, so nothing can run on it. Only a note where instances are made "
        "on demand.",
        "Create MIG instances on it, or turn MIG off with `nvidia-smi -i INDEX -mig 0`.",
    ),
    Reason.ECC_UNCORRECTABLE: Entry(
        _KERNEL,
        Verdict.FAILED,
        "A GPU has had an uncorrectable memory error since its driver loaded, or its memory is worn past "
        "repair.",
        "Drain the machine and reset the GPU. If it happens again, replace the card.",
    ),
    Reason.GPU_RESET_REQUIRED: Entry(
        _KERNEL,
        Verdict.FAILED,
        "The driver asks for a GPU reset. Only a warning where work can go on, as with a pending remap.",
        "Drain the machine, then run `nvidia-smi --gpu-reset -i INDEX` or reboot.",
    ),
    Reason.VGPU_UNLICENSED: Entry(
        _KERNEL,
        Verdict.FAILED,
        "The virtual GPU has no licence. Only a warning while it still computes.",
        "Check that nvidia-gridd runs and reaches its licence server.",
    ),
    Reason.DRIVER_HUNG: Entry(
        _KERNEL,
        Verdict.FAILED,
        "A driver call hung in two runs in a row on one boot, or its process cannot be killed.",
        "Read `dmesg` for Xid errors, then drain and reboot the node.",
    ),
    Reason.NVML_UNAVAILABLE: Entry(
        _KERNEL,
        Verdict.PASSED,
        "CUDA starts but NVML does not, so the GPUs' load and health were not read.",
        "Check that libnvidia-ml.so.1 is installed or injected, and that `nvidia-smi` works.",
    ),
    Reason.XID_LOGGED: Entry(
        _KERNEL,
        Verdict.PASSED,
        "The kernel log has an Xid that fails nothing by itself: an application's, a harmless one, one whose "
        "gravity varies, or one that is not known.",
        "Nothing to fix here. If it recurs with different programs, look it up in NVIDIA's Xid catalog.",
    ),
    Reason.RUNTIME_NOT_CONFIGURED: Entry(
        _CONTAINER,
        Verdict.FAILED,
        "The container runtime lacks NVIDIA's handler or CDI devices.",
        "Install the NVIDIA Container Toolkit, run `nvidia-ctk runtime configure` and restart the runtime.",
    ),
    Reason.STALE_CDI_SPEC: Entry(
        _CONTAINER,
        Verdict.FAILED,
        "The container runtime tries to mount files of a driver that is no longer installed.",
        "Write the CDI specification again with `nvidia-ctk cdi generate`.",
    ),
    Reason.GPU_NOT_INJECTED: Entry(
        _CONTAINER,
        Verdict.FAILED,
        "The host has a driver, but this container was given no GPU.",
        "Start the container with NVIDIA's runtime: `--gpus all`, a CDI device or the nvidia RuntimeClass.",
    ),
    Reason.COMPUTE_NOT_INJECTED: Entry(
        _CONTAINER,
        Verdict.FAILED,
        "The container was given NVML but not libcuda, so nvidia-smi works and CUDA does not.",
        "Add `compute` to NVIDIA_DRIVER_CAPABILITIES.",
    ),
    Reason.DEVICE_ACCESS_DENIED: Entry(
        _CONTAINER,
        Verdict.FAILED,
        "The GPU's device nodes exist, but this process may not open them.",
        "Join the group that owns /dev/nvidia*. If the mode allows access, check device cgroups and SELinux.",
    ),
    Reason.DEVICES_HIDDEN: Entry(
        _CONTAINER,
        Verdict.FAILED,
        "CUDA_VISIBLE_DEVICES hides every GPU.",
        "Unset CUDA_VISIBLE_DEVICES. In a container, GPUs are numbered from 0 whatever their host index.",
    ),
    Reason.LIBCUDA_NOT_FOUND: Entry(
        _LIBCUDA,
        Verdict.FAILED,
        "There is no libcuda.so.1.",
        "Install the driver's compute libraries on the host, at the kernel module's version.",
    ),
    Reason.LIBCUDA_OFF_LOADER_PATH: Entry(
        _LIBCUDA,
        Verdict.FAILED,
        "libcuda.so.1 is on disk in a folder that the loader does not search.",
        "Add that folder to LD_LIBRARY_PATH.",
    ),
    Reason.BROKEN_LIBCUDA: Entry(
        _LIBCUDA,
        Verdict.FAILED,
        "A libcuda.so.1 is on the loader's path but cannot be loaded.",
        "Remove the file if an image left it there, else reinstall the driver, and run `ldconfig`.",
    ),
    Reason.STUB_LIBCUDA: Entry(
        _LIBCUDA,
        Verdict.FAILED,
        "The toolkit's link-time stub loads in place of the driver. Programs report error 34 or "
        '"Unknown error -1". Only a warning when libcuda.so is the stub and libcuda.so.1 is real.',
        "Take the stub off the loader path; it is for linking only.",
    ),
    Reason.FORWARD_COMPAT_UNSUPPORTED: Entry(
        _LIBCUDA,
        Verdict.FAILED,
        "CUDA error 804: a compat libcuda loads, or would be needed, on a GPU with no forward compatibility.",
        "Take the compat folder off the loader path, or upgrade the driver to that library's version.",
    ),
    Reason.COMPAT_LIBCUDA_MISMATCH: Entry(
        _LIBCUDA,
        Verdict.FAILED,
        "CUDA error 803: a forward-compatibility libcuda loads over a driver that it does not fit.",
        "Take the compat folder off the loader path, so that the driver's own libcuda loads.",
    ),
    Reason.WRONG_RESULT: Entry(
        _COMPUTE,
        Verdict.FAILED,
        "A GPU ran vectorAdd and returned wrong numbers.",
        "Take the GPU out of service, run `dcgmi diag -r 3` on it, and distrust its recent results.",
    ),
    Reason.COMPUTE_FAILED: Entry(
        _COMPUTE,
        Verdict.FAILED,
        "A CUDA call failed, and no more exact reason fits.",
        "Read `dmesg` for Xid errors, then reset the GPU or reboot.",
    ),
    Reason.CUPY_FAILED: Entry(
        _COMPUTE,
        Verdict.PASSED,
        "The driver API works, but cupy raised an error or gave no answer.",
        "If CUDA applications fail here too, start from this error.",
    ),
    Reason.CUPY_SKIPPED: Entry(
        _COMPUTE,
        Verdict.PASSED,
        "cupy is not installed, or is built for a newer CUDA than the driver supports.",
        "Nothing to fix: the driver API check decides the verdict.",
    ),
    Reason.REQUIREMENT_NOT_MET: Entry(
        _PROGRAM,
        Verdict.FAILED,
        "The machine lacks something that was required of it.",
        "Change the machine, or the requirement.",
    ),
    Reason.REQUIREMENT_MET: Entry(
        _PROGRAM,
        Verdict.PASSED,
        "Says how the required CUDA version is met. A warning where it takes forward compatibility.",
        "Nothing to fix.",
    ),
    Reason.DRIVER_TOO_OLD: Entry(
        _PROGRAM,
        Verdict.FAILED,
        "The driver cannot run programs of this CUDA. A warning, when it is about the installed nvcc.",
        "Build with a toolkit that the driver supports, or upgrade the driver.",
    ),
    Reason.NO_KERNEL_IMAGE: Entry(
        _PROGRAM,
        Verdict.FAILED,
        "There is no code for this GPU. A warning, when only some kernels lack it, or it is about the "
        "installed nvcc.",
        "Build for the GPU's architecture, with a toolkit that supports it.",
    ),
    Reason.PTX_TOO_NEW: Entry(
        _PROGRAM,
        Verdict.FAILED,
        "The driver cannot compile PTX of a newer toolkit. Only a note, when it is about the installed nvcc.",
        "Build code for the GPU itself, as with `-arch=native`, or upgrade the driver.",
    ),
    Reason.MISSING_PATH: Entry(
        _PROGRAM,
        Verdict.FAILED,
        "A path that is needed does not exist. A warning, when it is CUDA_HOME.",
        "Create it, or correct the setting that names it.",
    ),
    Reason.WRONG_ARCHITECTURE: Entry(
        _PROGRAM,
        Verdict.FAILED,
        "The program or image was built for another kind of CPU.",
        "Build it for this machine's architecture, or pull the image for that platform.",
    ),
    Reason.NOT_EXECUTABLE: Entry(
        _PROGRAM,
        Verdict.FAILED,
        "The command exists, but the kernel will not start it.",
        "Run `chmod +x` on it, and check its `#!` line and that its volume is not mounted noexec.",
    ),
    Reason.GLIBC_TOO_OLD: Entry(
        _PROGRAM,
        Verdict.FAILED,
        "The program needs a newer glibc or libstdc++ than the system has.",
        "Build it on an older base image, or run it in a newer one.",
    ),
    Reason.MISSING_LIBRARY: Entry(
        _PROGRAM,
        Verdict.FAILED,
        "The loader cannot find a library that the program needs.",
        "Install the library, or put its folder on LD_LIBRARY_PATH. `gpuvet inspect` shows where it looks.",
    ),
    Reason.LIBRARY_VERSION_SKEW: Entry(
        _PROGRAM,
        Verdict.FAILED,
        "Parts of the program were built for different versions of CUDA or of one of its libraries.",
        "Install the toolkit, libraries and packages of one CUDA version, and take the others off the path.",
    ),
    Reason.OUT_OF_MEMORY: Entry(
        _PROGRAM,
        Verdict.FAILED,
        "The program ran out of GPU memory, or was killed for using too much of the host's.",
        "Use less, as with a smaller batch, free what other processes hold, or raise the memory limit.",
    ),
    Reason.CRASHED: Entry(
        _PROGRAM,
        Verdict.FAILED,
        "The program was ended by a fault, such as a segfault or an illegal instruction.",
        "Run it with `gpuvet run --trace`, or under a debugger or compute-sanitizer, to see where.",
    ),
    Reason.COMMAND_FAILED: Entry(
        _PROGRAM,
        Verdict.FAILED,
        "The command exited with an error, and nothing shows that a GPU is the cause.",
        "Read the last lines of its output.",
    ),
    Reason.GPUS_NOT_ADVERTISED: Entry(
        _CLUSTER,
        Verdict.FAILED,
        "The node used to advertise GPUs and has stopped, so no pod can get one.",
        "Check the NVIDIA device plugin on the node. If this is intended, delete the node's GpuNodeReport.",
    ),
    Reason.GPU_NOT_ALLOCATABLE: Entry(
        _CLUSTER,
        Verdict.PASSED,
        "Pods cannot get every GPU: the device plugin has marked some unhealthy, or neither a device plugin "
        "nor a DRA driver offers any. A warning, since the run that it starts decides the verdict.",
        "Read the device plugin's log on the node. It holds a GPU back until it is restarted.",
    ),
    Reason.LABEL_MISMATCH: Entry(
        _CLUSTER,
        Verdict.PASSED,
        "NVIDIA's labels on the node, or its advertised GPUs, differ from what was measured.",
        "Restart or upgrade gpu-feature-discovery, or correct whatever else sets these labels. "
        "Select on gpuvet.dev/cuda.level meanwhile.",
    ),
    Reason.LABELS_MISSING: Entry(
        _CLUSTER,
        Verdict.PASSED,
        "Feature discovery runs in this cluster, but the node has long been without its version labels.",
        "Restart gpu-feature-discovery on the node; it may have started before the driver.",
    ),
    Reason.STALE: Entry(
        _NO_VERDICT,
        Verdict.UNKNOWN,
        "The node rebooted or changed its driver after the last run.",
        "Nothing to fix: a new run follows once the node is Ready, unless the GpuValidation is suspended.",
    ),
    Reason.IMAGE_PULL_FAILED: Entry(
        _NO_VERDICT,
        Verdict.UNKNOWN,
        "The node could not pull the validator's image.",
        "Check the chart's image values and imagePullSecrets, and that the node reaches the registry.",
    ),
    Reason.UNSUPPORTED_IMAGE: Entry(
        _NO_VERDICT,
        Verdict.UNKNOWN,
        "The image has no glibc that the probe can run on, as on Alpine or in an image of one static file.",
        "NVIDIA's driver libraries need glibc too: build the image on a glibc base.",
    ),
    Reason.POD_NOT_STARTED: Entry(
        _NO_VERDICT,
        Verdict.UNKNOWN,
        "The validator pod was refused, evicted or never started.",
        "Read the events in gpuvet's namespace, and the kubelet's log on the node.",
    ),
    Reason.TIMEOUT: Entry(
        _NO_VERDICT,
        Verdict.UNKNOWN,
        "A driver call, a probe or the validator pod ran out of time.",
        "Run again. If the machine is only slow, raise the timeout; otherwise read `dmesg` for Xid errors.",
    ),
    Reason.UNREADABLE_FILE: Entry(
        _NO_VERDICT,
        Verdict.UNKNOWN,
        "A file in an inspected folder, wheel or image is cut short, corrupt or closed to this user. "
        "Only a note where the verdict does not rest on it.",
        "If the program uses that file, copy or install it again.",
    ),
    Reason.VALIDATOR_ERROR: Entry(
        _NO_VERDICT,
        Verdict.UNKNOWN,
        "A probe crashed, or its result could not be read. This says nothing about the machine.",
        "Run again. If it repeats, report it to gpuvet with the output of `gpuvet check -o json`.",
    ),
    Reason.GPU_BUSY: Entry(
        _NO_VERDICT,
        Verdict.UNKNOWN,
        "A GPU is in use, so no kernel was run on it, and it has no earlier result from this boot.",
        "Run again when the GPU is idle; the operator does so by itself. `gpuvet check --include-busy` "
        "tests it anyway.",
    ),
    Reason.NOT_ALL_GPUS_TESTED: Entry(
        _NO_VERDICT,
        Verdict.UNKNOWN,
        "Nothing is known to be wrong, but no kernel could run: MIG instances are made on demand, and no GPU "
        "has one now.",
        "To get a pass, turn MIG off on one GPU or give it an idle instance.",
    ),
}
