"""Asks the driver directly, so that gpuvet is held to answers that it had no part in reading.

`witness.py cuda` and `witness.py nvml ROOT` print JSON.
`witness.py hold MIB` holds GPU memory until stdin closes.
"""

import ctypes
import json
import re
import sys
import uuid
from ctypes import byref, c_int, c_size_t, c_uint, c_uint64, c_void_p
from pathlib import Path
from typing import Any

_CAPABILITY_ATTRIBUTES = (75, 76)
_NOT_SUPPORTED = 3
_MEMORY_V2 = 2 << 24 | 40  # the version, and the struct's size


def ask_cuda() -> dict[str, Any]:
    cuda, level, count = ctypes.CDLL("libcuda.so.1"), c_int(), c_int()
    files = sorted(set(re.findall(r"/.*/libcuda\.so\S*", Path("/proc/self/maps").read_text())))
    cuda.cuDriverGetVersion(byref(level))
    code = cuda.cuInit(0) or cuda.cuDeviceGetCount(byref(count))
    devices = [_device(cuda, ordinal) for ordinal in range(count.value)]
    return {"libcudaFiles": files, "cudaLevel": level.value, "initCode": code, "devices": devices}


def _device(cuda: ctypes.CDLL, ordinal: int) -> dict[str, str]:
    device, major, minor = c_int(), c_int(), c_int()
    whole, own, name = (ctypes.create_string_buffer(size) for size in (16, 16, 256))
    cuda.cuDeviceGet(byref(device), ordinal)
    cuda.cuDeviceGetName(name, len(name), device)
    cuda.cuDeviceGetUuid(whole, device)
    getattr(cuda, "cuDeviceGetUuid_v2", cuda.cuDeviceGetUuid)(own, device)
    for part, attribute in zip((major, minor), _CAPABILITY_ATTRIBUTES, strict=True):
        cuda.cuDeviceGetAttribute(byref(part), attribute, device)
    return {
        "uuid": f"{'GPU' if own.raw == whole.raw else 'MIG'}-{uuid.UUID(bytes=own.raw)}",
        "name": name.value.decode(errors="replace"),
        "capability": f"{major.value}.{minor.value}",
    }


def ask_nvml(root: Path) -> dict[str, Any]:
    nvml, count, text = ctypes.CDLL("libnvidia-ml.so.1"), c_uint(), ctypes.create_string_buffer(96)
    if code := nvml.nvmlInit_v2() or nvml.nvmlSystemGetDriverVersion(text, len(text)):
        return {"error": f"NVML gives error {code}"}
    answers = {"driver": text.value.decode(errors="replace"), "hidesMemory": False}
    serials, used = [], [0]
    nvml.nvmlDeviceGetCount_v2(byref(count))
    for index in range(count.value):
        gpu = c_void_p()
        if nvml.nvmlDeviceGetHandleByIndex_v2(index, byref(gpu)):
            continue
        if not nvml.nvmlDeviceGetSerial(gpu, text, len(text)):
            serials.append(text.value.decode(errors="replace"))
        if nvml.nvmlDeviceGetMemoryInfo(gpu, (c_uint64 * 3)()) == _NOT_SUPPORTED:
            answers["hidesMemory"] = True
        memory = (c_uint64 * 5)(_MEMORY_V2)  # then total, reserved, free and used
        if hasattr(nvml, "nvmlDeviceGetMemoryInfo_v2") and not nvml.nvmlDeviceGetMemoryInfo_v2(gpu, memory):
            used.append((memory[4] >> 20) - _cached_mib(nvml, gpu, root))
    return answers | {"gpuCount": count.value, "serials": serials, "mostUsedMib": max(used)}


def _cached_mib(nvml: ctypes.CDLL, gpu: c_void_p, root: Path) -> int:
    """Where a GPU's memory is a NUMA node, NVML counts the file cache there as used."""
    node = c_uint()
    if not hasattr(nvml, "nvmlDeviceGetNumaNodeId") or nvml.nvmlDeviceGetNumaNodeId(gpu, byref(node)):
        return 0
    words = (root / f"sys/devices/system/node/node{node.value}/meminfo").read_text().split()
    return int(words[words.index("FilePages:") + 1]) >> 10


def hold(mib: int) -> None:
    cuda, context = ctypes.CDLL("libcuda.so.1"), c_void_p()
    code = (
        cuda.cuInit(0)
        or cuda.cuDevicePrimaryCtxRetain(byref(context), 0)
        or cuda.cuCtxSetCurrent(context)
        or cuda.cuMemAlloc_v2(byref(c_uint64()), c_size_t(mib << 20))
    )
    print(f"CUDA error {code}" if code else "holding", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    if sys.argv[1] == "hold":
        hold(int(sys.argv[2]))
    else:
        try:
            answers = ask_cuda() if sys.argv[1] == "cuda" else ask_nvml(Path(sys.argv[2]))
        except (OSError, AttributeError) as error:
            answers = {"error": str(error)}
        print("\n" + json.dumps(answers))  # on a line of its own, whatever a library printed
