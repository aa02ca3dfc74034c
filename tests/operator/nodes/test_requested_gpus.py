"""gpuAccess.mode: Request, where the pod goes through the scheduler and sees only what it is given."""

from dataclasses import replace

import pytest
from world import CONFIG, World, passed_stage

from gpuvet.model.facts import Outcome
from gpuvet.rules import judge

FULL = "0/3 nodes are available: 1 Insufficient nvidia.com/gpu, 2 node(s) didn't satisfy NodeAffinity."


def requesting(offered="8", **spec):
    world = World(**spec | {"gpuAccess": {"mode": "Request"} | spec.get("gpuAccess", {})})
    world.config = CONFIG.model_copy(update={"yielding_priority_class_name": "yielding"})
    world.node["status"] |= {key: {"nvidia.com/gpu": offered} for key in ("allocatable", "capacity")}
    return world


@pytest.fixture
def on_one(measured):
    """What the pod reports when it is given the first GPU with this outcome, of the machine's eight."""

    def on_one(name, outcome=Outcome.VERIFIED):
        facts = measured(name).facts
        result = next(result for result in facts.vectoradd if result.outcome is outcome)
        gpus = tuple(gpu for gpu in facts.gpus if gpu.uuid == result.gpu.uuid)
        access = replace(
            facts.access, all_gpus_requested=False, in_container=True, device_nodes=("/dev/nvidia0",)
        )
        return judge(
            replace(facts, vectoradd=(result,), cupy=(), nvml=replace(facts.nvml, gpus=gpus), access=access)
        )

    return on_one


def requested(world):
    containers = world.settle().pod["spec"]["initContainers"]
    return [container["resources"].get("limits", {}).get("nvidia.com/gpu") for container in containers]


def finds_no_room(world, driver, message=FULL):
    if world.settle().pod is None:
        world.request()
    condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}
    world.pod["status"] = {"conditions": [condition]}
    assert (requested(world), world.pod["spec"]["nodeName"]) == ([None], "gpu-1")
    if driver.reason == "DriverNotLoaded":
        world.end_pod(driver, "driver")
    else:
        world.set_states([passed_stage(driver)], phase="Succeeded")
    return world.settle()


def test_the_pod_goes_through_the_scheduler_and_never_preempts():
    world = requesting()
    assert requested(world) == [None, 1, 1]
    spec = world.pod["spec"]
    assert (spec.get("nodeName"), spec["preemptionPolicy"], spec["priorityClassName"]) == (
        None,
        "Never",
        "yielding",
    )
    assert "NVIDIA_VISIBLE_DEVICES" not in [entry["name"] for entry in spec["initContainers"][1]["env"]]
    assert not [key for key in world.pod["metadata"]["annotations"] if "cdi" in key]


def test_it_asks_for_no_more_than_the_node_has_and_for_one_share_of_a_shared_gpu():
    world = requesting("4", gpuAccess={"count": 8})
    assert requested(world) == [None, 4, 4]
    shared = requesting("32", gpuAccess={"count": 8})
    shared.labels["nvidia.com/gpu.replicas"] = "4"
    assert requested(shared) == [None, 1, 1]


def test_a_pass_says_how_many_it_tested_and_does_not_miscount_the_rest(on_one):
    world = requesting(requirements={"minGpuCount": 8})
    world.labels["nvidia.com/gpu.count"] = "8"
    assert "minGpuCount" not in str(world.settle().pod)
    world.run(on_one("healthy")).wait(minutes=11)
    assert (world.verdict_labels, world.reasons) == (("true", None), [])
    assert (world.status["gpusTested"], world.status["gpusTotal"]) == (1, 8)
    assert "Tested 1 of the node's 8 GPUs" in world.condition("GpuValidated")["message"]


def test_the_required_count_is_held_against_the_kernels(on_one):
    assert requesting(requirements={"minGpuCount": 9}).run(on_one("healthy")).verdict_labels == (
        "false",
        "RequirementNotMet",
    )


