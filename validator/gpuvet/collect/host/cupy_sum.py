"""vectorAdd through cupy, and so through the CUDA runtime that applications use. Runs in a child process.

Only copies and a ready PTX module are used: cupy's array operations would need NVRTC and CUDA's headers.
"""

import importlib.util
import os
from typing import Any

from gpuvet.collect.host.isolate import CallTracker
from gpuvet.collect.host.vectors import BLOCKS, BYTES, KERNEL, PTX, THREADS, Vectors, address
from gpuvet.model.facts import CallError, Outcome, Target, VectorAddResult
from gpuvet.model.text import plain
from gpuvet.nvidia.codes import Cuda


def cupy_sum(gpu: Target, vectors: Vectors, watch: CallTracker) -> VectorAddResult:
    os.environ["CUDA_VISIBLE_DEVICES"] = gpu.uuid
    os.environ["CUDA_CACHE_DISABLE"] = "1"
    if importlib.util.find_spec("cupy") is None:
        return VectorAddResult(gpu, Outcome.SKIPPED, "cupy is not installed")
    cupy = _import_cupy()
    name = f"cupy {cupy.__version__}"
    try:
        with watch("cupy"):
            _add(cupy, vectors)
    except Exception as error:
        # cupy's memory pool turns the runtime's error into a MemoryError, which has no status.
        code = Cuda.OUT_OF_MEMORY.value if isinstance(error, MemoryError) else getattr(error, "status", None)
        if not isinstance(code, int):
            raise
        if code == Cuda.INSUFFICIENT_DRIVER:
            return VectorAddResult(
                gpu, Outcome.SKIPPED, f"{name} is built for a newer CUDA than this driver supports"
            )
        return VectorAddResult(gpu, Outcome.ERROR, error=CallError(name, code, plain(str(error), 300)))
    return vectors.verify(gpu)


def _import_cupy() -> Any:
    # cupy makes its cache folder at import, and the home folder may be read-only. Nothing is compiled,
    # so any folder that exists will do.
    os.environ["CUPY_CACHE_DIR"] = str(PTX.parent)
    # numpy's BLAS would start a thread for each core, and interrupts the import if a limit refuses one.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    try:
        import cupy
    except ImportError as error:
        # cupy puts a page of general advice before the cause, and a finding has room for only one of them.
        raise error.__cause__ or error from None
    return cupy


def _add(cupy: Any, vectors: Vectors) -> None:
    cupy.cuda.runtime.getDeviceCount()  # the call that reports a bad driver most exactly
    device = cupy.cuda.Device(0)
    device.use()
    kernel = cupy.RawModule(path=str(PTX)).get_function(KERNEL)
    buffers = []
    for vector in (vectors.a, vectors.b, vectors.c):
        buffers.append(cupy.cuda.alloc(BYTES))
        buffers[-1].copy_from_host(address(vector), BYTES)
    kernel((BLOCKS,), (THREADS,), tuple(buffers))
    device.synchronize()
    buffers[-1].copy_to_host(address(vectors.c), BYTES)
