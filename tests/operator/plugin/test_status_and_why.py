"""From the alert to the fix: `status` and `why`."""

import contextlib
import json
import os
import pty
import signal
from datetime import timedelta
from pathlib import Path

import pytest
import yaml
from kube import eventually
from plugin.server import Cluster, tried
from world import CONFIG

from gpuvet.model.reasons import Reason, Verdict
from gpuvet.model.report import Check, Report, finding

UPGRADE = "nvidia.com/gpu-driver-upgrade-state"


@pytest.fixture
def mixed(server, report):
    cluster = server.cluster = Cluster(
        nodeSelector={"pool": "a"},
        taint={"enabled": True, "budget": 1},
        workloads=[{"name": "vllm", "image": "vllm:1", "steps": [{"name": "load", "command": ["x"]}]}],
    )
    pool = {"pool": "a"}
    tried(cluster.add("good", report("healthy"), pool), Report(Verdict.PASSED))
    old = cluster.add("old", report("mislabelled"), pool | {"nvidia.com/cuda.runtime.minor": "7"})
    cause = finding(Check.RUN, Reason.DRIVER_TOO_OLD, "It needs CUDA 13.", step="load")
    tried(old, Report(Verdict.FAILED, (cause,)), "cuda error 35\n")
    for name in ("stub-1", "stub-2"):
        cluster.add(name, report("stub"), pool).run(report("stub"))
    cluster.worlds["stub-1"].config = CONFIG.model_copy(update={"may_taint": True})
    cluster.worlds["stub-1"].settle()
    cluster.add("busy", report("busy"), pool)
    cluster.add("new", labels=pool).node["status"]["conditions"][0]["status"] = "False"
    cluster.add("elsewhere", labels={"pool": "b"})
    cluster.add("cpu").labels.clear()
    cluster.worlds = {"stub-1": cluster.worlds["stub-1"]} | cluster.worlds
    cluster.count()
    return cluster


def test_status_groups_the_fleet_by_cause_and_sets_workloads_against_like_nodes(mixed, run):
    done = run("status", "-o", "json")
    fleet = json.loads(done.stdout)
    assert (done.exit_code, fleet["verdict"], fleet["operatorRunning"]) == (1, "Failed", True)
    assert fleet["nodes"] == mixed.validation["status"]["nodes"]
    assert [(g.get("workload"), g["state"], g.get("reason"), g["nodes"]) for g in fleet["groups"]] == [
        (None, "failed", "StubLibcuda", ["stub-1", "stub-2"]),
        (None, "busy", "GpuBusy", ["busy"]),
        (None, "pending", None, ["new"]),
        (None, "mislabelled", "LabelMismatch", ["old"]),
        (None, "unselected", None, ["elsewhere"]),
        ("vllm", "failed", "DriverTooOld", ["old"]),
    ]
    assert yaml.safe_load(run("status", "-o", "yaml").stdout) == fleet
    text = run("status").stdout
    print(text)
    rows = [
        [cell.strip() for cell in line.split("   ") if cell] for line in text.split("\n\n")[0].splitlines()
    ]
    assert rows[0] == ["GPUS", "DRIVER", "CUDA", "NODES", "vllm"]
    assert ["1 x Tesla T4", "470.129.06", "11.4", "1 passed", "1 failed"] in rows
    for line in (
        "Failed, StubLibcuda: 2 nodes\n  stub-1, stub-2\n  On stub-1: ",
        "It has not been validated yet. The node is not Ready.",
        "1 more have failed, and stay open since the budget is 1.",
        "gpuvet.dev/failed is on 1 node: stub-1",
        "default needs the label pool=a",
        "Failed: 2 of 6 nodes passed, 2 failed, 1 unknown (1 only busy), 1 pending",
    ):
        assert line in text


def test_status_counts_a_listed_workload_unless_told_not_to(server, report, run):
    server.cluster = Cluster(workloads=[{"name": "vllm", "image": "vllm:1"}])
    world = server.cluster.add("a", report("healthy"))
    assert [run("status", *args).exit_code for args in ([], ["--no-workloads"])] == [3, 0]
    tried(world, Report(Verdict.FAILED, (finding(Check.RUN, Reason.DRIVER_TOO_OLD, "It needs CUDA 14."),)))
    assert [run("status", *args).exit_code for args in ([], ["--no-workloads"])] == [1, 0]
    assert "Failed: 1 of 1 node passed; workload vllm: 1 failed" in run("status").stdout
    tried(world.request().run(report("healthy")), Report(Verdict.PASSED))
    assert run("status").exit_code == 0