def test_a_gpu_that_failed_is_not_cleared_by_the_plugin_holding_it_back(on_one):
    world = requesting("2").run(on_one("GPU 5 fails", Outcome.ERROR))
    world.node["status"]["allocatable"] = {"nvidia.com/gpu": "1"}
    assert world.run(on_one("healthy")).verdict_labels == ("false", "ComputeFailed")
    assert world.offer(1, 1).run(on_one("healthy")).verdict_labels == ("true", None)  # the card was taken out


def test_a_gpu_that_failed_is_not_cleared_by_another_but_by_a_run_on_all(measured, on_one):
    world = requesting().run(on_one("GPU 5 fails", Outcome.ERROR))
    assert requested(world.request()) == [None, 1, 1]
    assert (world.run(on_one("healthy")).verdict_labels, world.record.state.failures) == (
        ("false", "ComputeFailed"),
        1,
    )
    assert requested(world.request()) == [None, 8, 8]
    assert finds_no_room(world, measured("healthy")).verdict_labels == ("false", "ComputeFailed")
    assert world.record.state.failures == 2  # a node that is never idle is confirmed all the same
    assert requested(world.run(measured("healthy")).request()) == [None, 1, 1]


def test_a_restart_of_the_device_plugin_costs_no_verdict(measured, on_one):
    world = requesting().run(on_one("healthy"))
    world.node["status"]["allocatable"] = {"nvidia.com/gpu": "0"}
    assert finds_no_room(world, measured("healthy")).verdict_labels == ("true", None)


def test_a_full_node_is_busy_until_it_has_passed_and_then_its_pass_stands_for_the_boot(measured, on_one):
    world, healthy = requesting(), measured("healthy")
    assert finds_no_room(world, healthy).verdict_labels == ("unknown", "GpuBusy")
    assert world.labels["gpuvet.dev/driver.version"] == "580.95.05"
    finds_no_room(finds_no_room(world.run(on_one("healthy")), healthy), healthy)
    assert (world.verdict_labels, world.reasons, world.pod) == (("true", None), ["GpuBusy"], None)
    assert finds_no_room(world, measured("busy on another driver")).verdict_labels == ("unknown", "GpuBusy")
    assert finds_no_room(world.run(on_one("healthy")).reboot(), healthy).verdict_labels == (
        "unknown",
        "GpuBusy",
    )


def test_a_node_that_offers_no_gpu_has_its_driver_checked_and_is_not_called_busy(measured):
    assert finds_no_room(requesting("0"), measured("no-driver")).verdict_labels == (
        "false",
        "DriverNotLoaded",
    )
    assert finds_no_room(requesting("0"), measured("healthy")).verdict_labels == ("unknown", "PodNotStarted")


def test_a_pass_on_another_gpu_clears_nothing_when_the_device_plugin_has_just_gone(on_one):
    world = requesting().run(on_one("GPU 5 fails", Outcome.ERROR)).request()
    world.node["status"]["allocatable"] = {"nvidia.com/gpu": "0"}
    assert world.run(on_one("healthy")).verdict_labels == ("false", "ComputeFailed")


def test_a_full_nodes_pass_expires_when_the_plugin_marks_a_gpu_unhealthy(measured, on_one):
    world = requesting().run(on_one("healthy")).offer(7, 8)
    assert finds_no_room(world, measured("healthy")).wait(seconds=30).verdict_labels == ("unknown", "GpuBusy")
    assert finds_no_room(world, measured("healthy")).verdict_labels == ("unknown", "GpuBusy")
    assert finds_no_room(world.run(on_one("healthy")), measured("healthy")).verdict_labels == ("true", None)


def test_a_quarantined_gpu_fails_its_node_though_the_pod_is_given_another(on_one):
    world = requesting().run(on_one("wrong-result", Outcome.WRONG)).reboot()
    assert world.run(on_one("healthy")).verdict_labels == ("false", "WrongResult")
