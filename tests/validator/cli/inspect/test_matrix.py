"""Several targets in one command, and --cuda."""

import json
import shlex

import pytest
from forge import Layout, elf, fatbin, write
from inspecting import inspect, needs, outcome, refusal, run

from gpuvet.cli.parse import parse_cuda
from gpuvet.model.report import Report


def options(text):
    return shlex.split(text)


def table(report, *fields):
    return [tuple(target[field] for field in (*fields, "reason")) for target in report["targets"]]


def saved(path, driver, cuda, gpus, **more):
    models = [{"name": name, "count": 1} for name in gpus]
    facts = {"driverVersion": driver, "cudaVersion": cuda, "models": models, **more}
    path.write_text(json.dumps({"schema": 1, "verdict": "Passed", "facts": facts}))
    return path


@pytest.fixture
def new_ptx(app):
    """Runs on an A100 or a later GPU, from driver 580."""
    return app(fatbin("compute_80", isa="9.0"))


@pytest.mark.parametrize("drivers", [("550", "580"), ("580", "550")])
def test_each_driver_meets_each_gpu_and_the_worst_verdict_counts(new_ptx, drivers):
    report = inspect(new_ptx, *(f"--driver={driver}" for driver in drivers), "--gpu=T4", "--gpu=9.0")
    assert sorted(table(report, "driver", "gpu", "verdict")) == [
        ("550", "T4", "Failed", "NoKernelImage"),
        ("550", "sm_90", "Failed", "PtxTooNew"),
        ("580", "T4", "Failed", "NoKernelImage"),
        ("580", "sm_90", "Passed", None),
    ]
    assert (report["verdict"], outcome(report)) == ("Failed", "NoKernelImage PtxTooNew")
    assert report["facts"]["driverVersion"] == "550"
    assert Report.from_json(report).to_json() == report


def test_the_text_has_a_table_each_finding_once_and_says_whom_a_fix_is_for(new_ptx):
    done = run(new_ptx, *options("--driver 550 --driver 580 --gpu T4 --gpu H100"))
    lines = [" ".join(line.split()) for line in done.stdout.splitlines()]
    start = lines.index("DRIVER CUDA GPU VERDICT")
    assert lines[start + 1 : start + 5] == [
        "550 12.4 T4 Failed: NoKernelImage",
        "550 12.4 H100 Failed: PtxTooNew",
        "580 13.0 T4 Failed: NoKernelImage",
        "580 13.0 H100 Passed",
    ]
    assert (done.returncode, done.stdout.count("has no code for T4")) == (1, 1)
    fixes = [line.partition(":")[0] for line in lines[start:] if line.startswith("Fix")]
    assert fixes == ["Fix for driver 550", "Fix for driver 580"]


def test_one_driver_with_several_gpus_keeps_one_target_and_one_fix_for_all(app):
    report = inspect(app(fatbin("sm_80")), *options("--driver 550 --gpu T4 --gpu A100 --gpu H100 --gpu t4"))
    assert table(report, "gpu") == [("T4", "NoKernelImage"), ("A100", None), ("H100", "NoKernelImage")]
    assert len(report["facts"]["inspection"]["target"]["cards"]) == 3
    assert all(arch in report["findings"][0]["fix"] for arch in ("sm_75", "sm_80", "sm_90"))


def test_the_verdict_is_that_of_the_rows_where_each_gpu_has_its_own_build(tmp_path):
    folder = write(tmp_path, {f"lib{arch}.so": elf(fatbin(arch)) for arch in ("sm_75", "sm_90")})
    report = inspect(folder, *options("--driver 550 --gpu T4 --gpu H100"))
    [t4, h100] = (inspect(folder, "--driver=550", "--gpu", gpu)["verdict"] for gpu in ("T4", "H100"))
    assert [target["verdict"] for target in report["targets"]] == [t4, h100] == [report["verdict"]] * 2


def test_a_pair_that_cannot_exist_is_named_as_such(app):
    args = (app(fatbin("sm_75", "sm_90")), *options("--driver 470 --driver 580 --gpu T4 --gpu H100"))
    assert table(inspect(*args), "possible") == [
        (True, None),
        (False, "GpuUnsupportedByDriver"),
        (True, None),
        (True, None),
    ]
    text = run(*args).stdout
    assert (text.count("(no such machine)"), "the GPU: H100 on driver 470." in text) == (1, True)


def test_a_failure_on_a_machine_that_can_exist_leads(app):
    report = inspect(app(fatbin("sm_90")), *options("--driver 470 --driver 580 --gpu T4 --gpu H100"))
    assert (report["reason"], outcome(report)) == ("NoKernelImage", "NoKernelImage GpuUnsupportedByDriver")


def test_nothing_to_judge_is_said_once_and_passes_nowhere(tmp_path):
    args = (write(tmp_path, {"train.py": b"print()"}), *options("--cuda 12 --cuda 13 --gpu T4 --gpu H100"))
    report = inspect(*args)
    assert table(report, "verdict") == [("Unknown", "NothingToJudge")] * 4
    done = run(*args)
    assert (done.returncode, outcome(report), done.stdout.count("Fix: ")) == (3, "(NothingToJudge)", 1)


