"""An environment is judged package by package, and the fix is a command."""

import json
import subprocess
import sys

import pytest
from forge import base_system, distribution, elf, fatbin, image, static_runtime, write
from inspecting import fix, inspect, needs, outcome

SITE = "lib/python3.12/site-packages"
WIDE, NARROW = fatbin("sm_70", "sm_80", "sm_90", "sm_120"), fatbin("sm_70", "sm_80")


def package(name, cuda, *containers, site=SITE, **about):
    library = elf(*containers or [WIDE], **static_runtime(cuda * 1000))
    return distribution(name, {f"{name}.libs/lib{name}.so": library}, site=site, **about)


def blamed(report):
    errors = (found for found in report["findings"] if found["severity"] == "error")
    return {(found["evidence"]["distribution"], found["reason"]) for found in errors}


def test_one_that_works_never_hides_one_that_does_not(tmp_path):
    write(tmp_path, package("good", 12) | package("narrow", 12, NARROW) | package("new", 13))
    report = inspect(tmp_path, "--driver", "550", "--gpu", "H100")
    assert blamed(report) == {("narrow", "NoKernelImage"), ("new", "DriverTooOld")}
    assert report["findings"][0]["message"].startswith("In new 1, ")
    assert fix(report).startswith("Install a build of new, narrow made with CUDA 12.4")
    report = inspect(tmp_path, "--driver", "580", "--gpu", "A100")
    assert (outcome(report), needs(report)["restsOn"].count(" 1")) == ("", 3)


def test_a_framework_hides_no_other_package(tmp_path):
    torch = distribution("torch", {"torch/lib/libtorch_cuda.so": elf(*[WIDE] * 50)})
    write(tmp_path, torch | package("flash-attn-3", 12, fatbin("sm_90a"), site=""))
    assert blamed(inspect(tmp_path, "--gpu", "A100")) == {("flash-attn-3", "NoKernelImage")}


def test_a_small_library_does_not_hide_its_packages_main_one(tmp_path):
    write(tmp_path, distribution("a", {"a/main.so": elf(*[NARROW] * 20), "a/helper.so": elf(WIDE)}))
    assert outcome(inspect(tmp_path, "--gpu", "H100")) == "NoKernelImage"


def test_main_libraries_that_disagree_give_no_verdict(tmp_path):
    write(tmp_path, distribution("a", {"a/train.so": elf(NARROW), "a/serve.so": elf(WIDE)}))
    assert outcome(inspect(tmp_path, "--gpu", "H100")) == "(NothingToJudge) (NoKernelImage)"


def test_a_main_library_that_cannot_load_is_not_hidden_by_another(tmp_path):
    write(tmp_path, distribution("a", {"a/train.so": elf(WIDE, needed=["libgone.so"]), "a/io.so": elf(WIDE)}))
    assert outcome(inspect(tmp_path, "--gpu", "H100")) == "(NothingToJudge) (MissingLibrary)"


def test_a_package_named_like_the_toolkit_is_judged_too(tmp_path):
    write(tmp_path, package("good", 12) | package("cuda-histogram", 13))
    assert blamed(inspect(tmp_path, "--driver", "550")) == {("cuda-histogram", "DriverTooOld")}


def test_in_a_package_without_kernels_each_library_needs_its_runtime(tmp_path):
    files = {"a/core.so": elf(**static_runtime(13000)), "a/extra.so": elf(**static_runtime(12000))}
    assert outcome(inspect(write(tmp_path, distribution("a", files)), "--driver", "550")) == "DriverTooOld"


def test_kernels_for_one_gpu_are_optional_beside_general_ones(tmp_path):
    write(tmp_path, distribution("a", {"a/_C.so": elf(WIDE), "a/hopper.so": elf(*[fatbin("sm_90a")] * 99)}))
    assert outcome(inspect(tmp_path, "--gpu", "A100")) == "(NoKernelImage)"


def toolkit(major):
    name = f"libcudart.so.{major}"
    return distribution(f"nvidia-cuda-runtime-cu{major}", {f"nvidia/cu{major}/{name}": elf(soname=name)})


