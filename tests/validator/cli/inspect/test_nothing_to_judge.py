"""An input with no CUDA code is Unknown, and says what was looked at and what to give instead."""

import bz2
import json
import sys

import pytest
from forge import PACK, base_system, distribution, elf, fatbin, image, tar, wheel, write, zipped
from inspecting import fix, inspect, needs, outcome, refusal, run

TARGET = ("--driver", "550", "--gpu", "A100")


def unknown(path, *target):
    report = inspect(path, *(target or TARGET))
    assert (report["verdict"], report["reason"]) == ("Unknown", "NothingToJudge")
    return f"{report['findings'][0]['message']} {report['findings'][0]['fix']}"


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({}, "files in all: 0"),
        (
            {"a.py": b"", "b.py": b"", "k.cu": b""},
            "Python source: 2; CUDA source: 1; files in all: 3. Inspect",
        ),
        ({"k.cu": b""}, "Build it"),
        ({"dist/a.whl": b"PK"}, "Name each wheel"),
        ({"cuda.dll": b"MZ"}, "is for Windows"),
        ({"liba.so": elf()}, "programs and libraries: 1"),
        ({"liba.so": sys.executable}, "Links that lead out"),
        ({"liba.so": elf(needed=["libcuda.so.1"])}, "liba.so can call CUDA, but nothing"),
    ],
)
def test_a_folder(tmp_path, files, words):
    assert words in unknown(write(tmp_path, files))


def test_a_program_and_an_image_without_cuda(app, tmp_path):
    assert "nor a library that it links" in unknown(app())
    assert "No GPU code" in unknown(image(tmp_path / "image", base_system()))


def test_one_input_with_nothing_is_not_hidden_by_another(app, tmp_path):
    (tmp_path / "empty").mkdir()
    report = inspect(app(fatbin("sm_80")), tmp_path / "empty", *TARGET)
    assert (report["verdict"], report["findings"][0]["evidence"]["input"]) == ("Unknown", f"{tmp_path}/empty")


def test_with_no_target_it_only_lists(app):
    done = run(app())
    assert (done.returncode, "nor a library that it links" in done.stdout) == (0, True)


@pytest.mark.parametrize(
    ("name", "files", "words"),
    [
        ("a-1-cp311-cp311-win_amd64.whl", {"a/b.pyd": b"MZ"}, "is for Windows"),
        ("renamed.whl", {"a/cudart64_12.dll": b"MZ"}, "is for Windows"),
        ("a-1-cp311-cp311-macosx_11_0_arm64.whl", {"a/b.so": b"\xcf\xfa\xed\xfe"}, "is for macOS"),
        ("a-1-py3-none-any.whl", {"a/b.py": b""}, "Only its name says CUDA 13. Install it"),
    ],
)
def test_a_wheel(tmp_path, name, files, words):
    assert words in unknown(wheel(tmp_path / name, files, name="a-cu13"))


@pytest.mark.parametrize(
    ("other", "words"), [({}, "a CPU-only build"), ({"libtorch_hip.so": elf()}, "AMD's")]
)
def test_pytorch_without_cuda_is_named_even_beside_a_package_that_works(tmp_path, other, words):
    libraries = {f"torch/lib/{name}": file for name, file in ({"libtorch_cpu.so": elf()} | other).items()}
    write(
        tmp_path, distribution("torch", libraries) | distribution("xgboost", {"x.so": elf(fatbin("sm_80"))})
    )
    text = unknown(tmp_path)
    assert words in text
    assert text.endswith("torch --index-url https://download.pytorch.org/whl/cu126`.")


def conda_package(folder, form, files, depends=()):
    info = {"info/index.json": json.dumps({"name": "demo", "version": "1", "depends": depends}).encode()}
    if form == "tar.bz2":
        return write(folder, {"demo-1-0.tar.bz2": bz2.compress(tar(info | files))}) / "demo-1-0.tar.bz2"
    parts = {f"{kind}-demo-1-0.tar.zst": PACK["zstd"](tar(f)) for kind, f in (("pkg", files), ("info", info))}
    return zipped(folder / "demo-1-0.conda", {"metadata.json": "{}"} | parts)


@pytest.mark.parametrize("form", ["conda", "tar.bz2"])
def test_a_conda_package_is_read(tmp_path, form):
    files = {"lib/liba.so": elf(fatbin("sm_80"), needed=["libcudart.so.13", "libcublas.so.13"])}
    path = conda_package(tmp_path, form, files, ["cuda-cudart >=13.0,<14.0a0", "libcublas >=13.1"])
    report = inspect(path, *TARGET)
    assert (outcome(report), needs(report)["kind"]) == ("DriverTooOld", "conda package")
    assert "`conda install demo 'cuda-version=12.*'`" in fix(report)
    assert outcome(inspect(path, "--driver", "580")) == ""
    path.write_bytes(path.read_bytes()[:-40])
    assert "cut short" in refusal(path)


@pytest.mark.parametrize("form", ["conda", "tar.bz2"])
def test_a_conda_packages_dependencies_and_platform_count(tmp_path, form):
    files = {"lib/liba.so": elf(fatbin("sm_80", toolkit=None))}
    path = conda_package(tmp_path, form, files, ["cuda-version >=13.2,<13.3.0a0"])
    assert outcome(inspect(path, *TARGET)) == "DriverTooOld"
    assert "is for Windows" in unknown(conda_package(tmp_path, form, {"Library/bin/a.dll": b"MZ"}))


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("a.sif", b"#!/usr/bin/env run-singularity\n\0SIF_MAGIC\0", "apptainer build --sandbox"),
        ("a.sqsh", b"hsqs" + bytes(100), "unsquashfs"),
        ("train.py", b"import torch", "Python source"),
        ("python3", b"#!/usr/bin/env bash", "sys.executable"),
        ("Dockerfile", b"FROM scratch", "Build the image"),
        *(
            (name, b"torch", "a lock file or a list of requirements")
            for name in (
                "uv.lock",
                "package-lock.json",
                "conda-lock.yml",
                "pylock.toml",
                "requirements-dev.txt",
                "environment.yml",
            )
        ),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_way_to_go_on(tmp_path, name, content, words):
    assert words in refusal(write(tmp_path, {name: content}) / name, *TARGET)
