"""Holds the simulator to NVIDIA's real headers and libraries."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from gpuvet_lab import nvidia
from gpuvet_lab.sim import build

pytestmark = pytest.mark.nvidia

REAL_HEADERS = """
#define _GNU_SOURCE
#include <cuda.h>
#include <nvml.h>
#define CUDA_ABI_H
#define NVML_ABI_H
#undef cuDevicePrimaryCtxRelease
"""


@pytest.fixture
def compile_with_real_headers(tmp_path):
    prelude = tmp_path / "real.h"
    prelude.write_text(REAL_HEADERS)
    includes = [f"-I{folder}" for folder in nvidia.include_dirs()]
    options = [
        "-include",
        prelude,
        *includes,
        "-Wno-macro-redefined",
        "-Wno-switch",
        "-Wno-deprecated-declarations",
    ]
    return lambda source: build.zig_cc(*options, "-c", source, "-o", tmp_path / "out.o")


def test_every_function_has_nvidias_prototype(compile_with_real_headers, tmp_path):
    for source in build.source_files(build.LIBCUDA) + build.source_files(build.NVML):
        if "\nAPI " in source.read_text():
            compile_with_real_headers(source)
    names = build.symbols(build.LIBCUDA) + build.symbols(build.NVML)
    (tmp_path / "names.c").write_text(
        f"void *all[] = {{{', '.join(set(names) - {'cuDevicePrimaryCtxRelease'})}}};"
    )
    compile_with_real_headers(tmp_path / "names.c")


def test_constants_and_layouts_are_nvidias(compile_with_real_headers, tmp_path):
    ours = "".join(path.read_text() for path in build.SOURCES.glob("*_abi.h"))
    claims = [f"{name} == {value}" for name, value in re.findall(r"(\w+) = (\d+),", ours)]
    structs = re.findall(r"typedef struct \{([^}]+)\} (\w+);", ours)
    assert len(claims) > 40
    assert len(structs) > 4
    lines = ["#include <stddef.h>"]
    for body, name in structs:
        lines.append(f"typedef struct {{{body}}} our_{name};")
        claims.append(f"sizeof({name}) == sizeof(our_{name})")
        fields = re.findall(r"(\w+)(?:\[\d+\])?[,;]", body)
        claims += [f"offsetof({name}, {field}) == offsetof(our_{name}, {field})" for field in fields]
    lines += [f'_Static_assert({claim}, "");' for claim in claims]
    (tmp_path / "claims.c").write_text("\n".join(lines))
    compile_with_real_headers(tmp_path / "claims.c")


@pytest.fixture
def compat_twin(simulated):
    """The simulated counterpart of the real compat library, with no kernel driver under it."""
    return simulated("cpu-only", container={"compat": nvidia.COMPAT_VERSION})


def test_error_names_and_messages_are_the_real_librarys(compat_twin, ask, ask_real):
    snippet = """
        def text(function, code):
            found = ctypes.c_char_p()
            cu(function, code, byref(found))
            return found.value and found.value.decode()
        [[code, text("cuGetErrorName", code), text("cuGetErrorString", code)] for code in range(1000)]
    """
    real = ask_real(snippet, LD_LIBRARY_PATH=nvidia.compat_dir())
    ours = [row for row in ask(compat_twin, snippet) if row[1]]
    assert len(ours) > 40
    assert ours == [real[code] for code, _, _ in ours]


@pytest.mark.skipif(Path("/proc/driver/nvidia").exists(), reason="this machine has a real driver")
def test_with_no_kernel_driver_both_answer_alike(compat_twin, ask, ask_real):
    snippet = """
        (out(c_int, "cuDriverGetVersion").value, cu("cuDriverGetVersion", None), cu("cuInit", 1),
         cu("cuInit", 0), cu("cuDeviceGetCount", byref(c_int())), cu("cuCtxSynchronize"), attempt(alloc, 4),
         cu("cuGetErrorName", 35, byref(ctypes.c_char_p())))
    """
    assert ask(compat_twin, snippet) == ask_real(snippet, LD_LIBRARY_PATH=nvidia.compat_dir())


def test_the_files_carry_the_same_marks(compat_twin):
    def marks(folder):
        data = (folder / "libcuda.so.1").read_bytes()
        note = re.search(rb'.{12}NVIDIA Corporation\0\0\{"format"[^\0]+\0', data, re.DOTALL)[0]
        version = re.search(rb"nvidia-application-profiles-[0-9.]+-rc", data)[0]
        return note, version, b"/dev/nvidiactl\0" in data, b".note.cuda.fwd_compatibility\0" in data

    assert marks(compat_twin.mounts["/usr/local/cuda/compat"]) == marks(nvidia.compat_dir())


@pytest.mark.parametrize(("stub", "codes"), [("both", [34, 34]), ("libcuda.so", [34, 0])])
def test_the_real_stub_shadows_the_names_that_it_has(simulated, ask, stub, codes):
    machine = simulated("stub", container={"stub": stub})
    assert [
        ask(machine, f"ctypes.CDLL({name!r}).cuInit(0)") for name in ("libcuda.so", "libcuda.so.1")
    ] == codes


def test_the_real_nvml_stub_exports_all_that_is_simulated(ask_real):
    names = build.symbols(build.NVML)
    snippet = f"[n for n in {names} if hasattr(ctypes.CDLL({str(nvidia.stub_nvml())!r}), n)]"
    assert ask_real(snippet) == list(names)


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can create device nodes, so only root is wrapped")
def test_a_private_dev_is_another_file_system():
    device = subprocess.check_output(nvidia.private_dev(["sh", "-c", "echo >/dev/null && stat -c %d /dev"]))
    assert int(device) != Path("/dev").stat().st_dev