@pytest.mark.parametrize(("installed", "reason"), [([12], None), ([12, 13], None), ([13], "DriverTooOld")])
def test_of_a_packages_builds_the_one_whose_runtime_is_installed_counts(tmp_path, installed, reason):
    builds = {f"b/libb_cuda{n}0.so": elf(WIDE, needed=[f"libcudart.so.{n}"]) for n in (12, 13)}
    for files in (distribution("b", builds), base_system(), *map(toolkit, installed)):
        write(tmp_path, files)
    assert inspect(tmp_path, "--driver", "550")["reason"] == reason


def test_toolkit_wheels_that_pip_left_behind_fail_nothing(tmp_path):
    write(tmp_path, package("good", 12, site="") | toolkit(13))
    assert outcome(inspect(tmp_path, "--driver", "550")) == ""


def test_a_missing_library_fails_its_package_but_not_an_optional_plugin(tmp_path):
    plugin = {"io/libio.so": elf(), "io/libio_cuda.so": elf(needed=["libcublas.so.11"])}
    write(tmp_path, package("good", 12, site="") | distribution("io", plugin))
    assert outcome(inspect(tmp_path, "--driver", "550")) == "(MissingLibrary)"
    write(tmp_path, distribution("faiss", {"f.so": elf(WIDE, needed=["libcublas.so.11", "libcudnn.so.8"])}))
    report = inspect(tmp_path, "--driver", "550")
    assert blamed(report) == {("faiss", "MissingLibrary")}
    assert "`pip install nvidia-cublas-cu11 'nvidia-cudnn-cu11==8.*'`" in fix(report)


def test_a_package_for_another_cpu_is_not_hidden(tmp_path):
    write(tmp_path, package("good", 12) | distribution("arm", {"a.so": elf(WIDE, cpu="aarch64")}, site=SITE))
    assert blamed(inspect(tmp_path, "--cpu", "amd64")) == {("arm", "WrongArchitecture")}


def test_a_packages_unreadable_library_gives_no_verdict(tmp_path):
    write(tmp_path, package("good", 12) | distribution("cut", {"cut/a.so": elf(WIDE)[:300]}, site=SITE))
    assert inspect(tmp_path, "--driver", "550")["reason"] == "UnreadableFile"


@pytest.mark.parametrize(
    ("name", "cuda", "target", "command"),
    [
        ("torch", 13, "550 A100", "pip install --force-reinstall torch --index-url {}/cu126"),
        ("torch", 13, "570 B200", "pip install --force-reinstall torch --index-url {}/cu128"),
        ("torch", 12, "580 B200", "pip install --force-reinstall torch --index-url {}/cu130"),
        ("torch", 12, "580 P100", "pip install --force-reinstall torch --index-url {}/cu126"),
        ("torch", 12, "470 T4", "pip install --force-reinstall torch --index-url {}/cu118"),
        (
            "torchvision",
            13,
            "550 A100",
            "pip install --force-reinstall torch torchvision --index-url {}/cu126",
        ),
        ("cupy-cuda13x", 13, "550 A100", "pip uninstall -y cupy-cuda13x && pip install cupy-cuda12x"),
        ("libcudf-cu13", 13, "550 A100", "pip uninstall -y libcudf-cu13 && pip install libcudf-cu12"),
        ("xgboost", 12, "470 T4", "pip install 'xgboost==2.0.*'"),
        ("torch", 12, "470 K80", None),
        ("faiss-gpu-cu12", 12, "550 H100", None),  # no build of it has code for that GPU
    ],
)
def test_the_fix_is_a_command_for_a_build_that_fits(tmp_path, name, cuda, target, command):
    driver, gpu = target.split()
    advice = fix(inspect(write(tmp_path, package(name, cuda, NARROW)), "--driver", driver, "--gpu", gpu))
    if command:
        assert f": `{command.format('https://download.pytorch.org/whl')}`." in advice
    else:
        assert advice.startswith(f"Install a build of {name} made with")


@pytest.mark.parametrize("name", ["$(reboot)-cu13", "--target=x-cu13"])
def test_a_name_that_is_no_packages_gets_into_no_command(tmp_path, name):
    assert "pip " not in fix(inspect(write(tmp_path, package(name, 13)), "--driver", "550"))