def test_status_passes_only_some_nodes_that_an_operator_keeps_current(server, report, run):
    assert (run("status").exit_code, "selects any node" in run("status").stdout) == (3, True)
    server.cluster.add("a", report("healthy"), {"pool": "a"})
    server.cluster.add("b", report("stub"))
    assert [run("status", *args).exit_code for args in ([], ["-l", "pool=a"], ["-lpool=z"])] == [1, 0, 3]
    assert run("status", "-l", " ").exit_code == 2
    server.operator_runs = False
    for command in (["status", "-l", "pool=a"], ["why", "a"]):
        done = run(*command)
        assert (done.exit_code, "No gpuvet operator is running" in done.stdout) == (3, True)
    server.refused["leases"] = 403
    done = run("why", "a", "-o", "json")
    assert (done.exit_code, "operatorRunning" in json.loads(done.stdout)) == (0, False)


@pytest.mark.parametrize("command", ["status", "why a", "revalidate --all", "revalidate a", "fit /bin/sh"])
def test_missing_crds_are_named(server, run, command):
    server.refused["gpuvalidations"] = 404
    done = run(*command.split())
    assert (done.exit_code, "gpuvet is not installed in the cluster" in done.stderr) == (2, True)


def test_why_gives_the_evidence_the_fix_the_taints_the_log_and_the_workloads(mixed, run):
    mixed.worlds["stub-1"].status["lastFailure"]["logTail"] = "first line\nsecond line"
    done, root_cause = run("why", "node/stub-1"), mixed.worlds["stub-1"].record.findings[0]
    print(done.stdout)
    assert done.exit_code == 1
    for line in (
        "; current\n",
        f"  {root_cause.message}\n",
        f"  Fix: {root_cause.fix}\n",
        f"    path: {root_cause.evidence['path']}\n",
        "gpuvet.dev/failed:NoSchedule",
        "Last failure: StubLibcuda",
        "    | first line\n    | second line\n",
        "Workload vllm skipped",
        "kubectl gpuvet revalidate stub-1 --wait",
    ):
        assert line in done.stdout
    done = run("why", "old")
    print(done.stdout)
    assert done.exit_code == 0
    for line in (
        "LabelMismatch",
        "Workload vllm failed, at step load",
        "It needs CUDA 13.",
        "| cuda error 35",
    ):
        assert line in done.stdout
    said = json.loads(run("why", "old", "-o", "json").stdout)
    assert (said["verdict"], said["facts"]["driverVersion"]) == ("Passed", "470.129.06")
    assert said["workloads"][0]["result"]["failedStep"] == "load"


@pytest.mark.parametrize(
    ("node", "code", "words"),
    [
        ("new", 3, "It has not been validated yet.\n  The node is not Ready."),
        ("elsewhere", 3, "No GpuValidation selects it: default needs the label pool=a."),
        ("cpu", 3, "no sign of an NVIDIA GPU"),
        ("busy", 3, "Unknown: GpuBusy"),
        ("godo", 2, "Did you mean good?"),
        ("STUB", 2, "Did you mean stub-1, stub-2?"),
        ("good.example.com", 2, "Did you mean good?"),
        ("a,metadata.name=good", 2, "has no node named"),
        ("zzzzzz", 2, "It may have been deleted."),
    ],
)
def test_why_has_an_answer_for_a_node_with_no_verdict(mixed, run, node, code, words):
    done = run("why", node)
    assert (done.exit_code, words in done.output) == (code, True), done.output


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda w: w.node["status"]["nodeInfo"].update(bootID="another"), "has rebooted"),
        (lambda w: w.node["metadata"].update(uid="another"), "has not been validated yet"),
        (lambda w: w.node["metadata"]["annotations"].update({"gpuvet.dev/revalidate": "1"}), "was requested"),
        (
            lambda w: w.validation["spec"].update(gpuAccess={"supplementalGroups": [4]}),
            "settings have changed",
        ),
        (lambda w: w.labels.update({UPGRADE: "drain-required"}), "driver upgrade at drain-required"),
        (lambda w: w.status.update(state="garbled"), "does not say what was measured"),
        (lambda w: w.validation["spec"].update(tolerations=[]) or w.taint("theirs"), "the taint theirs"),
    ],
)
def test_a_pass_that_has_lapsed_is_no_pass_even_before_the_operator_has_noticed(
    server, report, run, change, words
):
    change(server.cluster.add("a", report("healthy")))
    for done in (run("why", "a"), run("status")):
        assert (done.exit_code, words in done.stdout) == (3, True), done.stdout


def test_a_verdict_does_not_lapse_for_what_the_plugin_cannot_see(server, report, run):
    world = server.cluster.add("a")
    world.runtime_classes = []
    world.run(report("stub"))
    assert run("why", "a").exit_code == 1


