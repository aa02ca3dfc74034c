import ctypes

from . import driver

_VERSION = 12090

# Where the runtime's words are not the driver's, or no working driver is there to ask.
_ERRORS = {
    2: ("cudaErrorMemoryAllocation", "out of memory"),
    3: ("cudaErrorInitializationError", "initialization error"),
    34: ("cudaErrorStubLibrary", "CUDA driver is a stub library"),
    35: ("cudaErrorInsufficientDriver", "CUDA driver version is insufficient for CUDA runtime version"),
    46: ("cudaErrorDevicesUnavailable", "CUDA-capable device(s) is/are busy or unavailable"),
    719: ("cudaErrorLaunchFailure", "unspecified launch failure"),
}


class CUDARuntimeError(RuntimeError):
    def __init__(self, status: int) -> None:
        self.status = status
        if status in _ERRORS:
            name, message = _ERRORS[status]
        else:
            name, message = driver.describe(status)
            name = "cuda" + name.removeprefix("CUDA_").title().replace("_", "")
        super().__init__(f"{name}: {message}")


def _call(function: str, *arguments: object) -> None:
    if status := driver.call(function, *arguments):
        raise CUDARuntimeError(status)


def _start() -> None:
    level = ctypes.c_int()
    try:
        _call("cuDriverGetVersion", ctypes.byref(level))
    except OSError:
        raise CUDARuntimeError(35) from None
    if level.value // 1000 < _VERSION // 1000:
        raise CUDARuntimeError(35)
    _call("cuInit", 0)


def _ensure_context() -> None:
    _start()
    context = ctypes.c_void_p()
    _call("cuCtxGetCurrent", ctypes.byref(context))
    if not context:
        setDevice(0)


def runtimeGetVersion() -> int:
    return _VERSION


def getDeviceCount() -> int:
    _start()
    count = ctypes.c_int()
    _call("cuDeviceGetCount", ctypes.byref(count))
    return count.value


def setDevice(device: int) -> None:
    _start()
    context = ctypes.c_void_p()
    _call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    _call("cuCtxSetCurrent", context)
