import ctypes
import functools


@functools.cache
def _libcuda() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def call(function: str, *arguments: object) -> int:
    return int(getattr(_libcuda(), function)(*arguments))


def describe(status: int) -> tuple[str, str]:
    name, message = ctypes.c_char_p(), ctypes.c_char_p()
    call("cuGetErrorName", status, ctypes.byref(name))
    call("cuGetErrorString", status, ctypes.byref(message))
    return (name.value or b"CUDA_ERROR_UNKNOWN").decode(), (message.value or b"unknown error").decode()


class CUDADriverError(RuntimeError):
    def __init__(self, status: int) -> None:
        self.status = status
        super().__init__(": ".join(describe(status)))


def check(status: int) -> None:
    if status:
        raise CUDADriverError(status)
