import json
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import gpuvet

REPO = Path(__file__).parents[2]


def test_one_version_number_serves_all():
    chart = yaml.safe_load((REPO / "deploy/helm/gpuvet/Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == gpuvet.__version__


@pytest.mark.nvidia
@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_the_images_wheels_exist_for_both_architectures(tmp_path, machine):
    locks = [f"--requirement={REPO}/requirements/{name}.txt" for name in ("build", "operator", "cuda12")]
    target = (f"--python-platform={machine}-manylinux_2_36", "--python-version=3.12", f"--target={tmp_path}")
    uv = (Path(sys.executable).with_name("uv"), "pip", "install", "--python", sys.executable)
    done = subprocess.run(
        [*uv, "--dry-run", "--only-binary=:all:", *target, *locks], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "cupy-cuda12x==" in done.stderr


def test_the_charts_schema_knows_every_value():
    chart = REPO / "deploy/helm/gpuvet"
    values = yaml.safe_load((chart / "values.yaml").read_text())
    schema = json.loads((chart / "values.schema.json").read_text())["properties"]
    assert schema.keys() - {"global", "enabled"} == values.keys()  # a parent chart passes those two
    for key, section in values.items():
        if isinstance(section, dict):
            assert schema[key]["properties"].keys() == section.keys()