def test_an_old_verdict_is_called_overdue(server, report, run):
    world = server.cluster.add("a")
    world.now -= timedelta(hours=5)
    world.run(report("healthy")).node["spec"]["unschedulable"] = True
    assert "(5h ago); a new run is long overdue" in run("why", "a").stdout
    assert "Overdue: 1 node\n  a\n  A cordoned node gets no routine run." in run("status").stdout


def test_text_from_the_cluster_stays_text(mixed, run):
    def spoilt(value, key=None):
        if isinstance(value, dict):
            return {name: spoilt(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [spoilt(item, key) for item in value]
        free = ("message", "fix", "logTail", "path", "driverVersion", "image", "failedStep", "foundThrough")
        return f"{value}\x1b[2J\x9b1m\r[red]\u202e" if key in free else value

    for world in mixed.worlds.values():
        world.status = world.status and spoilt(world.status)
    mixed.validation["status"] = spoilt(mixed.validation["status"])
    for args in (["status"], ["why", "stub-1"], ["why", "old"]):
        for output in ("text", "json", "yaml"):
            text = run(*args, "-o", output).stdout
            assert ("[red]" in text, text.replace("\n", "").isprintable()) == (True, True), text


def test_watch_lists_once_prints_only_changes_and_ends_with_its_reader(server, report, start):
    a, b = (server.cluster.add(name, report("healthy")) for name in "ab")
    watching = start("status", "--watch", "-o", "json")

    def counts():
        nodes = json.loads(watching.stdout.readline())["nodes"]
        return nodes["total"], nodes["failed"]

    assert counts() == (2, 0)
    eventually("the watches", lambda: sum(request.startswith("watch") for request in server.requests) == 3)
    b.labels["unrelated"] = "change"
    server.publish()
    a.run(report("stub"))
    server.publish()
    while (seen := counts()) != (2, 1):  # the report and the label arrive apart
        assert seen == (2, 0)
    assert [server.listed(kind) for kind in ("nodes", "gpunodereports")] == [1, 1]
    del server.cluster.worlds["b"]
    server.publish(lose_history=True)
    while (seen := counts()) != (1, 1):
        assert seen == (2, 1)
    watching.stdout.close()
    assert (watching.wait(30), watching.stderr.read()) == (1, "")


def test_a_closed_pipe_changes_no_exit_code_and_an_interrupt_is_130(server, report, start):
    server.cluster.add("a", report("healthy"))
    reading, writing = os.pipe()
    os.close(reading)
    piped, watching = start("why", "a", stdout=writing), start("status", "-w")
    os.close(writing)
    assert (piped.wait(60), piped.stderr.read()) == (0, "")
    assert watching.stdout.readline().startswith("--- 20")
    watching.send_signal(signal.SIGINT)
    assert (watching.wait(30), watching.stderr.read()) == (130, "")


def test_a_full_disk_is_no_verdict_and_ends_a_watch(server, report, start):
    server.cluster.add("a", report("healthy"))
    with Path("/dev/full").open("w") as full:
        watching = start("status", "-w", stdout=full)
    assert watching.wait(60) == 2
    assert watching.stderr.read() == "Error: cannot write the output: No space left on device.\n"


def all_shown_on(ours, theirs):
    os.close(theirs)
    screen = b""
    with os.fdopen(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):  # EIO is its end
        while more := terminal.read(4096):
            screen += more
    return screen


def test_a_terminal_gets_colour_unless_no_color_is_set(server, report, start):
    server.cluster.add("a", report("stub"))
    terminals = [pty.openpty() for _ in range(2)]
    processes = [
        start("status", stdout=theirs, env=os.environ | {"TERM": "xterm"} | env)
        for (_, theirs), env in zip(terminals, ({}, {"NO_COLOR": "1"}), strict=True)
    ]
    assert [process.wait(60) for process in processes] == [1, 1]
    screens = [all_shown_on(*terminal) for terminal in terminals]
    assert [(b"StubLibcuda" in screen, b"31m" in screen) for screen in screens] == [
        (True, True),
        (True, False),
    ]


def test_history_and_why_show_the_changes_and_release_says_what_it_lacks(server, report, run):
    world = server.cluster.add("a", report("healthy")).wait(minutes=10).run(report("wrong-result"))
    done = run("history", "a")
    assert (
        done.exit_code,
        [line.split("ago)")[-1].split()[-2:] for line in done.stdout.splitlines()[1:]],
    ) == (
        1,
        [["Failed", "WrongResult"], ["10m", "Passed"]],
    )
    why = run("why", "a").stdout
    assert ("Recent changes" in why, why.endswith("kubectl gpuvet release a\n")) == (True, True)
    assert json.loads(run("why", "a", "-o", "json").stdout)["quarantined"] == [
        world.record.quarantined[0].uuid
    ]
    refused = run("release", "a")
    assert (refused.exit_code, "lacks the GpuQuarantine CRD" in refused.stderr) == (2, True)
