import pytest

MEMORY = """
    def mib(memory):
        return [memory.total >> 20, memory.used >> 20]
    [attempt(lambda: mib(nvmlDeviceGetMemoryInfo(gpu(), version))) for version in (None, nvmlMemory_v2)]
"""


def test_a_healthy_node(simulated, ask):
    snippet = """
        h = gpu(7)
        (nvmlSystemGetDriverVersion(), nvmlSystemGetNVMLVersion(), nvmlDeviceGetCount(), nvmlDeviceGetName(h),
         nvmlDeviceGetBrand(h) == NVML_BRAND_NVIDIA, nvmlDeviceGetCudaComputeCapability(h),
         hex(nvmlDeviceGetPciInfo(h).pciDeviceId),
         nvmlDeviceGetIndex(nvmlDeviceGetHandleByUUID(nvmlDeviceGetUUID(h))),
         nvmlDeviceGetIndex(nvmlDeviceGetHandleByPciBusId(nvmlDeviceGetPciInfo(h).busId)))
    """
    expected = ["580.95.05", "13.580.95.05", 8, "NVIDIA H100 80GB HBM3", True, [9, 0], "0x233010de", 7, 7]
    assert ask(simulated(), snippet, CUDA_VISIBLE_DEVICES="") == expected


@pytest.mark.parametrize(
    ("name", "overrides", "error"),
    [
        ("no-driver", {"driver": {"userspace": "580.95.05"}}, "DriverNotLoaded"),
        ("library-mismatch", {}, "LibRmVersionMismatch"),
        ("healthy", {"container": {"device_access": "file-mode"}}, "NoPermission"),
        ("healthy", {"container": {"device_access": "cgroup"}}, "Unknown"),
        ("healthy", {"faults": [{"function": "nvmlInit", "action": "return", "code": 10}]}, "Timeout"),
        ("healthy", {"faults": [{"function": "nvmlInit", "action": "missing"}]}, "FunctionNotFound"),
    ],
)
def test_init_fails(simulated, ask, name, overrides, error):
    assert ask(simulated(name, **overrides), "attempt(nvmlInit)") == error


def test_shutdown_counts_its_users(simulated, ask):
    snippet = "nvmlInit(); nvmlInit(); [nvmlShutdown() or attempt(nvmlDeviceGetCount) for _ in range(2)]"
    assert ask(simulated(), snippet) == [8, "Uninitialized"]


def test_the_cuda_version_is_that_of_the_libcuda_that_loads(simulated, ask):
    snippet = """
        nvmlInit()
        nvmlSystemGetDriverVersion(), nvmlSystemGetCudaDriverVersion(), nvmlSystemGetCudaDriverVersion_v2()
    """
    assert ask(simulated("forward-compat"), snippet) == ["450.142.00", 11040, 11040]


def test_only_the_first_version_guesses_with_no_libcuda(simulated, ask):
    snippet = "gpu(); nvmlSystemGetCudaDriverVersion(), attempt(nvmlSystemGetCudaDriverVersion_v2)"
    assert ask(simulated(container={"empty_libcuda": True}), snippet) == [13000, "LibraryNotFound"]


@pytest.mark.parametrize(
    ("name", "versions"),
    [
        ("healthy", [[81559, 480], [81559, 0]]),
        ("busy", [[81559, 72480], [81559, 72000]]),
        ("mislabelled", [[15109, 0], "FunctionNotFound"]),
        ("mig", ["NoPermission", "NoPermission"]),
    ],
)
def test_memory_in_both_versions(simulated, ask, name, versions):
    assert ask(simulated(name), MEMORY) == versions


@pytest.mark.parametrize(
    ("name", "answers"),
    [
        ("busy", [98, [0, 0], 0]),
        ("mig", ["NotSupported", [1, 1], 7]),
        ("mislabelled", [0, "NotSupported", 0]),
    ],
)
def test_utilisation_and_mig_mode(simulated, ask, name, answers):
    snippet = """
        (attempt(lambda: nvmlDeviceGetUtilizationRates(gpu()).gpu), attempt(nvmlDeviceGetMigMode, gpu()),
         nvmlDeviceGetMaxMigDeviceCount(gpu()))
    """
    assert ask(simulated(name), snippet) == answers


def test_mig_instances_have_their_own_memory(simulated, ask):
    snippet = """
        def used(index):
            instance = nvmlDeviceGetMigDeviceHandleByIndex(gpu(1), index)
            return nvmlDeviceGetMemoryInfo(instance, nvmlMemory_v2).used >> 20
        [attempt(used, index) for index in (0, 1, 2, 7)]
    """
    machine = simulated(gpus={"mig": 2, "mig_used_mib": {1: 4000}})
    assert ask(machine, snippet) == [0, 4000, "NotFound", "InvalidArgument"]


def test_a_lost_gpu_is_counted_but_has_no_handle(simulated, ask):
    machine = simulated(gpus={"at": {2: {"lost": True}}})
    snippet = "attempt(gpu, 2), nvmlDeviceGetIndex(gpu(3)), nvmlDeviceGetCount(), len(visible())"
    assert ask(machine, snippet) == ["GpuIsLost", 3, 8, 7]


def test_a_fault_can_strike_one_gpu(simulated, ask):
    fault = {"function": "nvmlDeviceGetComputeMode", "action": "return", "code": 3, "gpu": 1}
    machine = simulated(gpus={"compute_mode": "exclusive"}, faults=[fault])
    assert ask(machine, "[attempt(nvmlDeviceGetComputeMode, gpu(i)) for i in (0, 1)]") == [3, "NotSupported"]
