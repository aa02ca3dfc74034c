"""The plugin on reports that a later version wrote."""

import json

import pytest
from forge import elf, fatbin, write
from world import later_status


@pytest.fixture
def later(server):
    world = server.cluster.add("gpu-1", labels={"kubernetes.io/arch": "amd64"})
    world.status = later_status()
    return world.settle()


def test_why_shows_what_it_does_not_know(later, run):
    done = run("why", "gpu-1")
    assert done.exit_code == 1
    for words in (
        "Failed: WarpCoreBreach",
        "Eject the core.",
        "severity: notice",
        "culprit: node",
        "timeline: ",
    ):
        assert words in done.stdout


def test_json_holds_it_whole(later, run):
    found, stored = json.loads(run("why", "gpu-1", "-o", "json").stdout), later_status()
    for key in ("verdict", "reason", "findings", "lastFailure", "facts"):
        assert found[key] == stored[key]
    assert found["unknownFields"] == {key: stored[key] for key in ("culprit", "timeline")}


def test_status_groups_by_the_unknown_reason(later, run):
    [group] = json.loads(run("status", "-o", "json").stdout)["groups"]
    assert (group["state"], group["reason"], group["fix"]) == ("failed", "WarpCoreBreach", "Eject the core.")
    assert "Failed, WarpCoreBreach" in run("status").stdout


def test_an_unknown_verdict_is_shown_and_is_no_pass(later, run):
    later.status["verdict"] = later.status["state"]["lastRun"]["verdict"] = "Degraded"
    later.settle()
    done = run("why", "gpu-1")
    assert (done.exit_code, run("status").exit_code, "Degraded" in done.stdout) == (3, 3, True)


@pytest.mark.parametrize(("code", "reason"), [("sm_90", "WarpCoreBreach"), ("sm_80", "NoKernelImage")])
def test_fit_still_reads_the_facts(later, run, tmp_path, code, reason):
    program = write(tmp_path, {"app": elf(fatbin(code), exe=True)}) / "app"
    [group] = json.loads(run("fit", program, "-o", "json").stdout)["groups"]
    assert (group["state"], group["reason"]) == ("failed", reason)
