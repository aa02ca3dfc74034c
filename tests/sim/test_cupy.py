"""A simulated machine's cupy, and what real cupy needs of the simulated driver and runtime."""

import ctypes
import re

import pytest

from gpuvet_lab import nvidia
from gpuvet_lab.sim import build
from gpuvet_lab.sim.cupy_package import cudart
from gpuvet_lab.sim.cupy_site import use_real_cupy

START_UP_STATUS = """
    import cupy
    status = 0
    try:
        cupy.cuda.runtime.getDeviceCount()
    except RuntimeError as error:
        status = error.status
    status
"""

LOOK_UP = """
    def look_up(name, version):
        found, status = c_void_p(1), c_int(-1)
        must("cuGetProcAddress_v2", name.encode(), byref(found), version, c_uint64(0), byref(status))
        symbols = [name + suffix for suffix in ("", "_v2", "_v3", "_v4") if hasattr(libcuda(), name + suffix)]
        addresses = {ctypes.cast(getattr(libcuda(), symbol), c_void_p).value: symbol for symbol in symbols}
        return addresses[found.value] if found else None, status.value
"""


def test_it_can_be_absent(simulated):
    machine = simulated(container={"cupy": "absent"})
    assert not machine.host_env["PYTHONPATH"]
    assert "PYTHONPATH" not in machine.env


def test_a_symbol_that_is_not_exported_cannot_be_looked_up(simulated, ask):
    machine = simulated(faults=[{"function": "cuMemAlloc", "action": "missing"}])
    snippet = LOOK_UP + "    look_up('cuMemFree', 12000), look_up('cuMemAlloc', 12000)"
    assert ask(machine, snippet) == [["cuMemFree_v2", 0], [None, 1]]


def test_an_allocation_lowers_the_free_memory(simulated, ask):
    snippet = """
        def memory():
            total = c_size_t()
            return out(c_size_t, "cuMemGetInfo_v2", byref(total)).value, total.value
        context()
        before, _, after = memory(), alloc(1 << 20), memory()
        before[0] - after[0], after[1] == out(c_size_t, "cuDeviceTotalMem_v2", 0).value
    """
    assert ask(simulated(), snippet) == [1 << 20, True]


@pytest.mark.nvidia
def test_a_name_and_a_version_give_the_symbol_that_the_real_library_gives(simulated, ask, ask_real):
    symbols = build.symbols(build.LIBCUDA)
    names = sorted({re.sub(r"_v\d$", "", symbol) for symbol in symbols} | {"cuNoSuchFunction"})
    snippet = LOOK_UP + f"    [look_up(n, v) for n in {names} for v in (10020, 11000, 11030, 11040, 12000)]"
    real = ask_real(snippet, LD_LIBRARY_PATH=nvidia.compat_dir())
    for ours, theirs in zip(ask(simulated(), snippet), real, strict=True):
        assert ours == theirs if theirs[0] in symbols else ours[0] is None


@pytest.mark.nvidia
def test_the_runtimes_functions_take_the_parameters_that_the_bindings_declare(ask_real):
    snippet = "from cuda.bindings import cyruntime; {n: repr(c) for n, c in cyruntime.__pyx_capi__.items()}"
    declared = ask_real(snippet, PYTHONPATH=nvidia.cupy_site())
    by_value = {"int": ctypes.c_int, "enum cudaMemcpyKind": ctypes.c_int, "size_t": ctypes.c_size_t}
    for function, ours in cudart.FUNCTIONS.items():
        parameters = re.search(r'"cudaError_t \((.*)\)"', declared[function.__name__])[1].split(", ")
        assert ours == tuple(by_value.get(p, ctypes.c_void_p) for p in parameters if p != "void")


@pytest.mark.nvidia
@pytest.mark.parametrize(
    ("name", "overrides", "status"),
    [("stub", {}, 34), ("mislabelled", {"driver": {"version": "520.61.05"}}, 35)],
)
def test_the_runtime_refuses_a_driver_as_nvidias_does(simulated, ask, ask_real, name, overrides, status):
    machine = simulated(name, **overrides)
    nvidias = ask_real(START_UP_STATUS, **machine.host_env | {"PYTHONPATH": nvidia.cupy_site()})
    assert ask(machine, START_UP_STATUS) == nvidias == status


@pytest.mark.nvidia
def test_real_cupy_computes_on_the_gpu_that_it_is_shown(simulated, ask):
    machine = simulated("wrong-result")
    use_real_cupy(machine.mounts["/opt/cupy"])
    assert ask(machine, "cupy_add()") == []
    assert ask(machine, "cupy_add()", CUDA_VISIBLE_DEVICES="5") == [777]
    assert [call.gpu for call in machine.calls() if call.kind == "launch"] == [0, 5]
