"""Nodes whose DRA driver makes MIG instances as pods claim them."""

import pytest
from machines import check, machine_in
from world import World

from gpuvet.model.report import Report
from gpuvet_operator.api.dra import DraOffer


@pytest.fixture
def on_demand():
    world = World()
    world.dra = DraOffer.MIG_ON_DEMAND
    return world.settle()


def is_told(world):
    spec = world.settle().pod["spec"]
    return "--mig-on-demand" in spec["initContainers"][-1]["command"] + spec["containers"][0]["command"]


def message(world):
    return world.condition("GpuValidated")["message"]


@pytest.mark.parametrize("dra", DraOffer)
def test_only_their_stages_and_workloads_are_told(measured, dra):
    world, expected = World(workloads=[{"name": "app", "image": "app:1"}]), dra is DraOffer.MIG_ON_DEMAND
    world.dra = dra
    assert is_told(world) is expected
    assert world.run(measured("healthy")).pod["metadata"]["labels"]["gpuvet.dev/workload"] == "app"
    assert is_told(world) is expected


def test_slices_that_appear_void_the_run_under_way_and_the_last_one(world, measured):
    world.end_pod(measured("mig-empty"), "libcuda")
    world.dra = DraOffer.MIG_ON_DEMAND
    assert (is_told(world), world.verdict_labels) == (True, (None, None))
    world.run(measured("one empty MIG")).dra = DraOffer.DEVICES
    assert not is_told(world)


@pytest.mark.parametrize("dra", [DraOffer.NOTHING, DraOffer.UNKNOWN])
def test_it_is_remembered_while_the_slices_are_away_until_a_device_plugin_is_back(on_demand, measured, dra):
    on_demand.run(measured("one empty MIG")).dra = dra
    assert (on_demand.settle().pod, is_told(on_demand.reboot())) == (None, True)
    on_demand.dra = DraOffer.NOTHING
    assert not is_told(on_demand.offer(2, 2))


def test_a_pass_on_some_gpus_says_so_and_does_not_miscount_the_rest(on_demand, measured):
    on_demand.labels["nvidia.com/gpu.count"] = "2"
    on_demand.run(measured("one empty MIG"))
    assert (on_demand.verdict_labels, on_demand.reasons) == (("true", None), ["MigNoInstances"])
    assert message(on_demand).startswith("Tested 1 of the node's 2 GPUs")
    on_demand.request().end_pod(measured("one empty MIG"))
    on_demand.logs = {}
    assert message(on_demand.settle()).startswith("At least one GPU")
    assert message(on_demand.run(measured("healthy"))).startswith("Every GPU")


def test_a_node_with_nothing_to_test_is_retried_ever_more_rarely_and_quietly(on_demand, measured):
    pauses = []
    for _ in range(8):
        pauses.append(
            (on_demand.run(measured("only empty MIG"), "libcuda").wake_at - on_demand.now).total_seconds()
        )
        on_demand.wait(seconds=pauses[-1])
    assert (pauses[-3:], on_demand.events) == ([960, 1800, 1800], [("Normal", "NotAllGpusTested")])


@pytest.mark.parametrize(("second", "at_first"), [({"mig": 0}, "unknown"), ({"init_fails": True}, "false")])
def test_a_gpu_that_awaits_its_instances_after_a_reboot_is_given_time(
    world, measured, tmp_path, second, at_first
):
    gpus = {"model": "a100", "count": 2, "at": {1: second}}
    machine = machine_in(tmp_path, gpus=gpus, node={"toolkit": "1.19.0"}, driver={"kernel_log": False})
    report = Report.from_json(check(machine, "--all-gpus"))
    world.run(measured("healthy")).reboot()
    assert world.run(report, "libcuda").verdict_labels == (at_first, "GpuCountMismatch")
    assert world.wait(minutes=16).request().run(report, "libcuda").verdict_labels == (
        "false",
        "GpuCountMismatch",
    )
