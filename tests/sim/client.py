"""Runs a snippet against whichever driver libraries load, and prints its last expression as JSON."""

import ast
import ctypes
import functools
import json
import sys
import uuid
from array import array
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path

import pynvml

PTX_PATH = Path(__file__).with_name("add.ptx")
PTX = PTX_PATH.read_text()


@functools.cache
def libcuda():
    return ctypes.CDLL("libcuda.so.1")


def cu(function, *arguments):
    return getattr(libcuda(), function)(*arguments)


class CudaError(Exception):
    pass


def must(function, *arguments):
    if code := cu(function, *arguments):
        raise CudaError(function, code)


def out(kind, function, *arguments):
    value = kind()
    must(function, byref(value), *arguments)
    return value


def attempt(function, *arguments, **keywords):
    """The result, or what stopped it: a libcuda function and its code, or the name of an NVML error."""
    try:
        return function(*arguments, **keywords)
    except CudaError as error:
        return error.args
    except pynvml.NVMLError as error:
        return type(error).__name__.removeprefix("NVMLError_")


def gpu(index=0):
    pynvml.nvmlInit()
    return pynvml.nvmlDeviceGetHandleByIndex(index)


def visible(function="cuDeviceGetUuid"):
    must("cuInit", 0)
    count = out(c_int, "cuDeviceGetCount").value
    return [str(uuid.UUID(bytes=bytes(out(ctypes.c_ubyte * 16, function, i)))) for i in range(count)]


def context(ordinal=0):
    must("cuInit", 0)
    return out(c_void_p, "cuCtxCreate_v2", 0, ordinal)


def alloc(size):
    return out(c_uint64, "cuMemAlloc_v2", c_size_t(size))


def add(ptx=PTX, n=1000, ordinal=0):
    """Run the kernel and return the indices at which its sums are wrong."""
    context(ordinal)
    module = out(c_void_p, "cuModuleLoadData", ptx.encode())
    kernel = out(c_void_p, "cuModuleGetFunction", module, b"add")
    host = [array("f", range(n)), array("f", [0.5] * n), array("f", [0] * n)]
    addresses = [c_void_p(values.buffer_info()[0]) for values in host]
    device = [alloc(4 * n) for _ in host]
    for i in range(2):
        must("cuMemcpyHtoD_v2", device[i], addresses[i], c_size_t(4 * n))
    arguments = [*device, c_int(n)]
    pointers = (c_void_p * 4)(*map(ctypes.addressof, arguments))
    must("cuLaunchKernel", kernel, -(-n // 256), 1, 1, 256, 1, 1, 0, None, pointers, None)
    must("cuCtxSynchronize")
    must("cuMemcpyDtoH_v2", addresses[2], device[2], c_size_t(4 * n))
    return [i for i, value in enumerate(host[2]) if value != i + 0.5]


def cupy_add(n=1000):
    import cupy

    cupy.cuda.Device(0).use()
    host = [array("f", range(n)), array("f", [0.5] * n), array("f", [0] * n)]
    device = [cupy.cuda.alloc(4 * n) for _ in host]
    for i in range(2):
        device[i].copy_from_host(host[i].buffer_info()[0], 4 * n)
    cupy.RawModule(path=str(PTX_PATH)).get_function("add")((-(-n // 256),), (256,), (*device, n))
    cupy.cuda.Device(0).synchronize()
    device[2].copy_to_host(host[2].buffer_info()[0], 4 * n)
    return [i for i, value in enumerate(host[2]) if value != i + 0.5]


if __name__ == "__main__":
    *statements, last = ast.parse(sys.argv[1]).body
    scope = vars(pynvml) | globals()
    exec(compile(ast.Module(statements, []), "snippet", "exec"), scope)
    print(json.dumps(eval(compile(ast.Expression(last.value), "snippet", "eval"), scope)))