def test_condas_packages_are_judged_apart_too(tmp_path):
    for name, cuda in (("good", 12), ("libfaiss", 13)):
        record = json.dumps({"files": [f"lib/{name}.so"]}).encode()
        library = elf(WIDE, **static_runtime(cuda * 1000))
        write(tmp_path, {f"conda-meta/{name}-1.9-h1_0.json": record, f"lib/{name}.so": library})
    write(tmp_path, {"bin/python3.12": elf(exe=True), "bin/python": "python3.12"})
    write(tmp_path / "envs/other", package("elsewhere", 14))
    report = inspect(tmp_path / "bin/python", "--driver", "550")
    assert blamed(report) == {("libfaiss", "DriverTooOld")}
    assert "`conda install libfaiss 'cuda-version=12.*'`" in fix(report)


@pytest.fixture
def venv(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    return tmp_path / "venv/bin/python", next(tmp_path.glob("venv/lib/*/site-packages"))


def test_a_venvs_python_stands_for_its_environment(venv):
    python, site = venv
    assert inspect(python, "--driver", "550")["reason"] == "NothingToJudge"
    write(site, package("new", 13, site=""))
    assert blamed(inspect(python, "--driver", "550")) == {("new", "DriverTooOld")}
    python.unlink()
    python.symlink_to("/gone/python3")
    assert outcome(inspect(python, "--driver", "580")) == ""


@pytest.mark.parametrize("way", ["pth", "finder", "PYTHONPATH"])
def test_packages_outside_the_venv_count_too(venv, tmp_path, way):
    python, site = venv
    files = {"mine/__init__.py": b"", "mine/_C.so": elf(**static_runtime(13000))}
    project = write(tmp_path / "project", files | {"data/old.so": elf(**static_runtime(14000))})
    hooks = {
        "pth": {"mine.pth": f"# editable\nimport os\n{project}\n".encode()},
        "finder": {"__editable___mine_1_finder.py": f"MAPPING: dict = {{'mine': '{project}/mine'}}".encode()},
    }
    write(site, package("good", 12, site="") | hooks.get(way, {}))
    env = {"PYTHONPATH": str(project) if way == "PYTHONPATH" else None}
    assert blamed(inspect(python, "--driver", "550", env=env)) == {("mine", "DriverTooOld")}
    assert outcome(inspect(python, "--driver", "580", env=env)) == ""


@pytest.mark.parametrize("link", ["new", "new/a.so"])
def test_an_environment_of_links_is_followed_from_its_python_alone(venv, tmp_path, link):
    python, site = venv
    write(tmp_path / "store", {"new/a.so": elf(**static_runtime(13000))})
    write(site, package("good", 12, site="") | {link: f"{tmp_path}/store/{link}"})
    assert blamed(inspect(python, "--driver", "550")) == {("new", "DriverTooOld")}
    assert inspect(python.parents[1], "--driver", "550")["reason"] == "NothingToJudge"


def test_a_venvs_own_package_shadows_the_systems(tmp_path):
    settings = f"home = {tmp_path}/base/bin\ninclude-system-site-packages = true\n".encode()
    write(tmp_path / "base", {"bin/python3.12": elf(exe=True)} | package("torch", 13))
    write(tmp_path / "venv", {"pyvenv.cfg": settings, "bin/python": f"{tmp_path}/base/bin/python3.12"})
    assert inspect(tmp_path / "venv/bin/python", "--driver", "550")["reason"] == "DriverTooOld"
    write(tmp_path / "venv", package("torch", 12))
    assert inspect(tmp_path / "venv/bin/python", "--driver", "550")["reason"] is None


@pytest.mark.parametrize(
    ("command", "reason"),
    [
        (["/old/bin/python", "a.py"], None),
        (["/new/bin/python", "a.py"], "DriverTooOld"),
        (None, "NothingToJudge"),
    ],
)
def test_an_image_is_judged_by_the_environment_that_it_starts(tmp_path, command, reason):
    files = {"usr/bin/python3.12": elf(exe=True)}
    for venv, cuda in (("old", 12), ("new", 13)):
        files |= {f"{venv}/pyvenv.cfg": b"home = /usr/bin", f"{venv}/bin/python": "/usr/bin/python3.12"}
        files |= package("torch", cuda, site=f"{venv}/{SITE}")
    path = image(tmp_path, base_system(), files, Cmd=command)
    assert inspect(path, "--driver", "550")["reason"] == reason
    assert inspect(path, "--driver", "470")["reason"] == "DriverTooOld"


def test_a_program_is_judged_with_the_library_that_holds_its_kernels(tmp_path):
    files = {"srv/app": elf(exe=True, needed=["libk.so"]), "usr/lib/libk.so": elf(NARROW, soname="libk.so")}
    files["usr/local/cuda/samples/deviceQuery"] = elf(WIDE, exe=True)
    report = inspect(write(tmp_path, base_system() | files), "--gpu", "H100")
    assert outcome(report) == "NoKernelImage"
    write(tmp_path, {"opt/tool": elf(WIDE, exe=True)})
    report = inspect(tmp_path, "--gpu", "H100")
    assert (report["verdict"], outcome(report)) == ("Unknown", "(NothingToJudge) (NoKernelImage)")


def test_mpis_cuda_plugins_decide_nothing(tmp_path):
    ucx = distribution("ucx", {"ucx/libuct_cuda.so": elf(WIDE, needed=["libcudart.so.14"])})
    assert inspect(write(tmp_path, ucx), "--driver", "550")["reason"] == "NothingToJudge"
    assert inspect(write(tmp_path, package("good", 12, site="")), "--driver", "550")["reason"] is None


def test_packages_that_differ_only_in_their_cuda_are_builds_of_one(tmp_path):
    write(tmp_path, package("nixl-cu12", 12) | package("nixl-cu13", 13))
    assert [inspect(tmp_path, "--driver", d)["reason"] for d in ("470", "550")] == ["DriverTooOld", None]


def test_a_helper_for_one_gpu_does_not_stand_for_its_package(tmp_path):
    write(tmp_path, distribution("jit", {"jit/sm120_moe/host.so": elf(**static_runtime(13000))}))
    assert inspect(tmp_path, "--driver", "550")["reason"] == "NothingToJudge"


def test_an_older_cuda_is_not_offered_for_a_missing_kernel(tmp_path):
    assert "pip" not in fix(inspect(write(tmp_path, package("a-cu13", 13, NARROW)), "--gpu", "H100"))


def test_a_program_in_a_folder_hides_neither_its_venv_nor_its_plugin(tmp_path):
    tool = {"bin/tool": elf(exe=True, **static_runtime(12000))}
    venv = write(tmp_path / "a", tool | package("new", 13, site=f".venv/{SITE}"))
    assert inspect(venv, "--driver", "550")["reason"] == "DriverTooOld"
    plugin = write(tmp_path / "b", tool | {"plugins/a.so": elf(WIDE, **static_runtime(13000))})
    assert [inspect(plugin, "--driver", d)["reason"] for d in ("550", "580")] == ["NothingToJudge", None]


@pytest.mark.parametrize(
    ("first", "reason"), [("true", "DriverTooOld"), ("pip install torch", "NothingToJudge")]
)
def test_a_package_that_the_image_may_replace_as_it_starts(tmp_path, first, reason):
    files = {f"usr/bin/{name}": elf(exe=True) for name in ("sh", "pip", "python3.12")}
    files |= package("torch", 13, site=f"usr/{SITE}")
    path = image(tmp_path, base_system(), files, Cmd=["sh", "-c", f"{first}; python3.12 a.py"])
    assert inspect(path, "--driver", "550")["reason"] == reason


def test_checkpoints_in_an_image_are_not_kept_as_pth_files(tmp_path, monkeypatch):
    monkeypatch.setattr("gpuvet.collect.files.budget.MOST_KEPT", 1 << 20)
    checkpoints = {"models/a.pth": bytes(2 << 20), f"{SITE}/good/weights.pth": bytes(2 << 20)}
    path = image(tmp_path, base_system(), package("good", 12) | checkpoints)
    assert outcome(inspect(path, "--driver", "550")) == ""
