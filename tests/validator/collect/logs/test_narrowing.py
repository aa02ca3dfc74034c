"""The other facts in a text, and those of the machine, choose among a line's causes."""

from dataclasses import replace

import pytest
from machines import check, machine_in
from validator.collect.logs.logs import ERROR_35, ERROR_804, VECTOR_ADD, causes, report_on, smi

from gpuvet.model.facts import Candidate, Library
from gpuvet.model.report import Report

NO_DEVICE = VECTOR_ADD.format("no CUDA-capable device is detected")
UNKNOWN = VECTOR_ADD.format("unknown error")
NO_LIBCUDA = "ImportError: libcuda.so.1: cannot open shared object file\n"
NO_DRIVER = "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.\n"
NUMBA = "Call to cuInit results in UNKNOWN_CUDA_ERROR\n"
RECOVERY = "NVRM: Xid (PCI:0000:07:00): 154, GPU recovery action changed from {} to {}"
NODE = """\
Labels:             nvidia.com/gpu.present=true
                    nvidia.com/gpu.deploy.gpu-feature-discovery=true
{labels}
Allocatable:
  cpu:                8
  nvidia.com/gpu:     {gpus}
"""
LABELS = "\n".join(
    f"    nvidia.com/cuda.{label}"
    for label in (
        "driver.major=470",
        "driver.minor=129",
        "driver.rev=06",
        "runtime.major=11",
        "runtime.minor=7",
    )
)


@pytest.mark.parametrize(
    ("more", "driver"),
    [
        ("", "520 for any CUDA 11 image"),
        ("image: nvidia/cuda:11.4.2-base-ubuntu20.04", "470 or newer"),
        ("/usr/local/cuda/compat/libcuda.so.470.57.02", "470.57.02."),
    ],
)
def test_error_804_on_geforce_names_a_driver_to_move_to(more, driver):
    report = report_on(ERROR_804 + smi() + more)
    assert report.reason == "ForwardCompatUnsupported"
    assert "GeForce GTX 108... has no forward compatibility" in report.findings[0].message
    assert f"upgrade the driver to {driver}" in report.findings[0].fix
    assert (report.facts.driver_version, report.facts.cuda_version) == ("450.142.00", "11.0")
    assert [gpu.index for gpu in report.facts.gpus] == [0, 1]


def test_nvidia_smi_shows_the_cuda_of_a_compat_library():
    report = report_on(ERROR_804 + smi(cuda="11.4"))
    assert report.facts.cuda_version == "11.0"
    assert "upgrade the driver to 470 or newer" in report.findings[0].fix


@pytest.mark.parametrize(
    "listing",
    [
        "/usr/local/cuda/lib64/stubs/libcuda.so\n/usr/lib/x86_64-linux-gnu/libcuda.so.1",
        "/usr/local/cuda/lib64/stubs:\nlibcublas.so  libcuda.so",
    ],
)
def test_unknown_error_minus_one_beside_a_stub(listing):
    (found,) = report_on(f"CUDA Driver: Unknown error -1\n{listing}").findings
    assert found.reason == "StubLibcuda"
    assert found.fix.startswith("Take /usr/local/cuda/lib64/stubs out of LD_LIBRARY_PATH")


