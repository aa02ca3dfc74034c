"""The text of /metrics, and the series that decide whether a node's alerts may fire."""

import subprocess
from datetime import timedelta

import pytest
from prometheus_client.parser import text_string_to_metric_families
from world import START, World

from gpuvet.model.reasons import Reason, Verdict
from gpuvet.model.report import Check, Report, finding
from gpuvet_lab import tools
from gpuvet_operator.api.node import Node
from gpuvet_operator.api.record import Record
from gpuvet_operator.controller.exposition import exposition
from gpuvet_operator.controller.metrics import FleetCollector
from gpuvet_operator.fleet.ownership import fleets

ERROR_803 = Report(Verdict.FAILED, (finding(Check.LIBCUDA, Reason.COMPAT_LIBCUDA_MISMATCH, "Error 803."),))


def exposed(catalogue, samples):
    return "".join(exposition(catalogue, samples))


def test_long_families_keep_every_sample_together_and_in_order():
    text = exposed({"a": ("n", "A."), "b": ("n", "B.")}, [(k, [str(n)], 1) for n in range(999) for k in "ab"])
    lines = [line for line in text.splitlines() if not line.startswith("#")]
    assert lines == [f'gpuvet_{k}{{n="{n}"}} 1.0' for k in "ab" for n in range(999)]


def parsed(text):
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


@pytest.mark.parametrize("label", ["", 'a"} 1\ngpuvet_x{y="', "ends in \\", "\\n", "%s %(a)d {0}", "Ü ✓"])
def test_a_labels_value_stays_text(label):
    catalogue = {"a": ("x y", "One\nline."), "runs_total": ("", "None."), "c": ("", "Absent.")}
    text = exposed(catalogue, [("a", [label, "1"], 1.5), ("runs_total", [], True), ("a", ["z", label], -1)])
    assert [(s.name, s.labels, s.value) for s in parsed(text)] == [
        ("gpuvet_a", {"x": label, "y": "1"}, 1.5),
        ("gpuvet_a", {"x": "z", "y": label}, -1),
        ("gpuvet_runs_total", {}, 1),
    ]
    subprocess.run([tools.promtool(), "check", "metrics"], input=text.encode(), check=True)


def test_labels_are_in_the_order_of_their_names():
    text = exposed({"a": ("y x", "A.")}, [("a", ["1", "2"], 3)])
    assert text.splitlines()[-1] == 'gpuvet_a{x="2",y="1"} 3.0'


def samples(world, metric, **later):
    """The cause or the value of each series that the node has after so long."""
    node = Node.from_json(world.node)
    known = fleets([world.job], [node], {node.name: world.record or Record()})
    text = FleetCollector(lambda: known, lambda: START + timedelta(**later)).text()
    return [s.labels.get("cause", s.value) for s in parsed(text) if s.name == f"gpuvet_node_{metric}"]


def test_lateness_follows_the_validations_interval_and_counts_for_a_node_that_never_ran(measured):
    for world in (World(interval="6h").run(measured("healthy")), World(interval="6h")):
        assert [samples(world, "missed_intervals", hours=n) for n in (5, 6, 19)] == [[], [1], [3]]
    assert samples(World().run(measured("healthy")), "missed_intervals", hours=19) == [19]


def test_what_excuses_a_node(measured):
    assert samples(World().run(ERROR_803), "excused") == []
    assert samples(World(suspend=True), "excused") == ["Suspended"]
    assert samples(World(suspend=True).taint("karpenter.sh/disrupted"), "excused") == ["Leaving"]
    world = World(startupGrace="40m").run(measured("healthy")).reboot()
    assert [samples(world, "excused", minutes=n) for n in (39, 40)] == [["Starting"], []]
    assert samples(world.run(ERROR_803), "excused") == []  # no driver's installation explains this
    world.labels["nvidia.com/gpu-driver-upgrade-state"] = "drain-required"
    assert samples(world.settle(), "excused") == ["Changing"]
    world.node["status"]["conditions"][0]["status"] = "False"
    assert samples(world, "excused") == ["NotReady"]


@pytest.mark.parametrize(
    ("step", "report", "excused"),
    [
        ("upgrade-done", ERROR_803, ["Cordoned"]),
        ("upgrade-failed", ERROR_803, []),
        ("upgrade-failed", None, ["Cordoned"]),
        ("pod-restart-required", ERROR_803, []),
    ],
)
def test_the_cordon_of_a_failed_or_stuck_upgrade_hides_no_failure(step, report, excused, measured):
    report = report or measured("healthy")
    world = World().run(measured("healthy"))
    world.node["spec"]["unschedulable"] = True
    world.labels["nvidia.com/gpu-driver-upgrade-state"] = step
    if world.settle().pod is None:  # until the upgrade counts as stuck
        world.wait(minutes=30)
    assert world.run(report).status["verdict"] == report.verdict
    assert samples(world, "excused", hours=2) == excused


def test_a_blocked_node_counts_only_while_a_run_is_wanted(measured):
    world = World().run(measured("healthy")).wait(hours=1)
    world.set_states([{"waiting": {"reason": "ErrImagePull"}}])
    assert samples(world.settle(), "blocked") == ["ImagePull"]
    assert samples(world, "untested_since_timestamp_seconds") == [START.timestamp()]
    world.node["spec"]["unschedulable"] = True
    assert samples(world, "blocked") == []
