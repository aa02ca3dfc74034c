import pytest

HEALTH = """
    def ecc():
        kind = NVML_MEMORY_ERROR_TYPE_UNCORRECTED
        return [nvmlDeviceGetTotalEccErrors(gpu(), kind, c) for c in (NVML_VOLATILE_ECC, NVML_AGGREGATE_ECC)]
    field = nvmlDeviceGetFieldValues(gpu(), [NVML_FI_DEV_GET_GPU_RECOVERY_ACTION])[0]
    action = str(NVMLError(field.nvmlReturn)) if field.nvmlReturn else field.value.uiVal
    attempt(ecc), attempt(nvmlDeviceGetRemappedRows, gpu()), action
"""
SICK = {"ecc_volatile": 2, "ecc_aggregate": 5, "row_remap": "pending", "recovery_action": "drain-and-reset"}


@pytest.mark.parametrize(
    ("name", "gpus", "answers"),
    [
        ("healthy", {}, [[0, 0], [0, 0, 0, 0], 0]),
        ("healthy", SICK, [[2, 5], [0, 1, 1, 0], 4]),
        ("healthy", {"row_remap": "failed", "recovery_action": "reboot"}, [[0, 0], [0, 1, 0, 1], 2]),
        ("healthy", SICK | {"model": "rtx-4090"}, ["NotSupported", "NotSupported", 4]),
        ("mig", SICK, [[2, 5], "NotSupported", 4]),
        ("mislabelled", SICK, [[2, 5], "NotSupported", "Invalid Argument"]),
    ],
)
def test_memory_errors_and_recovery(simulated, ask, name, gpus, answers):
    assert ask(simulated(name, gpus=gpus), HEALTH) == answers


@pytest.mark.parametrize(
    ("vgpu", "answers"),
    [
        (None, [0, 14, [], []]),
        ("licensed", [2, 9, [1], []]),
        ("grace", [2, 9, [0], []]),
        ("unlicensed", [2, 9, [0], ["cuCtxCreate_v2", 46]]),
    ],
)
def test_a_vgpus_licence(simulated, ask, vgpu, answers):
    snippet = """
        found = nvmlDeviceGetGridLicensableFeatures(gpu())
        states = [f.featureState for f in found.gridLicensableFeatures[:found.licensableFeaturesCount]]
        nvmlDeviceGetVirtualizationMode(gpu()), nvmlDeviceGetBrand(gpu()), states, attempt(add)
    """
    assert ask(simulated("vgpu-unlicensed", gpus={"vgpu": vgpu}), snippet) == answers


@pytest.mark.parametrize(
    ("name", "gpus", "state"),
    [
        ("healthy", {}, 3),
        ("no-fabric", {}, 2),
        ("gh200", {}, 0),
        ("no-fabric", {"model": "a100"}, "NotSupported"),
        ("mislabelled", {}, "FunctionNotFound"),
    ],
)
def test_fabric_state_in_both_versions(simulated, ask, name, gpus, state):
    snippet = """
        def state(function, info):
            function(gpu(), byref(info))
            return info.state
        (attempt(state, nvmlDeviceGetGpuFabricInfo, c_nvmlGpuFabricInfo_t()),
         attempt(state, nvmlDeviceGetGpuFabricInfoV, pynvml.c_nvmlGpuFabricInfo_v2_t()))
    """
    assert ask(simulated(name, gpus=gpus), snippet) == [state, state]


@pytest.mark.parametrize(
    ("mask", "summary"), [(0x1AA, 1), (0x80, 1), (0x19A, 2), (0x4AA, 2), (0x1A9, 3), (0, 0)], ids=hex
)
def test_the_fabrics_health_mask_and_its_summary(simulated, ask, mask, summary):
    snippet = """
        info = pynvml.c_nvmlGpuFabricInfo_v3_t()
        nvmlDeviceGetGpuFabricInfoV(gpu(), byref(info))
        info.healthMask, info.healthSummary
    """
    assert ask(simulated(gpus={"fabric_health_mask": mask}), snippet) == [mask, summary]


@pytest.mark.parametrize(("model", "answers"), [("v100", [5, 2, 1]), ("a100", [None] * 3)])
def test_pages_are_retired_only_before_ampere(simulated, ask, model, answers):
    pages = {"retired_single_bit": 5, "retired_double_bit": 2, "retirement_pending": True}
    snippet = """
        ids = [NVML_FI_DEV_RETIRED_SBE, NVML_FI_DEV_RETIRED_DBE, NVML_FI_DEV_RETIRED_PENDING]
        [None if f.nvmlReturn else f.value.uiVal for f in nvmlDeviceGetFieldValues(gpu(), ids)]
    """
    machine = simulated(driver={"flavor": "proprietary"}, gpus={"model": model, "count": 1} | pages)
    assert ask(machine, snippet) == answers


def test_an_excluded_gpu_is_listed_apart(simulated, ask):
    snippet = """
        nvmlDeviceGetCount(), nvmlGetExcludedDeviceCount(), nvmlGetExcludedDeviceInfoByIndex(0).pci.bus
    """
    assert ask(simulated("excluded-gpu"), "nvmlInit()\n" + snippet.strip()) == [7, 1, 0x44]