def test_no_option_loses_a_target(app, tmp_path):
    program = app(fatbin("sm_90"), needed=["libc.so.6"], needs=[("libc.so.6", "GLIBC_2.34")])
    report = inspect(program, *options("--driver 550 --gpu H100 --glibc 2.28 --glibc 2.35"))
    assert table(report, "glibc") == [("2.28", "GlibcTooOld"), ("2.35", None)]
    report = inspect(program, *options("--driver 550 --gpu H100 --cpu arm64 --cpu amd64"))
    assert table(report, "cpu") == [("aarch64", "WrongArchitecture"), ("x86_64", None)]
    mixed = saved(tmp_path / "mixed.json", "550.54.15", "12.4", ["T4", "H100"])
    plain = saved(tmp_path / "plain.json", "550.54.15", "12.4", ["H100"])
    assert table(inspect(program, "--target", mixed, "--target", plain), "file", "gpu") == [
        (str(mixed), "T4, H100", "NoKernelImage"),
        (str(plain), "H100", None),
    ]
    assert f"Fix for {mixed}: " in run(program, "--target", mixed, "--target", plain).stdout
    assert "--brand takes one value" in refusal(program, *options("--brand geforce --brand tesla"))
    many = [f"--driver={400 + n}" for n in range(129)]
    assert "more than 256 targets" in refusal(program, *many, "--gpu=T4", "--gpu=L4")


def test_each_saved_cpu_picks_its_platform_of_an_image(tmp_path):
    layout = Layout()
    builds = [
        layout.image({"app": elf(fatbin(code), exe=True, cpu=cpu)}, arch=arch, Entrypoint=["/app"])
        for code, cpu, arch in (("sm_80", "x86_64", "amd64"), ("sm_90", "aarch64", "arm64"))
    ]
    image = write(tmp_path / "image", layout.tag(layout.index(*builds)).files)
    gh200 = saved(tmp_path / "gh200.json", "580.95.05", "13.0", ["GH200"], cpu="aarch64")
    a100 = saved(tmp_path / "a100.json", "580.95.05", "13.0", ["A100"], cpu="x86_64")
    assert table(inspect(image, "--target", gh200, "--target", a100)) == [(None,), (None,)]
    assert outcome(inspect(image, "--target", gh200, "--cpu", "amd64")) == "NoKernelImage"


def test_with_several_inputs_the_text_names_the_one_at_fault(tmp_path):
    write(
        tmp_path, {"a/app": elf(fatbin("sm_75", "sm_90"), exe=True), "b/app": elf(fatbin("sm_90"), exe=True)}
    )
    text = run(tmp_path / "a", tmp_path / "b", *options("--driver 550 --gpu T4 --gpu H100")).stdout
    [line] = [line for line in text.splitlines() if "has no code" in line]
    assert str(tmp_path / "b") in line


@pytest.mark.parametrize(
    ("given", "rows"),
    [
        ("--cuda 12.4 --cuda cu130", [("550", "12.4", "PtxTooNew"), ("580", "13.0", None)]),
        ("--cuda 12 --cuda 12.0", [("525", "12.0", "PtxTooNew")]),
        ("--cuda 19.1", [(None, "19.1", None)]),
        ("--cuda 12.4 --driver 550.54.15", [("550.54.15", "12.4", "PtxTooNew")]),
        ("--cuda 13 --driver 590 --driver 550", [("590", "13.1", None), ("550", "12.4", "PtxTooNew")]),
        ("--cuda 19.1 --driver 990.1", [("990.1", "19.1", None)]),
    ],
)
def test_cuda_stands_for_the_drivers_that_show_it(new_ptx, given, rows):
    assert table(inspect(new_ptx, "--gpu=H100", *options(given)), "driver", "cuda") == rows


@pytest.mark.parametrize(
    "given", ["--driver 550 --cuda 13.0", "--driver 551.23 --cuda 13", "--driver 990 --cuda 12"]
)
def test_a_driver_and_a_cuda_that_disagree_are_refused(new_ptx, given):
    assert "fits no --driver" in refusal(new_ptx, *options(given))


def test_a_cuda_past_the_tables_comes_after_every_listed_driver(app):
    report = inspect(app(fatbin("compute_70", isa="9.0")), *options("--cuda 19.1 --gpu V100 --gpu H100"))
    assert table(report, "possible") == [(False, "GpuUnsupportedByDriver"), (True, None)]
    assert "tables" not in " ".join(needs(report)["unknown"])


def test_cuda_replaces_a_saved_driver(new_ptx, tmp_path):
    node = saved(tmp_path / "node.json", "550.54.15", "12.4", ["H100"], cpu="x86_64")
    assert table(inspect(new_ptx, "--target", node, "--cuda", "13"), "driver", "cpu") == [
        ("580", "x86_64", None)
    ]


def test_cuda_as_people_write_it():
    spellings = "12.4|12,4|12.4.1|v12.4|cu124|+cu124|124|12040|CUDA 12.4|CUDA Version: 12.4|cuda-12-4|'12.4' "
    assert {parse_cuda(text) for text in spellings.split("|")} == {"12.4"}
    assert {parse_cuda(text) for text in ("12", "cu12", "12.x", "cuda12x")} == {"12"}
    assert [parse_cuda(text) for text in ("cu100", "12.0", "13.10")] == ["10.0", "12.0", "13.10"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("550", "to --driver"),
        ("550.54.15", "to --driver"),
        ("11.9", "the last before it is 11.8"),
        ("12.10", "the last before it is 12.9"),
        ("cu92", "begin at CUDA 10"),
        ("", "not a CUDA version"),
        ("sm_90", "not a CUDA version"),
    ],
)
def test_what_is_no_cuda_version(text, words):
    with pytest.raises(ValueError, match=words):
        parse_cuda(text)
