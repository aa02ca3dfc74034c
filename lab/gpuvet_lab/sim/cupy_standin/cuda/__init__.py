import ctypes
from pathlib import Path

from . import driver, runtime

__all__ = ["Device", "MemoryPointer", "alloc", "driver", "runtime"]

_NOT_SUPPORTED = 801


def _behaviour() -> str:
    return Path(__file__).with_name("behaviour").read_text()


class Device:
    def __init__(self, device: int = 0) -> None:
        self.id = device

    def use(self) -> "Device":
        runtime.setDevice(self.id)
        return self

    def synchronize(self) -> None:
        previous = ctypes.c_void_p()
        runtime._start()
        runtime._call("cuCtxGetCurrent", ctypes.byref(previous))
        self.use()
        runtime._call("cuCtxSynchronize")
        if previous:
            runtime._call("cuCtxSetCurrent", previous)


class MemoryPointer:
    def __init__(self, ptr: int) -> None:
        self.ptr = ptr

    def copy_from_host(self, mem: int, size: int) -> None:
        runtime._call(
            "cuMemcpyHtoD_v2", ctypes.c_uint64(self.ptr), ctypes.c_void_p(mem), ctypes.c_size_t(size)
        )

    def copy_to_host(self, mem: int, size: int) -> None:
        runtime._call(
            "cuMemcpyDtoH_v2", ctypes.c_void_p(mem), ctypes.c_uint64(self.ptr), ctypes.c_size_t(size)
        )
        if _behaviour() == "wrong" and size >= 4:
            ctypes.c_uint32.from_address(mem + size // 8 * 4).value ^= 1 << 22


def alloc(size: int) -> MemoryPointer:
    runtime._ensure_context()
    if _behaviour() == "raises":
        raise runtime.CUDARuntimeError(_NOT_SUPPORTED)
    address = ctypes.c_uint64()
    runtime._call("cuMemAlloc_v2", ctypes.byref(address), ctypes.c_size_t(size))
    return MemoryPointer(address.value)
