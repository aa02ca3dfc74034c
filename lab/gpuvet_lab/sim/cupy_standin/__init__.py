"""Stands in for cupy's success path, which needs private driver tables that the simulator does not have.

It is copied into containers under the name `cupy`, so it imports only itself and the standard library.
"""

import ctypes
import os
from collections.abc import Sequence

from . import cuda

__version__ = "14.3.0"
__all__ = ["RawKernel", "RawModule", "cuda"]


class RawKernel:
    def __init__(self, handle: ctypes.c_void_p) -> None:
        self._handle = handle

    def __call__(self, grid: tuple[int, ...], block: tuple[int, ...], args: Sequence[object]) -> None:
        values = [ctypes.c_int64(_argument(value)) for value in args]
        pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        shape = (*(*grid, 1, 1)[:3], *(*block, 1, 1)[:3])
        cuda.driver.check(cuda.driver.call("cuLaunchKernel", self._handle, *shape, 0, None, pointers, None))


def _argument(value: object) -> int:
    if isinstance(value, cuda.MemoryPointer):
        return value.ptr
    if isinstance(value, int):
        return value
    raise TypeError(f"Unsupported type {type(value)}")


class RawModule:
    def __init__(self, *, path: str) -> None:
        if not isinstance(path, str):
            raise TypeError(f"Argument 'path' has incorrect type (expected str, got {type(path).__name__})")
        self._path = path

    def get_function(self, name: str) -> RawKernel:
        cuda.runtime._ensure_context()
        module, function = ctypes.c_void_p(), ctypes.c_void_p()
        call, check = cuda.driver.call, cuda.driver.check
        check(call("cuModuleLoad", ctypes.byref(module), os.fsencode(self._path)))
        check(call("cuModuleGetFunction", ctypes.byref(function), module, name.encode()))
        return RawKernel(function)