@pytest.mark.parametrize(
    ("error", "facts", "first"),
    [
        (ERROR_35, "LD_LIBRARY_PATH=/usr/local/cuda/lib64/stubs:/usr/lib", "StubLibcuda"),
        ("libcuda.so.1: cannot open shared object\n", "capabilities: [gpu, utility]", "ComputeNotInjected"),
        (
            "NVIDIA-SMI has failed because it couldn't communicate with the NVIDIA driver.\n",
            "This is a GeForce GTX 1050, on driver 595.58.03.",
            "GpuUnsupportedByDriver",
        ),
        (ERROR_35, "libcuda.so.1 => /opt/cuda/lib64/stubs/libcuda.so.1 (0x7f)", "StubLibcuda"),
        (ERROR_35, smi("Tesla T4", "570.124.06", "12.8") + "torch 2.6.0+cu124", "GpuNotInjected"),
        (ERROR_35, smi("Tesla T4", "535.104.05", "12.2") + "torch 2.8.0+cu129", "GpuNotInjected"),
        (
            ERROR_804,
            "libcuda reported version is: 535.183.1\nkernel reported version is: 535.171.4",
            "DriverLibraryMismatch",
        ),
        (ERROR_804, "Failed to initialize NVML: Driver/library version mismatch", "DriverLibraryMismatch"),
        (
            NUMBA,
            smi(driver="580.95.05") + "/usr/local/cuda/compat/libcuda.so.575.57.08",
            "CompatLibcudaMismatch",
        ),
        (
            NO_LIBCUDA,
            "/usr/local/nvidia/lib64/libcuda.so.1\nLD_LIBRARY_PATH=/usr/local/lib",
            "LibcudaOffLoaderPath",
        ),
        (NO_LIBCUDA, "NVIDIA_DRIVER_CAPABILITIES=video,utility", "ComputeNotInjected"),
        (NO_DEVICE, smi() + "CUDA_VISIBLE_DEVICES=2", "DevicesHidden"),
        (NO_DEVICE, 'CUDA_VISIBLE_DEVICES=""', "DevicesHidden"),
        (NO_DEVICE, "|  No MIG devices found    |", "MigNoInstances"),
        (NO_DRIVER, "$ mokutil --sb-state\nSecureBoot enabled", "ModuleSignatureRejected"),
        (NO_DRIVER, "\tKernel driver in use: nouveau", "NouveauLoaded"),
        (
            NO_DRIVER,
            "driver 595.58.03\n01:00.0 VGA compatible controller: NVIDIA Corporation GP107 [10de:1c81]",
            "GpuUnsupportedByDriver",
        ),
        (UNKNOWN, "NVRM: Xid (PCI:0000:07:00): 79, pid=1", "GpuLost"),
        ("CUDA error 46", smi("GRID A100-4C", "550.54.15", "12.4"), "VgpuUnlicensed"),
        ("Segmentation fault (core dumped)\n", UNKNOWN, "UvmUnavailable"),
    ],
)
def test_other_facts_change_the_first_cause(error, facts, first):
    assert causes(error)[0] != first
    assert causes(f"{error}\n{facts}")[0] == causes(f"{facts}\n{error}")[0] == first


def test_a_driver_too_old_is_given_a_version_to_move_to():
    found = report_on(ERROR_35 + smi("Tesla T4", "550.144.03", "12.4") + "torch 2.9.0+cu130").findings[0]
    assert found.reason == "DriverTooOld"
    assert found.fix.startswith("Install a build made with CUDA 12.4 ")
    assert found.fix.endswith(" Or upgrade the driver to 580 or newer.")


def test_a_variable_that_selects_a_gpu_is_not_blamed():
    assert causes(NO_DEVICE + smi() + "CUDA_VISIBLE_DEVICES=1")[0] == "GpuNotInjected"


def test_a_working_nvidia_smi_rules_out_a_missing_driver():
    assert {"DriverNotLoaded", "NoGpuFound"} <= set(causes(NO_DEVICE)) - set(causes(NO_DEVICE + smi()))


@pytest.mark.parametrize(
    ("text", "verdict", "reasons"),
    [
        (NODE.format(labels=LABELS, gpus=1), "Unknown", ["LabelMismatch"]),
        (NODE.format(labels=LABELS.replace("minor=7", "minor=4"), gpus=1), "Unknown", []),
        (
            NODE.format(labels=LABELS, gpus=1) + smi("Tesla T4", "515.48.07", "11.7"),
            "Unknown",
            ["LabelMismatch"],
        ),
        (NODE.format(labels="", gpus=0), "Failed", ["GpusNotAdvertised", "LabelsMissing"]),
        ("NVRM: Xid (PCI:0000:07:00): 31, pid=1, MMU Fault", "Unknown", ["XidLogged"]),
        ("NVRM: Xid (PCI:0000:07:00): 32, pid=1, Channel ID 00000010", "Unknown", ["XidLogged"]),
        ("NVRM: Xid (PCI:0000:07:00): 149, NETIR_BER_EVENT Nonfatal XC0 i0", "Unknown", ["XidLogged"]),
        (RECOVERY.format("0x1 (GPU Reset Required)", "0x0 (None)"), "Unknown", ["XidLogged"]),
        (RECOVERY.format("0x0 (None)", "0x3 (Drain P2P)"), "Unknown", ["XidLogged"]),
        (RECOVERY.format("0x3 (Drain P2P)", "0x2 (Node Reboot Required)"), "Failed", ["GpuResetRequired"]),
    ],
)
def test_what_is_wrong_without_being_a_failure_fails_nothing(text, verdict, reasons):
    assert (report_on(text).verdict, causes(text)) == (verdict, reasons)


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    def facts(profile, **overrides):
        return Report.from_json(check(machine_in(tmp_path_factory.mktemp("m"), profile, **overrides))).facts

    return facts


