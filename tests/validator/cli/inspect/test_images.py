"""Images: their forms, their layers, and the libcuda that they would get."""

import gzip
import json
import struct

import pytest
from forge import (
    LOADER,
    Layout,
    base_system,
    compat_libcuda,
    elf,
    fatbin,
    image,
    stub_libcuda,
    tar,
    write,
)
from inspecting import fix, inspect, needs, outcome, refusal, saved_report

from gpuvet.model.machine import Card, Machine, Origin
from gpuvet.rules.program.require import holds

BASE = base_system()
COMPAT = "usr/local/cuda/compat"


def program(major, **options):
    needed = [f"libcudart.so.{major}", "libc.so.6"]
    return elf(fatbin("sm_80"), exe=True, needed=needed, interpreter=LOADER, **options)


def toolkit(major):
    return {
        "usr/local/cuda": f"cuda-{major}",
        f"usr/local/cuda-{major}/lib64/libcudart.so.{major}": elf(soname=f"libcudart.so.{major}"),
        f"usr/local/cuda-{major}/lib64/stubs/libcuda.so": stub_libcuda(),
        "etc/ld.so.conf.d/000_cuda.conf": b"/usr/local/cuda/lib64\n",
    }


def cuda_files(report):
    return sorted(file["path"] for file in needs(report)["files"])


LAYERS = (BASE, toolkit(13), {"app/train": program(13)})


def docker_save(*layers, tags=("demo:1",)):
    files = {f"{number}/layer.tar": tar(layer) for number, layer in enumerate(layers)}
    files |= {"again/layer.tar": "../0/layer.tar", "repositories": b"{}"}
    listed = {
        "Config": "c.json",
        "RepoTags": tags,
        "Layers": ["again/layer.tar", *list(files)[: len(layers)]],
    }
    config = {"architecture": "amd64", "os": "linux", "config": {"Env": None, "Cmd": ["/app/train"]}}
    return files | {"c.json": json.dumps(config).encode(), "manifest.json": json.dumps([listed]).encode()}


def oci(pack):
    layout = Layout()
    return layout.tag(layout.image(*LAYERS, pack=pack, Entrypoint=["train"], Env=["PATH=/bin:/app"])).files


