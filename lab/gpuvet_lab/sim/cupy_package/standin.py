"""The few calls that gpuvet makes of cupy, for machines that cannot afford real cupy's size and import."""

import os
from collections.abc import Callable, Sequence
from ctypes import addressof, byref, c_int, c_void_p
from types import SimpleNamespace

from . import cudart

__version__ = "14.3.0"


class _Device:
    def __init__(self, ordinal: int) -> None:
        self._ordinal = ordinal

    def use(self) -> None:
        cudart.cudaSetDevice(self._ordinal)

    def synchronize(self) -> None:
        cudart.cudaDeviceSynchronize()


class _Memory(c_void_p):
    def __init__(self, size: int) -> None:
        cudart.cudaMalloc(addressof(self), size)

    def copy_from_host(self, address: int, size: int) -> None:
        cudart.cudaMemcpy(self.value or 0, address, size, cudart.HOST_TO_DEVICE)

    def copy_to_host(self, address: int, size: int) -> None:
        cudart.cudaMemcpy(address, self.value or 0, size, cudart.DEVICE_TO_HOST)


class RawModule:
    def __init__(self, *, path: str) -> None:
        self._module = c_void_p()
        cudart.in_context("cuModuleLoad", byref(self._module), os.fsencode(path))

    def get_function(self, name: str) -> Callable[..., None]:
        kernel = c_void_p()
        cudart.driver("cuModuleGetFunction", byref(kernel), self._module, name.encode())

        def launch(grid: tuple[int], block: tuple[int], buffers: Sequence[_Memory]) -> None:
            arguments = (c_void_p * len(buffers))(*map(addressof, buffers))
            cudart.driver("cuLaunchKernel", kernel, *grid, 1, 1, *block, 1, 1, 0, None, arguments, None)

        return launch


def _device_count() -> int:
    count = c_int()
    cudart.cudaGetDeviceCount(addressof(count))
    return count.value


cuda = SimpleNamespace(Device=_Device, alloc=_Memory, runtime=SimpleNamespace(getDeviceCount=_device_count))
