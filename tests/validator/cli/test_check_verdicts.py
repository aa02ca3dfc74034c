"""`gpuvet check` on simulated machines: each fault gets its name, and odd but healthy machines pass."""

import pytest
from machines import check, fault, machine_in, reasons

ONE = {"gpus": {"count": 1}}
NO_NVML = fault("nvmlInitWithFlags", "return", code=999)


def cases(table):
    return [pytest.param(*row, id=name) for name, row in table.items()]


FAILED = {
    "no GPU": ("cpu-only", {}, "NoGpuFound"),
    "all GPUs passed through": ("healthy", {"gpus": {"vfio": True}}, "NoGpuFound"),
    "no driver": ("no-driver", {}, "DriverNotLoaded"),
    "nouveau": ("no-driver", {"driver": {"nouveau": True}}, "NouveauLoaded"),
    "half-upgraded": ("library-mismatch", {}, "DriverLibraryMismatch"),
    "804 on a half-upgraded GeForce": (
        "forward-compat",
        {"driver": {"userspace": "470.57.02"}, "container": {"compat": None}},
        "DriverLibraryMismatch",
    ),
    "804 from a compat library": ("forward-compat", {}, "ForwardCompatUnsupported"),
    "803 from an older compat library": (
        "healthy",
        {"container": {"compat": "575.57.08"}},
        "CompatLibcudaMismatch",
    ),
    "stub": ("stub", {}, "StubLibcuda"),
    "empty libcuda": ("healthy", {"container": {"empty_libcuda": True}}, "BrokenLibcuda"),
    "no UVM": ("healthy", {"driver": {"uvm": "broken"}}, "UvmUnavailable"),
    "no Fabric Manager": ("healthy", {"driver": {"fabric_ready": False}}, "FabricNotReady"),
    "lost GPU": ("healthy", {"gpus": {"at": {2: {"lost": True}}}}, "GpuLost"),
    "MIG with no instance": ("healthy", {"gpus": {"at": {2: {"mig": 0}}}}, "MigNoInstances"),
    "nothing injected": ("not-injected", {}, "GpuNotInjected"),
    "no libcuda beside NVML": (
        "healthy",
        {"container": {"injected": "utility"}, "driver": {"uvm": "on-demand"}},
        "LibcudaNotFound",
    ),
    "an idle GPU that says it is busy": (
        "healthy",
        fault("cuDevicePrimaryCtxRetain", "return", code=46, gpu=2),
        "ComputeFailed",
    ),
    "devices denied": ("healthy", {"container": {"device_access": "file-mode"}}, "DeviceAccessDenied"),
    "prohibited mode": ("healthy", {"gpus": {"at": {1: {"compute_mode": "prohibited"}}}}, "ComputeFailed"),
    "ECC": ("healthy", fault("cuCtxSynchronize", "return", code=214, gpu=7), "EccUncorrectable"),
    "vGPU licence": ("healthy", fault("cuDevicePrimaryCtxRetain", "return", code=102), "VgpuUnlicensed"),
    "reset needed": ("healthy", fault("nvmlDeviceGetUUID", "return", code=16, gpu=1), "GpuResetRequired"),
    "launch failure": ("healthy", fault("cuLaunchKernel", "return", code=719, gpu=3), "ComputeFailed"),
    "a kernel that silently never runs": (
        "healthy",
        fault("cuLaunchKernel", "return", code=0),
        "WrongResult",
    ),
    "wrong first element": ("healthy", {"gpus": {"at": {0: {"wrong_element": 0}}}}, "WrongResult"),
    "wrong last element": ("healthy", {"gpus": {"at": {7: {"wrong_element": 65535}}}}, "WrongResult"),
    "wrong only through cupy": ("healthy", {"container": {"cupy": "wrong"}}, "WrongResult"),
    "a fault beside a busy GPU": (
        "healthy",
        {"gpus": {"at": {0: {"used_mib": 9000}, 1: {"wrong_element": 3}}}},
        "WrongResult",
    ),
}


@pytest.mark.parametrize(("base", "overrides", "reason"), cases(FAILED))
def test_a_fault_fails_by_name(tmp_path, base, overrides, reason):
    report = check(machine_in(tmp_path, base, **overrides))
    assert (report["verdict"], report["reason"]) == ("Failed", reason)


