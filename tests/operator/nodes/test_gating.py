"""Which taints one node should have. The budget spans nodes, and is tested in tests/fleet."""

import pytest
from world import CONFIG, START, World

from gpuvet_operator.api.node import Node
from gpuvet_operator.api.spec import Tainting
from gpuvet_operator.fleet.ownership import fleets
from gpuvet_operator.fleet.status import validation_status

FAILED, GATE = "gpuvet.dev/failed", "gpuvet.dev/unvalidated"


def gated(**taint):
    world = World(taint={"enabled": True} | taint)
    world.config = CONFIG.model_copy(update={"may_taint": True})
    return world


def fail(world, measured, times=1):
    for _ in range(times):
        world.run(measured("stub"), "libcuda")
    return world


def test_only_a_second_failure_taints_and_only_a_pass_lifts(measured):
    world = fail(gated().taint("other"), measured)
    assert world.taints == ["other"]
    assert fail(world, measured).taints == ["other", FAILED]
    assert world.run(measured("crashing-driver"), "libcuda").reboot().run(measured("all busy")).taints == [
        "other",
        FAILED,
    ]
    assert world.run(measured("healthy")).taints == ["other"]
    assert [reason for _, reason in world.events if "Taint" in reason] == ["GpuTaintAdded", "GpuTaintLifted"]
    assert fail(world, measured).taints == ["other"]


def test_with_leave_only_to_lift_it_adds_no_taint_and_a_pass_lifts_both(measured):
    world = gated().taint(GATE)
    world.config = CONFIG.model_copy(update={"may_lift": True})
    assert fail(world, measured, 2).taints == [GATE]
    assert world.taint(FAILED).run(measured("healthy")).taints == []


def test_unknown_never_taints(measured):
    world = gated()
    for name in ["crashing-driver", "not-injected"] * 3:
        assert world.run(measured(name), "libcuda").taints == []


@pytest.mark.parametrize("log", ["read", "lost"])
def test_a_node_that_failed_and_then_became_busy_is_confirmed(measured, log):
    world = gated().settle()
    world.end_pod(measured("GPU 5 fails"))
    world.logs = world.logs if log == "read" else {}
    assert (world.settle().taints, world.verdict_labels) == ([], ("false", "ComputeFailed"))
    failure = world.status["lastFailure"]
    world.wait(seconds=30).run(measured("all busy"))
    assert (world.taints, world.verdict_labels) == ([FAILED], ("false", "ComputeFailed"))
    assert world.status["lastFailure"] == failure
    assert world.run(measured("healthy")).taints == []


def test_a_failure_on_another_boot_confirms_nothing(measured):
    assert fail(fail(gated(), measured).reboot(), measured).taints == []


def test_a_node_that_only_lost_its_device_plugin_is_not_tainted(measured):
    world = gated()
    world.node["status"]["capacity"] = {"nvidia.com/gpu": "8"}
    world.run(measured("healthy")).node["status"]["capacity"] = {"nvidia.com/gpu": "0"}
    world.run(measured("healthy")).wait(minutes=11).run(measured("healthy"))
    assert (world.verdict_labels, world.taints) == (("false", "GpusNotAdvertised"), [])


@pytest.mark.parametrize("taint", [{"enabled": False}, {"dryRun": True}, {"onFailure": False}])
def test_tainting_is_opt_in(measured, taint):
    assert fail(gated(**taint), measured, 3).taints == []


def test_no_taint_is_touched_without_the_permission(measured):
    world = fail(World(taint={"enabled": True}).taint(GATE), measured, 2)
    assert world.run(measured("healthy")).taints == [GATE]


def test_turning_it_off_lifts_the_taint(measured):
    world = fail(gated(), measured, 2)
    world.validation["spec"]["taint"]["enabled"] = False
    assert world.settle().taints == []


def test_the_startup_taint_is_lifted_whenever_a_passed_node_has_it(measured):
    world = gated().taint(GATE).run(measured("all busy")).wait(hours=9)
    assert world.taints == [GATE]
    assert world.run(measured("healthy")).run(measured("healthy")).taints == []
    runs = len(world.started)
    assert (world.taint(GATE).settle().taints, len(world.started)) == ([], runs)


@pytest.mark.parametrize("suspend", [False, True])
def test_the_deadline_lets_a_node_with_no_verdict_through(suspend):
    world = gated(startupDeadline="20m").taint(GATE)
    world.validation["spec"]["suspend"] = suspend
    assert world.settle().wait(minutes=19).taints == [GATE]
    assert (world.wait(minutes=1).taints, world.events[-1]) == ([], ("Warning", "GpuTaintLifted"))


def test_the_deadline_never_lets_through_a_node_that_has_failed(measured):
    world = fail(gated(startupDeadline="20m").taint(GATE), measured).wait(minutes=21).wait(minutes=21)
    assert (world.verdict_labels[0], world.taints) == ("false", [GATE])
    assert (world.reboot().wait(minutes=21).verdict_labels[0], world.taints) == ("unknown", [GATE])


def test_a_run_that_passes_lifts_the_taint_even_while_the_device_plugin_is_kept_off(measured):
    world = gated()
    world.node["status"]["capacity"] = {"nvidia.com/gpu": "8"}
    fail(world, measured, 2).node["status"]["capacity"] = {"nvidia.com/gpu": "0"}
    fail(world, measured).wait(minutes=11).run(measured("healthy"))
    assert (world.verdict_labels, world.taints) == (("false", "GpusNotAdvertised"), [])


def test_a_failed_node_that_is_deselected_keeps_its_gate(measured):
    world = fail(gated().taint(GATE), measured, 2)
    del world.labels["nvidia.com/gpu.present"]
    assert world.settle().taints == [GATE]


def test_a_node_that_leaves_loses_both_taints_but_a_newcomer_keeps_its_gate(measured):
    world = fail(gated().taint(GATE), measured, 2)
    world.validation = None
    assert world.settle().taints == []
    assert world.taint(GATE).taint(FAILED).settle().taints == [GATE]


@pytest.mark.parametrize(
    ("budget", "nodes", "most"),
    [("10%", 3, 1), ("10%", 29, 2), ("10%", 5000, 500), ("100%", 7, 7), (3, 5000, 3)],
)
def test_the_budget(budget, nodes, most):
    assert Tainting(budget=budget).most_tainted(nodes) == most


@pytest.mark.parametrize(
    ("taint", "reason", "would"), [({}, "BudgetSpent", None), ({"dryRun": True}, "DryRun", ["n0", "n1"])]
)
def test_the_status_says_what_is_withheld(measured, taint, reason, would):
    world = fail(gated(dryRun=True), measured, 2)
    nodes = [
        Node.from_json(world.node | {"metadata": world.node["metadata"] | {"name": f"n{n}"}})
        for n in range(5)
    ]
    (fleet,) = fleets([gated(budget=2, **taint).job], nodes, {node.name: world.record for node in nodes})
    status = validation_status(fleet, START)
    assert status["taints"].pop("wouldTaint", None) == would
    assert status["taints"] == {"budget": 2, "tainted": 0, "gated": 0, "overBudget": 3}
    assert [(c["status"], c["reason"]) for c in status["conditions"] if c["type"] == "Gating"] == [
        ("False", reason)
    ]
