"""The CUDA runtime's calls that cupy makes for a vectorAdd, forwarded to the driver API.

NVIDIA's own runtime also needs the driver's undocumented tables, which the simulator does not have.
Each function takes the arguments of its namesake in cuda_runtime_api.h, with pointers as integers.
"""

import ctypes
import functools
from collections.abc import Callable
from ctypes import byref, c_int, c_size_t, c_uint32, c_void_p
from pathlib import Path

HOST_TO_DEVICE, DEVICE_TO_HOST = 1, 2
_CUDA_MAJOR = 12
_INVALID_MEMCPY_DIRECTION, _INSUFFICIENT_DRIVER, _REQUIRES_NEWER_DRIVER, _NOT_SUPPORTED = 21, 35, 36, 801

_device = 0


class CudaError(RuntimeError):
    """The runtime and the driver give the same failure the same number."""

    def __init__(self, status: int) -> None:
        self.status = status

    def __str__(self) -> str:
        message = ctypes.c_char_p()
        _libcuda().cuGetErrorString(self.status, byref(message))
        return (message.value or b"unrecognized error code").decode()


@functools.cache
def _libcuda() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _behaviour() -> str:
    """The profile's `container.cupy`."""
    return Path(__file__).with_name("behaviour").read_text()


def driver(function: str, *arguments: object) -> None:
    if not hasattr(_libcuda(), function):
        raise CudaError(_REQUIRES_NEWER_DRIVER)
    if status := getattr(_libcuda(), function)(*arguments):
        raise CudaError(status)


def _start() -> None:
    level = c_int()
    try:
        driver("cuDriverGetVersion", byref(level))
    except OSError:
        raise CudaError(_INSUFFICIENT_DRIVER) from None
    if level.value // 1000 < _CUDA_MAJOR:
        raise CudaError(_INSUFFICIENT_DRIVER)
    driver("cuInit", 0)


def in_context(function: str, *arguments: object) -> None:
    """Call the driver, first making the chosen device's primary context current if none is."""
    context = c_void_p()
    _start()
    driver("cuCtxGetCurrent", byref(context))
    if not context:
        cudaSetDevice(_device)
    driver(function, *arguments)


def cudaGetDeviceCount(count: int) -> None:
    _start()
    driver("cuDeviceGetCount", c_void_p(count))


def cudaGetDevice(device: int) -> None:
    _start()
    c_int.from_address(device).value = _device


def cudaSetDevice(device: int) -> None:
    global _device
    context = c_void_p()
    _start()
    driver("cuDevicePrimaryCtxRetain", byref(context), device)
    driver("cuCtxSetCurrent", context)
    _device = device


def cudaDeviceSynchronize() -> None:
    in_context("cuCtxSynchronize")


def cudaMemGetInfo(free: int, total: int) -> None:
    in_context("cuMemGetInfo_v2", c_void_p(free), c_void_p(total))


def cudaMalloc(pointer: int, size: int) -> None:
    if _behaviour() == "raises":
        raise CudaError(_NOT_SUPPORTED)
    in_context("cuMemAlloc_v2", c_void_p(pointer), c_size_t(size))


def cudaFree(pointer: int) -> None:
    in_context("cuMemFree_v2", c_void_p(pointer))


def cudaMemcpy(to: int, source: int, size: int, kind: int) -> None:
    functions = {HOST_TO_DEVICE: "cuMemcpyHtoD_v2", DEVICE_TO_HOST: "cuMemcpyDtoH_v2"}
    if kind not in functions:
        raise CudaError(_INVALID_MEMCPY_DIRECTION)
    in_context(functions[kind], c_void_p(to), c_void_p(source), c_size_t(size))
    if kind == DEVICE_TO_HOST and size >= 4 and _behaviour() == "wrong":
        c_uint32.from_address(to + size // 8 * 4).value ^= 1 << 22  # one bit of the middle float


def cudaStreamIsCapturing(stream: int, status: int) -> None:
    c_int.from_address(status).value = 0  # streams are not simulated, so none captures


# Each function, with the C types of its parameters.
FUNCTIONS: dict[Callable[..., None], tuple[type, ...]] = {
    cudaGetDeviceCount: (c_void_p,),
    cudaGetDevice: (c_void_p,),
    cudaSetDevice: (c_int,),
    cudaDeviceSynchronize: (),
    cudaMemGetInfo: (c_void_p, c_void_p),
    cudaMalloc: (c_void_p, c_size_t),
    cudaFree: (c_void_p,),
    cudaMemcpy: (c_void_p, c_void_p, c_size_t, c_int),
    cudaStreamIsCapturing: (c_void_p, c_void_p),
}
