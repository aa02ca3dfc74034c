import json
import os
import sys
import tarfile

import pytest
from machines import check, machine_in

from gpuvet.collect.host.toolkits import _toolkit


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def install_toolkit(machine, version):
    home = machine.root / f"usr/local/cuda-{version}"
    script(home / "bin/nvcc", "exit 1")
    major, minor = map(int, version.split("."))
    (home / "include").mkdir()
    (home / "include/cuda.h").write_text(f"#define CUDA_VERSION {major * 1000 + minor * 10}\n")
    (home / "include/cuda_runtime.h").touch()
    return {"PATH": f"/usr/local/cuda-{version}/bin", "CUDA_HOME": "", "CUDA_PATH": ""}


@pytest.mark.parametrize(
    ("nvcc", "driver", "model", "compat", "warnings"),
    [
        ("11.8", "550.54.15", "t4", None, []),
        ("12.9", "550.54.15", "t4", None, [("PtxTooNew", "info")]),
        ("13.0", "550.54.15", "t4", None, [("DriverTooOld", "warning")]),
        ("12.9", "535.104.05", "t4", "575.57.08", []),
        ("13.0", "580.95.05", "v100", None, [("NoKernelImage", "warning")]),
    ],
)
def test_nvcc_is_held_against_the_driver_and_the_machine_still_passes(
    tmp_path, nvcc, driver, model, compat, warnings
):
    driver = {"version": driver, "flavor": "proprietary"}
    machine = machine_in(
        tmp_path, driver=driver, gpus={"count": 1, "model": model}, container={"compat": compat}
    )
    report = check(machine, env=install_toolkit(machine, nvcc))
    assert (report["verdict"], [(f["reason"], f["severity"]) for f in report["findings"]]) == (
        "Passed",
        warnings,
    )


def test_toolkits_are_listed_and_only_the_one_in_use_is_judged(tmp_path):
    machine = machine_in(tmp_path, "stub", container={"stub": None})
    install_toolkit(machine, "13.0")
    env = install_toolkit(machine, "12.4")
    (machine.root / "usr/local/cuda").symlink_to("cuda-12.4")
    (machine.root / "usr/local/cuda-13.0/include/cuda_runtime.h").unlink()
    report = check(machine, env=env | {"CUDA_HOME": "/opt/gone"})
    tools = report["facts"]["buildTools"]
    assert [(t["version"], t["hasHeaders"], t["inUse"]) for t in tools["toolkits"]] == [
        ("12.4", True, True),
        ("13.0", False, False),
    ]
    assert tools["freeDiskMib"]["."] > 0
    assert [finding["reason"] for finding in report["findings"]] == ["MissingPath"]
    text = machine.run_check(env=env).stdout
    assert "cuda-13.0: CUDA 13.0, nvcc, no headers" in text
    assert "free disk" in text


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "version.json",
            '{"cuda": {"name": "CUDA SDK", "version": "12.4.1"}, "cuda_cudart": {"version": "9.9"}}',
        ),
        ("version.txt", "CUDA Version 12.4.131"),
        ("bin/nvcc", "echo 'Cuda compilation tools, release 12.4, V12.4.131'"),
    ],
)
def test_a_toolkit_with_no_headers_still_gives_its_version(tmp_path, name, text):
    script(tmp_path / name, text)
    assert _toolkit(tmp_path, in_use=True, may_run=True).version == "12.4"


def bundle(machine, *args, env=None):
    return machine.run(sys.executable, "-m", "gpuvet", "bundle", f"--root={machine.root}", *args, env=env)


def contents(path):
    with tarfile.open(path) as archive:
        return {
            m.name.removeprefix("gpuvet-bundle/"): archive.extractfile(m).read().decode() for m in archive
        }


def test_a_bundle_has_the_details_and_none_of_the_secrets(tmp_path):
    machine, file = machine_in(tmp_path, "forward-compat"), tmp_path / "out.tar.gz"
    script(
        tmp_path / "bin/nvidia-smi",
        'echo "Driver Version: 450 $HF_TOKEN"; echo "| Processes: |"; echo "train --key=in-argv"',
    )
    script(tmp_path / "bin/nvcc", "echo release 11.4; exit 3")
    secrets = {
        "HF_TOKEN": "hf_abcdefgh",
        "AWS_SECRET_ACCESS_KEY": 'wJal"rXUtn',
        "DATABASE_URL": "unlisted-value",
    }
    env = secrets | {
        "PATH": f"{tmp_path}/bin:{os.defpath}",
        "CUDA_HOME": '/a/wJal"rXUtn/https://me:in-a-url@host',
    }
    done = bundle(machine, str(file), "-o", "json", env=env)
    files = contents(file)
    assert (done.returncode, json.loads(done.stdout)["bundle"]["files"]) == (1, list(files))
    assert json.loads(files["report.json"])["reason"] == "ForwardCompatUnsupported"
    assert files["nvidia-smi.txt"] == "Driver Version: 450 [$HF_TOKEN]\n"
    assert files["nvcc.txt"] == "(exit code 3)\nrelease 11.4\n"
    assert file.stat().st_mode & 0o777 == 0o600
    assert "glibc 2." in files["system.txt"]
    assert "450.142.00" in files["driver.txt"]
    assert "NVRM" in files["kernel-log.txt"]
    assert "/etc/ld.so.conf" in files["loader.txt"]
    assert "LD_LIBRARY_PATH=" in files["environment.txt"]
    for secret in ("hf_abcdefgh", "rXUtn", "unlisted-value", "in-argv", "in-a-url"):
        assert secret not in "".join(files.values())


def test_a_hung_nvidia_smi_does_not_hold_up_the_bundle(tmp_path):
    script(tmp_path / "bin/nvidia-smi", "echo partial; exec tail -f /dev/null")
    env = {"PATH": f"{tmp_path}/bin:{os.defpath}"}
    bundle(machine_in(tmp_path, "cpu-only"), str(tmp_path / "out.tar.gz"), "--timeout=2", env=env)
    assert contents(tmp_path / "out.tar.gz")["nvidia-smi.txt"] == "(stopped after 2 s)\npartial\n"


def test_a_bundle_never_overwrites(tmp_path):
    (tmp_path / "taken").write_text("mine")
    done = bundle(machine_in(tmp_path, "cpu-only"), str(tmp_path / "taken"))
    assert (done.returncode, (tmp_path / "taken").read_text()) == (2, "mine")
    assert "File exists" in done.stderr