@pytest.fixture(scope="module")
def healthy(measured):
    return measured("healthy", gpus={"count": 1})


@pytest.mark.parametrize(
    ("profile", "text", "reason"),
    [
        pytest.param("stub", ERROR_35, "StubLibcuda", marks=pytest.mark.nvidia),
        ("library-mismatch", ERROR_804 + smi(), "DriverLibraryMismatch"),
        ("utility-only", NO_LIBCUDA, "ComputeNotInjected"),
        ("no-fabric", "torch.cuda.is_available() is False", "FabricNotReady"),
    ],
)
def test_a_measured_fault_settles_the_cause(measured, profile, text, reason):
    live = measured(profile)
    assert causes(text, live) == [reason]
    assert causes("KeyError: 'x'", live) == []
    assert causes("app: version `GLIBC_2.38' not found", live) == ["GlibcTooOld"]


def test_a_stub_under_the_name_libcuda_so_settles_a_vague_error(healthy):
    stub = Candidate("/cuda/stubs/libcuda.so", "/cuda/stubs/libcuda.so", "LD_LIBRARY_PATH")
    live = replace(
        healthy, libcuda=replace(healthy.libcuda, link=Library("libcuda.so", stub, version_result=34))
    )
    for text in (NUMBA, UNKNOWN, "CUDA Driver: Unknown error -1"):
        (found,) = report_on(text, live).findings
        assert (found.reason, found.severity) == ("StubLibcuda", "error")
        assert found.fix.startswith("Take /cuda/stubs out of LD_LIBRARY_PATH")
    assert causes("CUDA out of memory", live) == ["OutOfMemory"]


@pytest.mark.parametrize(
    ("text", "first"),
    [
        (ERROR_35, "NoGpuFound"),
        ("CUDA driver is a stub library", "StubLibcuda"),
        (ERROR_804, "ForwardCompatUnsupported"),
    ],
)
def test_a_measured_fault_does_not_replace_what_the_line_decides(measured, text, first):
    assert causes(text, measured("cpu-only"))[0] == first


def test_a_machine_that_passes_is_not_blamed(healthy):
    assert causes(ERROR_35, healthy) == ["DriverTooOld"]
    assert causes(NO_DEVICE, healthy) == ["DevicesHidden"]
    assert causes(UNKNOWN, healthy) == ["CommandFailed"]
    assert causes("Error 802: system not yet initialized", healthy) == ["CommandFailed"]
    assert report_on(ERROR_804 + smi(), healthy).facts.driver_version == healthy.driver_version


@pytest.mark.parametrize(
    ("gpu", "words"),
    [("NVIDIA H100 80GB", "version, 580.95.05."), ("NVIDIA B200", "NVLSM"), ("NVIDIA GB200", "switch trays")],
)
def test_the_fix_for_error_802_fits_the_gpu(gpu, words):
    text = VECTOR_ADD.format("system not yet initialized") + smi(gpu, "580.95.05", "13.0")
    assert words in report_on(text).findings[0].fix


def test_a_toolkit_that_hides_the_cause_is_not_called_unconfigured():
    hidden = "failed to inject CDI devices: unresolvable CDI devices runtime.nvidia.com/gpu=all"
    assert "RuntimeNotConfigured" not in causes(hidden)
    assert "nvidia-ctk cdi generate" in report_on(hidden).findings[0].fix
    assert causes(hidden.replace("runtime.", "")) == ["RuntimeNotConfigured"]
