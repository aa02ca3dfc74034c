"""Cut, corrupt and hostile input: a clear error, within the limits, touching nothing else."""

import contextlib
import gzip
import json
import os
import pty
import subprocess
import sys
import tarfile
import zipfile

import pytest
from forge import (
    Layout,
    elf,
    fatbin,
    image,
    tar,
    wheel,
    write,
)
from inspecting import inspect, needs, outcome, refusal, run
from seeds import LAYER, RICH, SEEDS, saved

from gpuvet.collect.files import budget

BAD_FATBIN = bytearray(fatbin("sm_80"))
BAD_FATBIN[24:32] = b"\xff" * 8


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "it is empty"),
        (b"hello", "not an ELF program"),
        (b"#!/bin/sh\n", "a script"),
        (b"MZ\x90", "Windows"),
        (RICH[:300], "cut short"),
        (RICH[:16] + b"\1" + RICH[17:], "an object file"),
        (elf(bytes(BAD_FATBIN)), "has a bad size"),
        (elf(needed=[f"lib{n}" for n in range(5000)]), "more than 4096 dynamic entries"),
        (SEEDS["wheel"][:-30], "cut short or corrupt as a zip"),
        (gzip.compress(b"text"), "not a tar archive"),
        (gzip.compress(SEEDS["archive"])[:-50], "cut short"),
        (tar({"readme": b"text"}), "neither an image, a root filesystem nor a conda package"),
        (tar({"manifest.json": b"[" * 100_000}), "not JSON"),
        (tar({"manifest.json": b'[{"Config": 1}]'}), "config should be str"),
        (tar(saved(LAYER[:1000])), "layer 1 of 1: it is cut short"),
        (tar(saved(tar({"a": b""})[:512] + b"x" * 512)), "a header is bad"),
        (tar(saved(b"") | {"l": "l"}), "it lacks l"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_input_says_why(tmp_path, content, words):
    assert words in refusal(write(tmp_path, {"input": content}) / "input")


def test_a_pipe_and_a_link_loop_as_input(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "a pipe" in refusal(tmp_path / "pipe")
    assert "Too many levels" in refusal(write(tmp_path, {"loop": "loop"}) / "loop")


def test_a_changed_layer_does_not_match_its_digest(tmp_path):
    layer = tar({"a.so": RICH})
    image(tmp_path, layer)
    next(p for p in tmp_path.glob("blobs/*/*") if p.read_bytes() == layer).write_bytes(tar({"b.so": RICH}))
    assert "does not match its digest" in refusal(tmp_path)


def test_a_digest_cannot_be_a_path(tmp_path):
    write(tmp_path, Layout().tag({"digest": "sha256:../../../secret"}).files)
    assert "no sha256 or sha512 digest" in refusal(tmp_path)


@pytest.mark.parametrize("kind", ["gzip", "zstd", "wheel", "sparse"])
def test_decompression_bombs(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(budget, "FREE_UNPACKED", 1 << 20)
    files = {"bomb.so": b"\x7fELF" + bytes(20 << 20)}
    if kind == "sparse":
        info = tarfile.TarInfo("bomb.so")
        info.pax_headers = {"GNU.sparse.size": str(1 << 36), "GNU.sparse.map": "0,0"}
        path = image(tmp_path, info.tobuf())
    else:
        path = wheel(tmp_path / "b.whl", files) if kind == "wheel" else image(tmp_path, files, pack=kind)
    assert "decompression bomb" in refusal(path)


def test_links_cannot_make_a_path_of_any_length(tmp_path):
    links = {f"{n}": f"{n + 1}/" + "d/" * 2000 for n in range(39)}
    assert "0/x was not read" in run(image(tmp_path, links | {"0/x": RICH}), "--gpu", "8.0").stdout


def test_a_huge_tar_header_is_not_read_into_memory(tmp_path):
    info = tarfile.TarInfo("x")
    info.type, info.size = tarfile.GNUTYPE_LONGNAME, 1 << 32
    assert "tar header of more than 1 MiB" in refusal(image(tmp_path, info.tobuf()))


def test_a_wheels_member_that_cannot_be_bounded_is_not_unpacked(tmp_path):
    path = wheel(tmp_path / "w.whl", {"good.so": RICH})
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("bad.so", RICH, zipfile.ZIP_BZIP2)
    assert "not stored or deflated" in run(path, "--gpu", "8.0").stdout


@pytest.mark.parametrize(
    ("limit", "words"),
    [("MOST_FILES", "more than 5 files"), ("MOST_KEPT", "names"), ("MOST_LOOKUPS", "5 places")],
)
def test_limits_of_size(tmp_path, monkeypatch, limit, words):
    monkeypatch.setattr(budget, limit, 5)
    assert words in refusal(image(tmp_path, {f"{n}.so": RICH for n in range(9)}))


def test_the_time_limit_gives_no_verdict(tmp_path):
    report = inspect(image(tmp_path, {"a.so": RICH}), "--driver", "550", "--timeout", "1e-9")
    assert (report["verdict"], report["reason"]) == ("Unknown", "Timeout")


AUDITED = """
import sys
from gpuvet.diagnose.programs import read_inputs
def watch(event, args):
    if event in ("open", "os.scandir", "os.mkdir", "os.symlink", "os.link", "os.exec", "subprocess.Popen"):
        print(event, args[0])
sys.addaudithook(watch)
for roles in read_inputs(sys.argv[1:], {}):
    print("kernels", sum(part.binary.containers for part in roles.program.parts))
"""


def test_nothing_outside_the_input_is_read_or_written(tmp_path):
    outside = write(tmp_path / "outside", {"libcudart.so.12": RICH, "ld.conf": b"/x"})
    links = {
        "abs": str(outside),
        "up": "../" * 30 + str(outside),
        "near": "../outside",
        "near.so": "../outside/libcudart.so.12",
        "loop": "loop",
        "ping": "pong",
        "pong": "ping/x",
    }
    root = links | {
        "etc/ld.so.conf": f"{outside}\n/near\n/loop\ninclude {outside}/*.conf\ninclude ld.so.conf".encode(),
        "app": elf(
            exe=True, needed=["libcudart.so.12"], rpath=f"/abs:/up:/ping:$ORIGIN/../outside:{outside}"
        ),
    }
    escapes = {"../outside/new.so": elf(), "abs/new.so": elf(), "loop/new.so": elf()}
    escapes["hard.so"] = ("../outside/libcudart.so.12",)
    inputs = (
        write(tmp_path / "folder", links),
        write(tmp_path / "root", root),
        image(tmp_path / "image", root | escapes, Cmd=["/app"]),
        wheel(tmp_path / "w.whl", {"../outside/new.so": elf()}),
    )
    os.mkfifo(tmp_path / "folder/pipe.so")
    log = subprocess.check_output([sys.executable, "-c", AUDITED, *inputs], text=True)
    assert f"open {tmp_path}/root/app" in log
    assert str(outside) not in log
    assert log.count("kernels 0") == len(inputs)
    assert sorted(path.name for path in outside.iterdir()) == ["ld.conf", "libcudart.so.12"]
    assert "near.so" in needs(inspect(inputs[0], "--driver", "550"))["unknown"][0]
    assert [outcome(inspect(path, "--driver", "550")) for path in inputs[1:3]] == ["MissingLibrary"] * 2
    assert all("leads out of the" in run(path, "--driver", "550").stdout for path in inputs[2:])


def test_a_layouts_blob_cannot_link_out_of_it(tmp_path):
    layer = tar({"a.so": RICH})
    blob = next(p for p in image(tmp_path / "i", layer).glob("blobs/*/*") if p.read_bytes() == layer)
    blob.symlink_to(blob.rename(tmp_path / "outside"))
    assert "it lacks blobs/" in refusal(tmp_path / "i")


def test_names_stay_text(tmp_path):
    name = "\x1b]0;x\x07[red]\n"
    path = image(
        tmp_path, {name: elf(fatbin("sm_80"), exe=True, needed=[name])}, Env=[f"NVIDIA_REQUIRE_{name}=x"]
    )
    text = run(path, "--driver", "550").stdout
    assert "[red]" in text
    assert text.replace("\n", "").isprintable()


def test_a_bug_of_ours_exits_3(tmp_path, monkeypatch):
    monkeypatch.setattr("gpuvet.cli.commands.inspect.judge_matrix", lambda *_: 1 / 0)
    done = run(write(tmp_path, {"a": RICH}), "--driver", "550")
    assert (done.returncode, "ZeroDivisionError" in done.stdout) == (3, True)


def test_a_long_scan_shows_progress_on_a_terminal(tmp_path):
    script = (
        "from gpuvet import cli; from gpuvet.cli.commands import inspect\n"
        "from gpuvet.collect.files import budget\n"
        "inspect._QUIET_SECONDS = budget._REPORT_EVERY = -1; cli.main()"
    )
    ours, theirs = pty.openpty()
    command = [
        sys.executable,
        "-c",
        script,
        "inspect",
        write(tmp_path, {"a.so": RICH}),
        "--gpu=8.0",
        "-ojson",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):  # how a terminal ends
            while chunk := os.read(ours, 1 << 16):
                shown += chunk
        assert json.load(process.stdout)["verdict"] == "Passed"
    os.close(ours)
    assert b"Reading 1 files" in shown
    assert shown.endswith(b"\r\x1b[K")
