"""Rules that the simulator cannot reach, on facts written out."""

from dataclasses import replace

import pytest

from gpuvet.collect.host.kernel import read_kernel
from gpuvet.model.facts import (
    Access,
    CallError,
    Candidate,
    CudaInit,
    Facts,
    Gpu,
    Kernel,
    Libcuda,
    Library,
    Load,
    Nvml,
    PciGpu,
)
from gpuvet.model.reasons import Reason, Verdict
from gpuvet.rules import judge
from gpuvet.rules.kernel_log import xid_findings
from gpuvet.rules.labels import label_findings
from gpuvet.rules.shadowing import off_the_path
from gpuvet.rules.targets import busy_detail

T4 = PciGpu("0000:00:04.0", "0x1eb8", driver="nvidia")
KERNEL = Kernel((T4,), module_loaded=True, module_version="550.54.15", modules=("nvidia", "nvidia_uvm"))
NODES = Access(("/dev/nvidia-uvm", "/dev/nvidia0", "/dev/nvidiactl"))
ABSENT = Library("libcuda.so.1", load_error="cannot open shared object file")


def test_nothing_passes_without_a_kernel_having_run():
    assert judge(Facts(kernel=KERNEL)).verdict is Verdict.UNKNOWN
    assert judge(Facts(kernel=KERNEL, vectoradd=())).reason is Reason.VALIDATOR_ERROR


def test_an_old_stub_that_answers_minus_one_is_a_stub():
    file = Candidate(
        "/usr/lib/libcuda.so.1", "/usr/local/cuda/lib64/stubs/libcuda.so", "/etc/ld.so.conf.d/libc.conf"
    )
    stub = Library("libcuda.so.1", file, version_result=-1)
    report = judge(
        Facts(kernel=KERNEL, libcuda=Libcuda(stub, ABSENT, CudaInit(error=CallError("cuInit", -1))))
    )
    assert report.reason is Reason.STUB_LIBCUDA
    assert report.findings[0].fix.startswith("Remove /usr/lib/libcuda.so.1")


def test_a_driver_off_the_loader_path_gets_its_folder_in_the_fix():
    gke = Candidate("/usr/local/nvidia/lib64/libcuda.so.1", "/usr/local/nvidia/lib64/libcuda.so.550.54.15")
    report = judge(Facts(kernel=KERNEL, access=NODES, libcuda=Libcuda(ABSENT, ABSENT, off_path=(gke,))))
    assert report.reason is Reason.LIBCUDA_OFF_LOADER_PATH
    assert report.findings[0].fix == "Add /usr/local/nvidia/lib64 to LD_LIBRARY_PATH."


@pytest.mark.parametrize(
    ("extra", "verdict"),
    [
        (PciGpu("0000:01:00.0", "0x128b", vga=True), Verdict.UNKNOWN),
        (PciGpu("0000:01:00.0", "0x128b", vga=True, driver="nvidia"), Verdict.FAILED),
        (PciGpu("0000:01:00.0", "0x1eb8"), Verdict.FAILED),
    ],
    ids=["an old display card", "a card that the driver holds", "a compute card that it did not take"],
)
def test_a_display_card_that_the_driver_leaves_alone_is_only_a_warning(extra, verdict):
    facts = Facts(
        kernel=replace(KERNEL, pci_gpus=(T4, extra)),
        access=replace(NODES, all_gpus_requested=True),
        nvml=Nvml(gpus=(Gpu(0, "GPU-a", pci_address=T4.address),)),
    )
    report = judge(facts)
    assert (report.verdict, report.findings[-1].reason) == (verdict, Reason.GPU_COUNT_MISMATCH)


@pytest.mark.parametrize(
    ("load", "busy"),
    [
        (Load(), False),
        (Load(256), False),
        (Load(257), True),
        (Load(870, includes_reserved=True), False),
        (Load(1025, includes_reserved=True), True),
        (Load(3, utilization=100), False),
        (Load(100, utilization=10), True),
        (Load(None, utilization=50), True),
    ],
)
def test_what_counts_as_busy(load, busy):
    assert bool(busy_detail(load)) is busy


