"""What a CUDA result code means when nothing else explains it."""

from gpuvet.codes import Cuda
from gpuvet.facts import CallError
from gpuvet.reasons import Reason

# Our kernel, our arguments or our container are at fault, and other programs may well run.
_OURS = (
    Cuda.INVALID_VALUE,
    Cuda.INVALID_IMAGE,
    Cuda.INVALID_CONTEXT,
    Cuda.NO_BINARY_FOR_GPU,
    Cuda.INVALID_PTX,
    Cuda.JIT_COMPILER_NOT_FOUND,
    Cuda.UNSUPPORTED_PTX_VERSION,
    Cuda.JIT_COMPILATION_DISABLED,
    Cuda.INVALID_HANDLE,
    Cuda.NOT_FOUND,
    Cuda.MPS_CONNECTION_FAILED,
    Cuda.MPS_RPC_FAILURE,
    Cuda.MPS_SERVER_NOT_READY,
)
_TAKEN = (
    Cuda.OUT_OF_MEMORY,
    Cuda.DEVICE_UNAVAILABLE,
    Cuda.MPS_MAX_CLIENTS_REACHED,
    Cuda.MPS_MAX_CONNECTIONS_REACHED,
)
_REASONS: dict[int, Reason] = {
    **dict.fromkeys(_OURS, Reason.VALIDATOR_ERROR),
    **dict.fromkeys(_TAKEN, Reason.GPU_BUSY),
    Cuda.DEVICE_NOT_LICENSED: Reason.VGPU_UNLICENSED,
    Cuda.ECC_UNCORRECTABLE: Reason.ECC_UNCORRECTABLE,
    Cuda.OPERATING_SYSTEM: Reason.DEVICE_ACCESS_DENIED,
    Cuda.NOT_PERMITTED: Reason.DEVICE_ACCESS_DENIED,
    Cuda.SYSTEM_NOT_READY: Reason.FABRIC_NOT_READY,
}


def reason_for(error: CallError) -> Reason:
    return _REASONS.get(error.code, Reason.COMPUTE_FAILED)


def describe_error(error: CallError) -> str:
    return f"{error.call} returned CUDA error {error.code}" + (f' ("{error.text}")' if error.text else "")