UNKNOWN = {
    "segfault in cuInit": (fault("cuInit", "segfault"), "ValidatorError", "crashed in cuInit"),
    "segfault in NVML": (fault("nvmlDeviceGetName", "segfault"), "ValidatorError", "nvmlDeviceGetName"),
    "segfault on one GPU": (fault("cuLaunchKernel", "segfault", gpu=4), "ValidatorError", "GPU 4"),
    "a missing function": (fault("cuModuleLoadData", "missing"), "ValidatorError", "cuModuleLoadData"),
    "our PTX refused": (fault("cuModuleLoadData", "return", code=218), "ValidatorError", "218"),
    "no JIT compiler": (fault("cuModuleLoadData", "return", code=221), "ValidatorError", "221"),
    "an exclusive GPU taken just now": (
        fault("cuDevicePrimaryCtxRetain", "return", code=46, gpu=2) | {"gpus": {"compute_mode": "exclusive"}},
        "GpuBusy",
        "GPU 2",
    ),
    "no memory on an idle GPU": (
        fault("cuMemAlloc", "return", code=2, gpu=2),
        "ValidatorError",
        "looked idle",
    ),
    "no NVML, and a GPU is missing": (
        NO_NVML | {"gpus": {"at": {3: {"lost": True}}}, "driver": {"kernel_log": False}},
        "ValidatorError",
        "Not every GPU",
    ),
    "no NVML under MIG": (NO_NVML | {"gpus": {"count": 1, "mig": 7}}, "ValidatorError", "Not every GPU"),
    "MIG instances are not listed": (
        fault("nvmlDeviceGetMigDeviceHandleByIndex", "return", code=4) | {"gpus": {"count": 1, "mig": 7}},
        "ValidatorError",
        "Not every GPU",
    ),
    "MIG mode is not told": (
        fault("nvmlDeviceGetMigMode", "return", code=4) | {"gpus": {"count": 1, "mig": 7}},
        "ValidatorError",
        "Not every GPU",
    ),
}


@pytest.mark.parametrize(("overrides", "reason", "words"), cases(UNKNOWN))
def test_a_failure_of_our_own_probe_gives_no_verdict(tmp_path, overrides, reason, words):
    report = check(machine_in(tmp_path, **overrides))
    assert (report["verdict"], report["reason"]) == ("Unknown", reason)
    assert words in report["findings"][0]["message"]


@pytest.mark.parametrize("call", ["cuInit", "nvmlDeviceGetName", "cuCtxSynchronize"])
def test_a_hung_call_is_named_and_gives_no_verdict(tmp_path, call):
    report = check(machine_in(tmp_path, **ONE, **fault(call, "hang")), "--timeout", "3")
    assert (report["verdict"], report["reason"]) == ("Unknown", "Timeout")
    assert report["findings"][0]["evidence"]["call"] == call


PASSED = {
    "healthy": ("healthy", {}, []),
    "a driver too old for cupy": ("mislabelled", {}, ["CupySkipped"]),
    "the oldest driver": (
        "forward-compat",
        {"driver": {"version": "418.39"}, "container": {"compat": None}},
        ["CupySkipped"],
    ),
    "no cupy": ("healthy", {"container": {"cupy": "absent"}}, ["CupySkipped"]),
    "cupy raises": ("healthy", {"container": {"cupy": "raises"}}, ["CupyFailed"]),
    "only libcuda.so is a stub": ("healthy", {"container": {"stub": "libcuda.so"}}, ["StubLibcuda"]),
    "UVM not loaded yet": ("healthy", {"driver": {"uvm": "on-demand"}}, []),
    "exclusive mode": ("healthy", {"gpus": {"compute_mode": "exclusive"}}, []),
    "utilisation with no process": ("healthy", {"gpus": {"utilization": 100}}, []),
    "given 1 of 8 GPUs": ("healthy", {"gpus": {"injected": False, "at": {3: {"injected": True}}}}, []),
    "a chatty driver": ("healthy", fault("cuInit", "print"), []),
    "an unsupported query": ("healthy", fault("nvmlDeviceGetUtilizationRates", "return", code=3), []),
    "a refused query": ("healthy", fault("nvmlDeviceGetMemoryInfo", "return", code=4), []),
    "no UUID from NVML": ("healthy", fault("nvmlDeviceGetUUID", "return", code=3), []),
    "an NVML that lacks a function": ("healthy", fault("nvmlDeviceGetMigMode", "missing"), []),
    "an NVML that does not start": ("healthy", NO_NVML, ["NvmlUnavailable"]),
}


@pytest.mark.parametrize(("base", "overrides", "warnings"), cases(PASSED))
def test_an_odd_but_working_machine_passes(tmp_path, base, overrides, warnings):
    machine = machine_in(tmp_path, base, **overrides)
    report = check(machine)
    assert (report["verdict"], reasons(report)) == ("Passed", warnings)
    launched = {call.uuid for call in machine.calls() if call.kind == "launch"}
    assert launched == {gpu.uuid for gpu in machine.profile.gpus.each() if gpu.injected}
