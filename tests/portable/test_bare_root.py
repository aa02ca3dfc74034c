"""The portable gpuvet in a read-only root that holds only glibc, as PID 1 and not as root."""

import gzip
import io
import json
import os
import platform
import sys
import tarfile

import pytest
from machines import machine_in, report_of

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

pytestmark = pytest.mark.nvidia

CLUTTERED = {
    "HOME": "/home",
    "PYTHONHOME": "/opt/conda",
    "PYTHONPATH": "/app:/usr/lib",
    "PYTHONIOENCODING": "no-such-codec",
    "PYTHONINSPECT": "1",
    "PYTHONEXECUTABLE": "/opt/conda/bin/python",
    "LD_LIBRARY_PATH": "/usr/local/cuda/lib64::/usr/local/nvidia/lib",
    "GLIBC_TUNABLES": "glibc.malloc.arena_max=2:glibc.malloc.tcache_count=1",
    "LANG": "en_US.UTF-8",
    "odd name": "\udcff\n",
}


@pytest.fixture
def on(tmp_path):
    """The options that put a simulated machine's files and driver in the root."""

    def options(profile, **overrides):
        machine = machine_in(tmp_path, profile, **overrides)
        outside = machine.root.parent
        path = machine.host_env["LD_LIBRARY_PATH"].replace(str(outside), "/machine")
        return {
            "env": {"LD_LIBRARY_PATH": path},
            "mounts": ("-t tmpfs none tmp", f"--bind {outside} machine"),
        }

    return options


def test_check(contained, on):
    report = report_of(contained("/gpuvet", "check", "--root=/machine/root", "-ojson", **on("healthy")))
    assert [result["outcome"] for result in report["facts"]["vectoradd"]] == ["verified"] * 8

    done = contained("/gpuvet", "check", "--root=/machine/root", **on("forward-compat"))
    assert (done.returncode, done.stderr) == (1, ""), done.stdout
    assert "Failed: ForwardCompatUnsupported" in done.stdout


def test_run_reads_an_env_file(contained, bare_root):
    (bare_root / "job.env").write_text("A='b c'", encoding="utf-16")
    (bare_root / "job.env").chmod(0o644)
    done = contained("/gpuvet", "run", "--no-check", "--env-file=/job.env", "--", "/app", "env")
    assert (done.returncode, "A=b c" in done.stdout) == (0, True), done.stderr


def test_explain(contained):
    done = contained("/gpuvet", "explain", "-ojson", "-", input="CUDA driver is a stub library\n")
    assert (done.returncode, json.loads(done.stdout)["reason"]) == (1, "StubLibcuda")


def test_inspect(contained):
    done = contained(
        "/gpuvet", "inspect", "-ojson", "/app", "--glibc=2.1", "--driver=550.54.15", "--gpu=sm_89"
    )
    assert (done.returncode, json.loads(done.stdout)["reason"]) == (1, "GlibcTooOld")


def saved_image(file, program, compress):
    """An image as `docker save` writes it, which holds one program and no libc."""

    def tar(files):
        out = io.BytesIO()
        with tarfile.open(fileobj=out, mode="w") as archive:
            for name, data in files.items():
                entry = tarfile.TarInfo(name)
                entry.size, entry.mode = len(data), 0o755
                archive.addfile(entry, io.BytesIO(data))
        return out.getvalue()

    manifest = [{"Config": "config.json", "RepoTags": ["app:1"], "Layers": ["layer"]}]
    config = {"os": "linux", "config": {"Entrypoint": ["/app"]}}
    files = {"manifest.json": json.dumps(manifest).encode(), "config.json": json.dumps(config).encode()}
    file.write_bytes(tar(files | {"layer": compress(tar({"app": program}))}))
    file.chmod(0o644)


@pytest.mark.parametrize("compress", [gzip.compress, zstd.compress], ids=["gzip", "zstd"])
def test_inspect_reads_a_saved_image(contained, bare_root, tmp_path, compress):
    tmp_path.chmod(0o755)
    saved_image(tmp_path / "image.tar", (bare_root / "app").read_bytes(), compress)
    mounts = ("-t tmpfs none tmp", f"--bind {tmp_path} scratch")
    done = contained(
        "/gpuvet", "inspect", "-ojson", "/scratch/image.tar", "--driver=550.54.15", mounts=mounts
    )
    assert (done.returncode, done.stderr, json.loads(done.stdout)["reason"]) == (1, "", "MissingLibrary")


