"""vectorAdd through the driver API, which works on any driver. Runs in one child process for each GPU."""

import ctypes
import os
from array import array

from gpuvet.collect.host.cuda import CudaError, Driver
from gpuvet.collect.host.isolate import CallTracker
from gpuvet.collect.host.vectors import BLOCKS, BYTES, KERNEL, PTX, THREADS, Vectors
from gpuvet.model.facts import Outcome, Target, VectorAddResult
from gpuvet.nvidia.libraries import LIBCUDA


def driver_sum(gpu: Target, vectors: Vectors, watch: CallTracker) -> VectorAddResult:
    # By UUID, since CUDA and NVML number GPUs differently, and a process gets only one MIG instance.
    os.environ["CUDA_VISIBLE_DEVICES"] = gpu.uuid
    os.environ["CUDA_CACHE_DISABLE"] = "1"  # leave no compiled kernel in the user's home folder
    try:
        _add(Driver(LIBCUDA, watch), vectors)
    except CudaError as failure:
        return VectorAddResult(gpu, Outcome.ERROR, error=failure.error)
    return vectors.verify(gpu)


def _add(driver: Driver, vectors: Vectors) -> None:
    """Run the kernel. Nothing is freed: the process ends next, and the driver then releases it all."""
    size = ctypes.c_size_t(BYTES)
    driver.call("cuInit", 0)
    device = driver.get(ctypes.c_int, "cuDeviceGet", 0)
    driver.call("cuCtxSetCurrent", driver.get(ctypes.c_void_p, "cuDevicePrimaryCtxRetain", device))
    module = driver.get(ctypes.c_void_p, "cuModuleLoadData", PTX.read_bytes())
    kernel = driver.get(ctypes.c_void_p, "cuModuleGetFunction", module, KERNEL.encode())
    buffers = []
    for vector in (vectors.a, vectors.b, vectors.c):
        buffers.append(driver.get(ctypes.c_uint64, "cuMemAlloc_v2", size))
        driver.call("cuMemcpyHtoD_v2", buffers[-1], _host(vector), size)
    arguments = (ctypes.c_void_p * 3)(*map(ctypes.addressof, buffers))
    driver.call("cuLaunchKernel", kernel, BLOCKS, 1, 1, THREADS, 1, 1, 0, None, arguments, None)
    driver.call("cuCtxSynchronize")
    driver.call("cuMemcpyDtoH_v2", _host(vectors.c), buffers[-1], size)


def _host(vector: "array[float]") -> "ctypes.Array[ctypes.c_float]":
    """Return the vector's own memory with its size, which a recording needs and a bare address lacks."""
    return (ctypes.c_float * len(vector)).from_buffer(vector)
