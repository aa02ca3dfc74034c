"""A closed pipe or a full disk must not read as a verdict."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from machines import machine_in

FULL = "Error: cannot write the output: No space left on device.\n"


def gpuvet(*args, before=(), **streams):
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
    return subprocess.run([*before, sys.executable, "-m", "gpuvet", *args], text=True, timeout=60, **streams)


@pytest.mark.parametrize("args", [("--help",), ("explain", "CUDA error: out of memory")])
def test_a_closed_pipe_is_141_and_a_full_disk_is_2(args):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing, "w") as closed, Path("/dev/full").open("w") as full:
        endings = [gpuvet(*args, stdout=stream) for stream in (closed, full)]
    assert [(done.returncode, done.stderr) for done in endings] == [(141, ""), (2, FULL)]


def test_bad_usage_is_still_2_when_it_cannot_be_told():
    with Path("/dev/full").open("w") as full:
        assert gpuvet("--nonsense", stderr=full).returncode == 2


def test_half_a_bundle_is_not_left_behind(tmp_path):
    root, file = machine_in(tmp_path, "cpu-only").root, tmp_path / "b.tar.gz"
    limited = ("sh", "-c", 'ulimit -f 1; PYTHONDONTWRITEBYTECODE=1 exec "$@"', "sh")
    done = gpuvet("bundle", f"--root={root}", file, before=limited)
    assert (done.returncode, file.exists()) == (2, False)
    assert done.stderr.endswith("File too large\n")