def test_inspect_says_that_it_cannot_reach_a_registry(contained):
    done = contained("/gpuvet", "inspect", "localhost:1/app:1", "--driver=550.54.15")
    assert done.returncode == 2
    assert "has no registry client" in done.stderr
    assert "Traceback" not in done.stderr


def test_run(contained, on):
    done = contained(
        "/gpuvet", "run", "--root=/machine/root", "--strict", "--", "/app", "ids", **on("healthy")
    )
    assert (done.returncode, done.stdout, done.stderr) == (0, "1 65534\n", "")

    done = contained("/gpuvet", "run", "--", "/app", "crash")
    assert done.returncode == 139
    assert done.stderr.endswith("gpuvet: Failed: Crashed\n")


def test_bundle(contained, tmp_path):
    tmp_path.chmod(0o1777)
    done = contained("/gpuvet", "bundle", "/scratch/b.tar.gz", mounts=[f"--bind {tmp_path} scratch"])
    assert done.stdout.startswith("Wrote /scratch/b.tar.gz"), done.stderr
    with tarfile.open(tmp_path / "b.tar.gz") as archive:
        assert json.load(archive.extractfile("gpuvet-bundle/report.json"))["schema"] == 1


@pytest.mark.parametrize(
    ("env", "proc"), [({}, True), ({}, False), (CLUTTERED, True), (CLUTTERED | {"LC_CTYPE": "POSIX"}, False)]
)
def test_the_command_gets_the_environment_byte_for_byte(contained, env, proc):
    done = contained("/gpuvet", "run", "--", "/app", "env", env=env, proc=proc)
    assert (done.returncode, done.stdout) == (0, "".join(f"{name}={value}\0" for name, value in env.items()))
    assert "did not finish" not in done.stderr


def test_a_noexec_tmp_is_passed_over_for_the_one_writable_folder(contained):
    done = contained("/gpuvet", "--version", mounts=["-t tmpfs -o noexec none tmp", "-t tmpfs none scratch"])
    assert done.stdout.startswith("gpuvet ")
    assert done.stderr.startswith("gpuvet: unpacked itself into /scratch/.gpuvet-65534-")


@pytest.mark.parametrize(
    ("option", "why"), [("noexec", "mounted noexec"), ("size=1m", "No space left on device")]
)
def test_with_nowhere_to_unpack_it_says_why(contained, option, why):
    done = contained("/gpuvet", "--version", env={"HOME": "/home"}, mounts=[f"-t tmpfs -o {option} none tmp"])
    assert (done.returncode, done.stdout) == (3, "")
    for said in (f"/tmp: {why}", "/home: Read-only file system", "GPUVET_UNPACK_DIR"):
        assert said in done.stderr


def test_a_copy_of_the_folder_runs_modules_with_nothing_writable(contained, on):
    options = on("healthy", gpus={"count": 1})
    files = ("--facts=/dev/null", "--message=/dev/null", "--root=/machine/root")
    done = contained(
        "/opt/copy/gpuvet", "-m", "pod.stage", "driver", *files, env=CLUTTERED, mounts=options["mounts"][1:]
    )
    assert (done.returncode, json.loads(done.stdout)["facts"]["driverVersion"]) == (0, "580.95.05")

    done = contained("/opt/copy/gpuvet", "run", "--no-check", "--", "/app", "env", mounts=())
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_without_glibc_it_says_so(contained):
    done = contained(
        "/opt/copy/gpuvet", "check", mounts=[f"-t tmpfs none usr/lib/{platform.machine()}-linux-gnu"]
    )
    assert done.returncode == 3
    assert "UnsupportedImage: this system has no glibc" in done.stderr


def test_a_folder_of_another_users_is_not_trusted(contained, tmp_path):
    tmp_path.chmod(0o1777)
    shared = [f"--bind {tmp_path} tmp"]
    contained("/gpuvet", "--version", mounts=shared)
    (first,) = tmp_path.iterdir()
    python = first / "bin/python"
    python.write_bytes(bytes(python.stat().st_size))
    first.chmod(0o755)
    os.chown(first, 1234, 1234)

    assert contained("/gpuvet", "--version", mounts=shared).stdout.startswith("gpuvet ")
    assert len(list(tmp_path.iterdir())) == 2
