"""Nodes whose GPUs go to virtual machines, known by their labels or only by a run."""

from datetime import timedelta

import pytest
from world import CONFIG, World

from gpuvet_operator.api.node import Node
from gpuvet_operator.controller.metrics import FleetCollector
from gpuvet_operator.fleet.ownership import fleets

FAILED = "gpuvet.dev/failed"
EXCUSED = ("unknown", "NoGpuFound")


@pytest.fixture
def gated():
    world = World(taint={"enabled": True})
    world.config = CONFIG.model_copy(update={"may_taint": True})
    return world


@pytest.mark.parametrize(
    ("operands", "left_alone"),
    [
        ({"vfio_manager": "true"}, True),
        ({"vgpu_manager": "true"}, True),
        ({"vgpu_manager": "true", "dra_driver": ""}, True),
        ({"vgpu_manager": "true", "dra_driver": "true"}, False),
        ({"vgpu_manager": "true", "dra_driver": "paused-for-driver-upgrade"}, False),
        ({"vfio_manager": "false", "vgpu_manager": ""}, False),
        ({"device_plugin": "true"}, False),
    ],
)
def test_the_operands_tell_where_there_is_no_workload_label(world, measured, operands, left_alone):
    world.run(measured("healthy")).deploy(**operands)
    assert (world.status is None, world.verdict_labels == (None, None)) == (left_alone, left_alone)


def test_the_workload_label_wins_over_the_operands(world, measured):
    world.labels["nvidia.com/gpu.workload.config"] = "container"
    assert world.deploy(vfio_manager="true").run(measured("healthy")).verdict_labels == ("true", None)


def test_a_host_with_no_label_is_not_failed_tainted_or_pestered(gated, measured):
    for _ in range(3):
        assert (gated.run(measured("all on vfio"), "driver").verdict_labels, gated.taints) == (EXCUSED, [])
    assert (gated.events, gated.wake_at - gated.now > timedelta(minutes=50)) == (
        [("Normal", "NoGpuFound")],
        True,
    )
    found = fleets([gated.job], [Node.from_json(gated.node)], {"gpu-1": gated.record})
    assert (
        'gpuvet_node_excused{cause="VirtualMachines"'
        in FleetCollector(lambda: found, lambda: gated.now).text()
    )


def test_a_cuda_node_that_becomes_one_loses_its_runtime_and_its_plugin_but_does_not_fail(gated, measured):
    gated.offer(8, 8).run(measured("healthy")).offer(0, 0)
    gated.sandbox_error = 'failed to get sandbox runtime: no runtime for "nvidia" is configured'
    assert gated.settle().pod["spec"].get("runtimeClassName") is None
    gated.run(measured("all on vfio"), "driver").wait(minutes=20)
    assert (gated.verdict_labels, gated.reasons) == (EXCUSED, ["NoGpuFound"])


@pytest.mark.parametrize(("config", "machine"), [("container", "all on vfio"), ("", "cpu-only")])
def test_a_node_that_should_have_a_gpu_for_containers_fails_until_it_is_such_a_host(
    gated, measured, config, machine
):
    gated.labels["nvidia.com/gpu.workload.config"] = config
    gated.run(measured(machine), "driver").run(measured(machine), "driver")
    assert (gated.verdict_labels, gated.taints) == (("false", "NoGpuFound"), [FAILED])
    del gated.labels["nvidia.com/gpu.workload.config"]
    assert (gated.run(measured("all on vfio"), "driver").verdict_labels, gated.taints) == (EXCUSED, [])


def test_the_pods_log_is_not_needed(gated, measured):
    gated.settle().end_pod(measured("all on vfio"), "driver")
    gated.logs = {}
    assert gated.settle().verdict_labels == EXCUSED


def test_a_node_that_keeps_a_gpu_passes(gated, measured):
    assert gated.run(measured("one on vfio")).verdict_labels == ("true", None)
