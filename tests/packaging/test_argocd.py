"""Argo CD's health check, in Lua 5.1 as Argo CD has it, on statuses that the operator's code makes."""

import json
import subprocess
from pathlib import Path

import pytest
import yaml
from machines import check, machine_in
from world import START, World, node_json, validation_json

from gpuvet.model.report import Report
from gpuvet_lab import tools
from gpuvet_lab.cluster import CHART
from gpuvet_operator.api.node import Node
from gpuvet_operator.fleet.ownership import fleets
from gpuvet_operator.fleet.status import validation_status

EXAMPLES = Path(__file__).parents[2] / "deploy/examples"
# Argo CD opens no string or math library for a user's script.
SANDBOX = """
string, math, io, debug, getmetatable("").__index = nil
local health = (function()
%s
end)()
print(health.status)
print(health.message)
"""


def in_lua(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"[{in_lua(key)}] = {in_lua(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "{" + ", ".join(map(in_lua, value)) + "}"
    return json.dumps(value, ensure_ascii=False)


def health(validation):
    settings = yaml.safe_load((EXAMPLES / "argocd-health.yaml").read_text())["data"]
    script = settings["resource.customizations.health.gpuvet.dev_GpuValidation"]
    program = f"obj = {in_lua(validation)}" + SANDBOX % script
    done = subprocess.run([tools.lua(), "-"], input=program, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return tuple(done.stdout.splitlines())


@pytest.fixture(scope="module")
def with_status(tmp_path_factory):
    """A GpuValidation over one node for each profile; None is a node that has yet to run."""
    reports = {
        name: Report.from_json(check(machine_in(tmp_path_factory.mktemp(name), name)))
        for name in ("healthy", "ecc")
    }

    def with_status(profiles, **spec):
        nodes, records = [], {}
        for number, profile in enumerate(profiles):
            world = World(**spec)
            world.node = node_json(f"gpu-{number}")
            records[f"gpu-{number}"] = world.run(reports[profile]).record if profile else None
            nodes.append(Node.from_json(world.node))
        (fleet,) = fleets([World(**spec).job], nodes, records)
        return validation_json(**spec) | {"status": validation_status(fleet, START)}

    return with_status


@pytest.mark.parametrize(
    ("profiles", "spec", "said"),
    [
        (["healthy", "healthy"], {}, ["2 passed"]),
        (["healthy", "ecc"], {}, ["1 passed, 1 failed", "Commonest reason: EccUncorrectable."]),
        (["ecc"], {}, ["1 failed"]),
        (["healthy", None], {}, ["1 pending"]),
        ([], {}, ["no NVIDIA GPU node"]),
        (["healthy"], {"taint": {"enabled": True}}, ["1 passed", "set gating.enabled"]),
    ],
    ids=str,
)
def test_no_verdict_fails_or_holds_up_a_sync_and_the_message_tells_it(with_status, profiles, spec, said):
    status, message = health(with_status(profiles, **spec))
    assert status == "Healthy"
    assert [part for part in said if part not in message] == []
    assert "owns every node" not in message


def test_a_sync_waits_for_the_operator_to_take_up_the_spec(with_status):
    edited = with_status(["healthy"])
    edited["metadata"]["generation"] += 1
    new, cleaned_up = validation_json(), validation_json() | {"status": {}}
    assert [health(each)[0] for each in (edited, new, cleaned_up)] == ["Progressing"] * 3


def test_the_application_names_the_chart_and_values_that_it_takes():
    source = yaml.safe_load((EXAMPLES / "argocd-application.yaml").read_text())["spec"]["source"]
    assert EXAMPLES.parents[1] / source["path"] == CHART
    values = json.dumps(source["helm"]["valuesObject"])
    done = subprocess.run(
        [tools.helm(), "template", CHART, "--values=-"], input=values, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
