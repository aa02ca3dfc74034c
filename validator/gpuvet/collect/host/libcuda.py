"""Which libcuda really loads, and whether CUDA starts with it. Each function runs in a child process.

Each name needs a child of its own: a stub loaded as libcuda.so would answer to libcuda.so.1 as well.
"""

import ctypes
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from gpuvet.collect.host.cuda import CudaError, Driver
from gpuvet.collect.host.isolate import CallTracker
from gpuvet.collect.host.loader import Loader, installed_compat, off_path, read_compat_note
from gpuvet.model.facts import Candidate, CudaDevice, CudaInit, Libcuda, Library
from gpuvet.model.text import plain
from gpuvet.nvidia.libraries import LIBCUDA, LIBCUDA_LINK


def identify(name: str, watch: CallTracker) -> Library:
    try:
        driver = Driver(name, watch)
    except OSError as error:
        return Library(name, load_error=plain(str(error), 300))
    file = Loader(os.environ).explain(name, os.fsdecode(driver.path()))
    if not (driver.has("cuInit") and driver.has("cuDriverGetVersion")):
        return Library(name, file, load_error=f"{file.real_path} lacks CUDA's functions")
    level = ctypes.c_int()
    result = driver.status("cuDriverGetVersion", ctypes.byref(level))
    return Library(name, file, cuda_level=None if result else level.value or None, version_result=result)


def list_libraries(root: Path, module_version: str | None, _: CallTracker) -> Libcuda:
    """Find the libcuda files on and off the loader's path, loading none."""

    def noted(files: Iterable[Candidate]) -> tuple[Candidate, ...]:
        return tuple(
            f if f.version in (None, module_version) else replace(f, note=read_compat_note(Path(f.real_path)))
            for f in files
        )

    loader = Loader(os.environ)
    candidates = noted(loader.candidates(LIBCUDA))
    on_path = {candidate.real_path for candidate in candidates}
    return Libcuda(
        Library(LIBCUDA),
        Library(LIBCUDA_LINK),
        candidates=candidates,
        link_candidates=loader.candidates(LIBCUDA_LINK),
        off_path=() if candidates else off_path(root, LIBCUDA),
        unused_compat=noted(c for c in installed_compat(root, LIBCUDA) if c.real_path not in on_path),
    )


def initialise(watch: CallTracker) -> CudaInit:
    """Start CUDA and list its devices. This makes no context, so it is safe on a busy GPU."""
    try:
        driver = Driver(LIBCUDA, watch)
    except OSError:
        return CudaInit()  # `identify` has the cause
    if not driver.has("cuInit"):
        return CudaInit()
    try:
        driver.call("cuInit", 0)
        count = driver.get(ctypes.c_int, "cuDeviceGetCount").value
        return CudaInit(tuple(_device(driver, ordinal) for ordinal in range(count)))
    except CudaError as failure:
        return CudaInit(error=failure.error)


def _device(driver: Driver, ordinal: int) -> CudaDevice:
    device = driver.get(ctypes.c_int, "cuDeviceGet", ordinal)
    name = driver.get(ctypes.c_char * 256, "cuDeviceGetName", 256, device).value
    parent = own = bytes(driver.get(ctypes.c_ubyte * 16, "cuDeviceGetUuid", device))
    if driver.has("cuDeviceGetUuid_v2"):  # for a MIG instance, only this one gives its own UUID
        own = bytes(driver.get(ctypes.c_ubyte * 16, "cuDeviceGetUuid_v2", device))
    h = own.hex()
    uuid = f"{'GPU' if own == parent else 'MIG'}-{h[:8]}-{h[8:12]}-{h[12:16]}-{h[16:20]}-{h[20:]}"
    return CudaDevice(uuid, name.decode(errors="replace"))