@pytest.mark.parametrize(
    ("banner", "version", "flavor"),
    [
        (
            "NVIDIA UNIX x86_64 Kernel Module  470.129.06  Thu May 12 22:52:02 UTC 2022",
            "470.129.06",
            "proprietary",
        ),
        ("NVIDIA UNIX Open Kernel Module for aarch64  570.26  Release Build  (a@b)  Tue", "570.26", "open"),
        ("something new", None, "proprietary"),
    ],
)
def test_the_kernel_banner(tmp_path, banner, version, flavor):
    (tmp_path / "proc/driver/nvidia").mkdir(parents=True)
    (tmp_path / "proc/driver/nvidia/version").write_text(f"NVRM version: {banner}\nGCC version: 100.2.0\n")
    kernel = read_kernel(tmp_path)
    assert (kernel.module_loaded, kernel.module_version, kernel.module_flavor) == (True, version, flavor)


@pytest.mark.parametrize(
    ("driver", "cuda", "labels", "wrong"),
    [
        ("470.129.06", "11.4", {"runtime.major": "11", "runtime.minor": "7"}, ["runtime.minor"]),
        (
            "470.129.06",
            "11.4",
            {"runtime-version.full": "11.7", "runtime.minor": "4"},
            ["runtime-version.full"],
        ),
        (
            "550.54.15",
            "12.4",
            {"driver-version.full": "550.54.14", "driver.rev": "14"},
            ["driver-version.full", "driver.rev"],
        ),
        ("470.129.06", "11.4", {"driver.rev": "06", "driver-version.revision": "6"}, []),
        ("570.26", "12.8", {"driver.rev": "", "driver-version.full": "570.26"}, []),
        (
            "550.54.15",
            "12.4",
            {"driver.rev": "", "runtime.major": "unknown"},
            ["driver.rev", "runtime.major"],
        ),
        ("999.1.1", None, {"runtime.major": "20"}, []),
        (None, None, {"driver.major": "550"}, []),
        ("550.54.15", "12.4", {}, []),
    ],
)
def test_both_generations_of_labels_are_audited(driver, cuda, labels, wrong):
    findings = label_findings(
        {f"nvidia.com/cuda.{key}": value for key, value in labels.items()}, driver, cuda
    )
    named = [entry["label"] for finding in findings for entry in finding.evidence["labels"]]
    assert named == [f"nvidia.com/cuda.{key}" for key in wrong]


@pytest.mark.parametrize(
    ("rest", "grave"),
    [
        ("154, GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)", True),
        ("154, GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)", False),
        ("149, NETIR_LINK_EVT  Fatal   XC0 i0 Link 15", True),
        ("149, NETIR_LINK_EVT  Nonfatal  XC0 i0 Link 15", False),
    ],
)
def test_the_line_decides_an_xid_whose_gravity_varies(rest, grave):
    (found,) = xid_findings(Facts(kernel=replace(KERNEL, log=(f"NVRM: Xid (PCI:0000:00:04): {rest}",))))
    assert (found.reason, found.severity) == (
        ("GpuResetRequired", "warning") if grave else ("XidLogged", "info")
    )


@pytest.mark.parametrize(
    ("folder", "through", "fix"),
    [
        ("/cuda/lib64", "LD_LIBRARY_PATH", "Remove /cuda/lib64/libcuda.so.1."),
        ("/cuda/stubs", "LD_LIBRARY_PATH", "Take /cuda/stubs out of LD_LIBRARY_PATH."),
        ("/usr/lib", "/etc/ld.so.conf.d/x.conf", "Remove /usr/lib/libcuda.so.1 and run `ldconfig`."),
    ],
)
def test_a_folder_that_other_libraries_need_stays_on_the_path(folder, through, fix):
    assert off_the_path(Candidate(f"{folder}/libcuda.so.1", "/cuda/stubs/libcuda.so", through)) == fix
