import subprocess
import sys
from dataclasses import replace

import pytest
from machines import check, fault, machine_in

from gpuvet.model.facts import Facts, Gpu, Nvml
from gpuvet.nvidia.gpus import ARCHITECTURES, BRANDS_WITHOUT_FORWARD_COMPAT
from gpuvet.nvidia.releases import BRANCHES, FAMILIES, branch_cuda
from gpuvet.nvidia.xids import XIDS
from gpuvet.rules.compat import cuda_support

H100 = Gpu(0, name="H100", compute_capability="9.0", brand=14)
V100 = Gpu(0, name="V100", compute_capability="7.0", brand=2)
RTX = Gpu(0, name="RTX 4090", compute_capability="8.9", brand=5)


@pytest.mark.parametrize(
    ("wanted", "driver", "gpu", "support", "reason"),
    [
        ("12.4", "550.54.15", H100, "Native", None),
        ("11.8", "580.95.05", RTX, "Native", None),
        ("12.10", "575.57.08", H100, "MinorVersion", None),
        ("12.9", "535.104.05", RTX, "MinorVersion", None),
        ("11.8", "450.80.02", V100, "MinorVersion", None),
        ("11.8", "450.51.06", V100, "Forward", None),
        ("10.2", "418.39", V100, "Forward", None),
        ("13.0", "550.54.15", H100, "Forward", None),
        ("13.0", "550.54.15", replace(H100, brand=99), "Forward", None),
        ("13.0", "550.54.15", RTX, "None", "ForwardCompatUnsupported"),
        ("13.0", "525.60.13", H100, "None", "RequirementNotMet"),
        ("13.0", "580.95.05", V100, "None", "RequirementNotMet"),
    ],
)
def test_how_a_cuda_version_is_met(wanted, driver, gpu, support, reason):
    answer = cuda_support(wanted, Facts(driver, branch_cuda(driver), nvml=Nvml(gpus=(gpu,))))
    assert (answer[0], answer[2] if support == "None" else None) == (support, reason)


def test_a_driver_and_cuda_newer_than_the_tables_are_judged_by_what_was_measured():
    facts = Facts("700.10.01", "14.1", nvml=Nvml(gpus=(replace(H100, compute_capability="15.0"),)))
    assert [cuda_support(wanted, facts)[0] for wanted in ("13.0", "14.1", "14.3")] == [
        "Native",
        "Native",
        "MinorVersion",
    ]


def test_every_row_of_the_tables_has_a_source():
    tables = (BRANCHES, FAMILIES, BRANDS_WITHOUT_FORWARD_COMPAT, XIDS)
    assert all(row.source for row in (*ARCHITECTURES, *(row for table in tables for row in table.values())))


@pytest.fixture(scope="module")
def machine(tmp_path_factory):
    driver = {"version": "550.54.15", "modules": ["nvidia_peermem"]}
    return machine_in(
        tmp_path_factory.mktemp("a100"), driver=driver, gpus={"count": 2, "model": "a100", "mig": 2}
    )


def test_requirements_that_are_just_met(machine):
    report = check(
        machine,
        *("--cuda-version=12.4", "--cuda-compatibility=native", "--min-driver-version=550.54.15"),
        *("--max-driver-version=550", "--min-gpu-count=2", "--min-compute-capability=8.0"),
        "--kernel-module=nvidia-peermem",
    )
    (finding,) = report["findings"]
    assert (report["verdict"], finding["severity"], finding["evidence"]["support"]) == (
        "Passed",
        "info",
        "Native",
    )


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (
            "--cuda-version=12.8 --cuda-compatibility=Native",
            "by minor-version compatibility, and Native is required",
        ),
        ("--cuda-version=13.0 --cuda-compatibility=minor-version", "only through forward compatibility"),
        ("--min-driver-version=550.100", "must be at least 550.100"),
        ("--max-driver-version=550.54.14", "must be at most 550.54.14"),
        ("--min-gpu-count=3", "can use here: 2"),
        ("--min-compute-capability=10.0", "(8.0) has less"),
        ("--kernel-module=nvidia_peermem --kernel-module=nvidia_fs", "not loaded: nvidia_fs."),
    ],
)
def test_a_requirement_that_is_not_met_fails(machine, args, words):
    report = check(machine, *args.split())
    assert (report["verdict"], report["reason"]) == ("Failed", "RequirementNotMet")
    assert words in report["findings"][0]["message"]


def test_forward_compatibility_passes_with_a_warning_where_the_gpu_has_it(machine):
    report = check(machine, "--cuda-version=13.0")
    assert (report["verdict"], report["findings"][0]["severity"]) == ("Passed", "warning")


def test_a_cuda_too_new_to_forecast_neither_passes_nor_fails(machine):
    assert check(machine, "--cuda-version=99.0")["verdict"] == "Unknown"


def test_804_is_foretold_on_a_geforce_that_works_today(tmp_path):
    machine = machine_in(tmp_path, driver={"version": "550.54.15"}, gpus={"count": 1, "model": "rtx-4090"})
    assert check(machine, "--cuda-version=12.9")["verdict"] == "Passed"
    assert check(machine, "--cuda-version=13.0")["reason"] == "ForwardCompatUnsupported"


def test_a_requirement_that_cannot_be_measured_gives_no_verdict(tmp_path):
    machine = machine_in(
        tmp_path, gpus={"count": 1}, **fault("nvmlDeviceGetCudaComputeCapability", "return", code=3)
    )
    assert check(machine, "--min-compute-capability=8.0")["verdict"] == "Unknown"


def test_a_fault_comes_before_an_unmet_requirement(tmp_path):
    report = check(machine_in(tmp_path, "stub"), "--min-driver-version=580")
    assert [finding["reason"] for finding in report["findings"]] == ["StubLibcuda", "RequirementNotMet"]


@pytest.mark.parametrize(
    "args",
    [
        "--cuda-version=12",
        "--cuda-version=",
        "--cuda-compatibility=loose --cuda-version=12.4",
        "--cuda-compatibility=Native",
        "--min-driver-version=r550",
        "--min-driver-version=570 --max-driver-version=550",
        "--min-gpu-count=0",
        "--min-compute-capability=sm_80",
        "--kernel-module=../x",
    ],
)
def test_a_bad_requirement_is_refused_by_its_flag(args):
    command = [sys.executable, "-m", "gpuvet", "check", *args.split()]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert args.partition("=")[0] in done.stderr