FORMS = {
    "gzip layout": lambda: oci("gzip"),
    "zstd layout": lambda: oci("zstd"),
    "plain layout": lambda: oci("plain"),
    "layout as a tar": lambda: tar(oci("zstd")),
    "docker save": lambda: tar(docker_save(*LAYERS)),
    "docker save, gzipped": lambda: gzip.compress(tar(docker_save(*LAYERS))),
    "docker save, unpacked": lambda: docker_save(*LAYERS),
    "docker export": lambda: tar(LAYERS[0] | LAYERS[1] | LAYERS[2]),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_verdicts(tmp_path, form):
    made = FORMS[form]()
    path = write(tmp_path, made) if isinstance(made, dict) else write(tmp_path, {"i": made}) / "i"
    assert outcome(inspect(path, "--driver", "580", "--gpu", "A100")) == ""
    report = inspect(path, "--driver", "550")
    assert (outcome(report), needs(report)["ownGlibc"]) == ("DriverTooOld", "2.35")
    assert "/app/train" in report["findings"][0]["evidence"]["files"]


KERNEL = elf(fatbin("sm_80"))


@pytest.mark.parametrize(
    ("upper", "left"),
    [
        ({"opt/a/.wh.one.so": b""}, ["/opt/a/sub/two.so"]),
        ({"opt/.wh.a": b""}, []),
        ({"opt/a/.wh..wh..opq": b"", "opt/a/new.so": KERNEL}, ["/opt/a/new.so"]),
        ({"opt/a/sub/new.so": KERNEL, "opt/a/.wh..wh..opq": b""}, ["/opt/a/sub/new.so"]),
        ({"opt/a/one.so": KERNEL, "opt/a/.wh.one.so": b"", "opt/a/.wh.sub": b""}, ["/opt/a/one.so"]),
        ({"opt/a/one.so": b"text", "opt/a/sub": b"text"}, []),
        ({"./opt/a": None}, ["/opt/a/one.so", "/opt/a/sub/two.so"]),
        ({"opt/b.so": ("opt/a/one.so",), "opt/.wh.a": b""}, ["/opt/b.so"]),
        ({"link/.wh.sub": b"", "link/new.so": KERNEL}, ["/opt/a/new.so", "/opt/a/one.so"]),
    ],
)
def test_layers_and_whiteouts(tmp_path, upper, left):
    lower = {"opt/a/one.so": KERNEL, "opt/a/sub/two.so": KERNEL, "link": "/opt/a"}
    assert cuda_files(inspect(image(tmp_path, lower, b"", upper), "--gpu", "8.0")) == left


def test_an_index_gives_the_image_for_the_targets_cpu(tmp_path):
    layout = Layout()
    images = (
        layout.image({}, arch="unknown", os="unknown"),
        layout.image({"arm.so": elf(fatbin("sm_90"), cpu="aarch64")}, arch="arm64"),
        layout.image({"x86.so": KERNEL}),
    )
    write(tmp_path, layout.tag(layout.index(*images)).files)
    assert cuda_files(inspect(tmp_path, "--cpu", "arm64")) == ["/arm.so"]
    assert cuda_files(inspect(tmp_path, "--cpu", "x86_64")) == ["/x86.so"]
    assert outcome(inspect(tmp_path, "--cpu", "ppc64le")) == "WrongArchitecture"


def test_one_of_several_images_must_be_named(tmp_path):
    layout = Layout()
    write(
        tmp_path,
        layout.tag(layout.image({"a.so": KERNEL}), "a").tag(layout.image({"b.so": KERNEL}), "b").files,
    )
    assert "several images (a, b)" in refusal(tmp_path)
    assert "no image tagged c" in refusal(f"{tmp_path}:c")
    assert cuda_files(inspect(f"{tmp_path}:b", "--gpu", "8.0")) == ["/b.so"]


def test_the_images_environment_and_cache_find_libraries(tmp_path):
    name, path = b"libcudart.so.12\0", b"/opt/x/libcudart.so.12\0"
    cache = struct.pack("=20sI24xiII12x", b"glibc-ld.so.cache1.1", 1, 0x303, 72, 72 + len(name)) + name + path
    files = BASE | {"opt/x/libcudart.so.12": elf(), "train": program(12)}
    cases = {
        "none": (files, [], "MissingLibrary"),
        "variable": (files, ["LD_LIBRARY_PATH=/opt/x"], ""),
        "cache": (files | {"etc/ld.so.cache": cache}, [], ""),
    }
    for case, (layer, env, expected) in cases.items():
        assert (
            outcome(inspect(image(tmp_path / case, layer, Env=env, Cmd=["/train"]), "--gpu", "8.0"))
            == expected
        )


@pytest.mark.parametrize(
    ("prepare", "expected"),
    [
        ("export LD_LIBRARY_PATH=/opt/x", ""),
        ("cd /opt/x", "MissingLibrary"),
        ("ldconfig /opt/x", "(MissingLibrary)"),
    ],
)
def test_a_script_may_put_a_library_on_the_path(tmp_path, prepare, expected):
    files = BASE | {"opt/x/libcudart.so.12": elf(), "train": program(12)}
    files |= {"start.sh": f'#!/bin/sh\n{prepare}\nexec "$@"'.encode()}
    path = image(tmp_path, files, Entrypoint=["/start.sh"], Cmd=["/train"])
    assert outcome(inspect(path, "--gpu", "8.0")) == expected


@pytest.mark.parametrize(
    ("entrypoint", "cmd", "started"),
    [
        (None, ["/bin/sh", "-c", "exec train --epochs $N"], True),  # a Dockerfile's shell form
        (["/tini", "-g", "--", "train"], ["--help"], True),
        (["/tini", "--"], ["sh", "-c", "train"], True),
        (["/opt/nvidia/nvidia_entrypoint.sh"], ["train"], True),
        (["/good"], ["train"], False),  # its subcommand
        (None, ["sh", "-c", ". /env.sh && train"], False),
        (None, ["sh", "-c", "LD_LIBRARY_PATH=/x train"], True),
        (None, ["sh", "-c", "train 'unclosed"], False),
    ],
)
def test_which_program_an_image_starts(tmp_path, entrypoint, cmd, started):
    files = {"good": program(12), "bin/train": program(13), "bin/sh": elf(exe=True), "tini": elf(exe=True)}
    files |= {f"usr/lib/libcudart.so.{major}": elf() for major in (12, 13)}
    path = image(tmp_path, BASE, files, Entrypoint=entrypoint, Cmd=cmd)
    report = inspect(path, "--driver", "550")
    unknown = "(NothingToJudge) " * (entrypoint != ["/good"])
    assert outcome(report) == ("DriverTooOld" if started else f"{unknown}(DriverTooOld)")


def test_a_cut_entrypoint_gives_no_verdict(tmp_path):
    path = image(tmp_path, *LAYERS, {"serve": program(13)[:300]}, Entrypoint=["/serve"])
    assert inspect(path, "--driver", "580")["verdict"] == "Unknown"


def test_an_image_is_judged_by_its_own_glibc(tmp_path):
    layers = (BASE, toolkit(12), {"train": program(12, needs=[("libc.so.6", "GLIBC_2.34")])})
    assert outcome(inspect(image(tmp_path / "a", *layers), "--glibc", "2.17")) == ""
    report = inspect(image(tmp_path / "b", *layers, base_system("2.31")), "--glibc", "2.39")
    assert outcome(report) == "GlibcTooOld"
    assert "a base image with glibc 2.34 or newer" in fix(report)


def test_a_musl_image(tmp_path):
    report = inspect(image(tmp_path, {"lib/ld-musl-x86_64.so.1": elf()}), "--driver", "550")
    assert (report["verdict"], report["reason"]) == ("Unknown", "UnsupportedImage")


WAYS = {
    "idle": ({}, []),
    "conf": ({"etc/ld.so.conf.d/cuda-compat.conf": f"/{COMPAT}".encode()}, []),
    "late conf": ({"etc/ld.so.conf.d/zz.conf": f"/{COMPAT}".encode()}, []),
    "variable": ({}, [f"LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/{COMPAT}"]),
    "behind the driver": ({}, [f"LD_LIBRARY_PATH=/usr/lib/x86_64-linux-gnu:/{COMPAT}"]),
}


@pytest.mark.parametrize(
    ("way", "target", "expected"),
    [
        ("idle", "590.48.01 --gpu 4090", ""),
        ("idle", "580.65.06 --gpu 4090", ""),
        ("idle", "550.54.15 --gpu L4", ""),
        ("idle", "550.54.15 --gpu 4090", "ForwardCompatUnsupported DriverTooOld"),
        ("idle", "550.54.15 --gpu 8.9 --brand geforce", "ForwardCompatUnsupported DriverTooOld"),
        ("idle", "550.54.15 --gpu 8.9", "(ForwardCompatUnsupported)"),
        ("idle", "545.23.08 --gpu L4", "DriverTooOld (CompatLibcudaMismatch)"),
        ("conf", "590.48.01 --gpu L4", "CompatLibcudaMismatch"),
        ("conf", "580.126.09 --gpu L4", "CompatLibcudaMismatch"),
        ("conf", "580.95.05 --gpu 4090", ""),
        ("conf", "580 --gpu 4090", ""),
        ("conf", "545.23.08 --gpu L4", "CompatLibcudaMismatch DriverTooOld"),
        ("conf", "535.104.05 --gpu A100", ""),
        ("variable", "590.48.01 --gpu L4", "CompatLibcudaMismatch"),
        ("variable", "570.26 --gpu 4090", "ForwardCompatUnsupported DriverTooOld"),
        ("late conf", "590.48.01 --gpu L4", ""),
        ("behind the driver", "590.48.01 --gpu L4", ""),
    ],
)
def test_whether_a_compat_libcuda_wins_and_works(tmp_path, way, target, expected):
    compat = {
        f"{COMPAT}/libcuda.so.580.95.05": compat_libcuda("580.95.05", "13.0", (535, 550, 570, 575, 580)),
        f"{COMPAT}/libcuda.so.1": "libcuda.so.580.95.05",
    }
    files, env = WAYS[way]
    report = inspect(image(tmp_path, *LAYERS, compat | files, Env=env), "--driver", *target.split())
    assert outcome(report) == expected
    codes = {"ForwardCompatUnsupported": 804, "CompatLibcudaMismatch": 803}
    assert all(
        f["evidence"]["cudaError"] == codes[f["reason"]] for f in report["findings"] if f["reason"] in codes
    )


def test_an_old_compat_library_without_a_note(tmp_path):
    files = {f"{COMPAT}/libcuda.so.1": compat_libcuda("470.57.02", branches=())}
    path = image(
        tmp_path / "i", BASE, files, {"a.so": elf(fatbin("sm_60"))}, Env=[f"LD_LIBRARY_PATH=/{COMPAT}"]
    )
    for brand, expected in ((5, "ForwardCompatUnsupported"), (2, "")):
        saved = saved_report(tmp_path / "r.json", "450.142.00", "11.0", "some card", "6.1", brand)
        assert outcome(inspect(path, "--target", saved)) == expected


@pytest.mark.parametrize(
    ("files", "env", "expected"),
    [
        ({}, ["LD_LIBRARY_PATH=/usr/local/cuda/lib64/stubs"], "(StubLibcuda)"),
        ({"etc/ld.so.conf.d/stubs.conf": b"/usr/local/cuda/lib64/stubs"}, [], "StubLibcuda"),
        ({"usr/local/cuda/lib64/libcuda.so.1": "stubs/libcuda.so"}, [], "StubLibcuda"),
        ({"usr/lib/x86_64-linux-gnu/libcuda.so.1": stub_libcuda()}, [], ""),  # the driver's replaces it
    ],
)
def test_a_stub_in_an_image(tmp_path, files, env, expected):
    assert outcome(inspect(image(tmp_path, *LAYERS, files, Env=env), "--driver", "580")) == expected


GATE = "cuda>=13.0 brand=tesla,driver>=535,driver<536 brand=nvidia,driver>=535,driver<536"


@pytest.mark.parametrize(
    ("expression", "driver", "cuda", "brands", "answer"),
    [
        (GATE, "580.65.06", "13.0", (5,), True),
        (GATE, "535.104.05", "12.2", (14,), True),
        (GATE, "535", "12.2", (2, 14), True),
        (GATE, "535.104.05", "12.2", (5,), False),
        (GATE, "535.104.05", "12.2", (), None),
        (GATE, "550.54.15", "12.4", (), False),
        ("CUDA=12", "525.60.13", "12.0", (), True),
        ("driver>=535.100", "535", "12.2", (), None),
        ("driver=535.100", "535", "12.2", (), None),
        ("arch>=8.0,brand!=GeForce", "535", "12.2", (2,), True),
        ("arch>8.9", "535", "12.2", (2,), False),
        ("memory>1", "535", "12.2", (2,), None),
    ],
)
def test_nvidia_require(expression, driver, cuda, brands, answer):
    assert holds(expression, Machine(Origin.TYPED, driver, cuda, (Card(None, "8.9", brands),))) is answer


def test_an_unmet_nvidia_require_fails_an_image_unless_disabled(tmp_path):
    env = [f"NVIDIA_REQUIRE_CUDA={GATE}", "NVIDIA_REQUIRE_JETPACK=csv-mounts=all"]
    report = inspect(image(tmp_path / "a", BASE, Env=env), "--driver", "550")
    assert (outcome(report), needs(report)["require"]) == ("RequirementNotMet", env[:1])
    assert "nvidia/cuda base image" in fix(report)
    assert "driver to 580 or newer" in fix(report)
    assert "NVIDIA_REQUIRE_CUDA" in needs(inspect(tmp_path / "a", "--driver", "535"))["unknown"][0]
    disabled = image(tmp_path / "b", BASE, {"a.so": KERNEL}, Env=[*env, "NVIDIA_DISABLE_REQUIRE=true"])
    assert outcome(inspect(disabled, "--driver", "550")) == ""
