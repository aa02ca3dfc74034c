"""Verdicts that depend on earlier runs, or on the Node object."""

import pytest
from world import World


def test_a_hang_is_unknown_then_failed_when_it_repeats_and_clears_on_a_pass(world, measured):
    verdict_labels = [world.run(measured("hung-driver"), "libcuda").verdict_labels for _ in range(3)]
    assert verdict_labels == [("unknown", "Timeout"), ("false", "DriverHung"), ("false", "DriverHung")]
    assert world.run(measured("healthy")).run(measured("hung-driver"), "libcuda").verdict_labels == (
        "unknown",
        "Timeout",
    )


def test_a_hang_after_a_reboot_is_no_repeat(world, measured):
    world.run(measured("hung-driver"), "libcuda").reboot()
    assert world.run(measured("hung-driver"), "libcuda").verdict_labels == ("unknown", "Timeout")


def test_a_crash_never_fails_the_node_however_often(world, measured):
    assert {world.run(measured("crashing-driver"), "libcuda").verdict_labels for _ in range(4)} == {
        ("unknown", "ValidatorError")
    }


def test_no_gpu_in_our_pod_fails_only_after_a_pass_with_the_same_access(world, measured):
    assert world.run(measured("not-injected"), "libcuda").verdict_labels == ("unknown", "GpuNotInjected")
    (finding,) = world.status["findings"]
    assert (finding["severity"], "spec.gpuAccess" in finding["fix"]) == ("warning", True)
    world.validation["spec"]["startupGrace"] = "0s"
    world.run(measured("healthy")).reboot()
    assert world.run(measured("not-injected"), "libcuda").verdict_labels == ("false", "GpuNotInjected")
    world.validation["spec"]["gpuAccess"] = {"runtimeClassName": ""}
    assert world.run(measured("not-injected"), "libcuda").verdict_labels == ("unknown", "GpuNotInjected")


@pytest.mark.parametrize(
    ("runs", "verdict_labels"),
    [
        (["healthy", "refuses contexts"], ("false", "ComputeFailed")),
        (["all busy"], ("unknown", "GpuBusy")),
        (["healthy", "all busy", "all busy"], ("true", None)),
        (["GPU 5 busy", "only GPU 5 idle"], ("true", None)),
        (["wrong-result", "GPU 5 busy", "all busy"], ("false", "WrongResult")),
        (["wrong through cupy", "all busy"], ("false", "WrongResult")),
        (["GPU 5 fails", "only GPU 5 idle"], ("true", None)),
        (["healthy", "crashing-driver", "all busy"], ("true", None)),
        (["healthy", "GPU 5 crashes", "all busy"], ("unknown", "GpuBusy")),
        (["healthy", "busy on another driver"], ("unknown", "GpuBusy")),
        (["healthy", "reboot", "all busy"], ("unknown", "GpuBusy")),
    ],
    ids=str,
)
def test_a_busy_gpus_result_from_this_boot_and_driver_is_reused(world, measured, runs, verdict_labels):
    for name in runs:
        if name == "reboot":
            world.reboot()
        else:
            world.run(measured(name))
    assert world.verdict_labels == verdict_labels


def test_a_changed_label_is_audited_with_no_pod_and_never_rewritten(world, measured):
    key = "nvidia.com/cuda.runtime.minor"
    assert world.run(measured("mislabelled")).condition("GpuLabelsAccurate")["reason"] == "NoVersionLabels"
    world.labels[key] = "7"
    condition = world.settle().condition("GpuLabelsAccurate")
    assert (condition["status"], condition["reason"]) == ("False", "LabelMismatch")
    assert f"{key} is '7', measured '4'" in condition["message"]
    assert (world.verdict_labels, world.labels[key]) == (("true", None), "7")
    world.labels[key] = "4"
    assert world.settle().condition("GpuLabelsAccurate")["status"] == "True"
    assert (world.reasons, len(world.started)) == (["CupySkipped"], 1)
    assert world.events[1:] == [("Warning", "LabelMismatch"), ("Normal", "LabelsMatch")]


def test_a_wrong_label_does_not_lead_an_unknown_node(world, measured):
    world.labels["nvidia.com/cuda.runtime.major"] = "9"
    assert world.run(measured("not-injected"), "libcuda").reasons == ["GpuNotInjected", "LabelMismatch"]


@pytest.mark.parametrize("field", ["capacity", "allocatable"])
def test_a_node_that_stops_advertising_fails_after_the_grace_and_recovers_at_once(measured, field):
    world = World()
    status = world.node["status"]
    status |= {"capacity": {"nvidia.com/gpu": "8"}, "allocatable": {"nvidia.com/gpu": "8"}}
    world.run(measured("healthy"))
    status["allocatable"]["nvidia.com/gpu"] = status[field]["nvidia.com/gpu"] = "0"
    assert world.run(measured("healthy")).wait(minutes=9).verdict_labels == ("true", None)
    assert (world.wake_at - world.now).total_seconds() == 60
    assert world.wait(minutes=1).verdict_labels == ("false", "GpusNotAdvertised")
    status["allocatable"]["nvidia.com/mig-1g.10gb"] = status["capacity"]["nvidia.com/mig-1g.10gb"] = "7"
    assert (world.settle().verdict_labels, world.status["lastFailure"]["reason"]) == (
        ("true", None),
        "GpusNotAdvertised",
    )


def test_a_node_that_never_advertised_gpus_as_under_dra_passes(world, measured):
    assert world.run(measured("healthy")).wait(minutes=30).verdict_labels == ("true", None)


def test_a_wrong_count_and_capacity_are_audited_even_without_the_log(measured):
    world = World()
    world.node["status"]["capacity"] = {"nvidia.com/gpu": "7"}
    world.settle().end_pod(measured("healthy"))
    world.logs = {}
    world.settle().labels["nvidia.com/gpu.count"] = "4"
    assert "nvidia.com/gpu is" not in world.settle().condition("GpuLabelsAccurate")["message"]
    message = world.wait(minutes=10).condition("GpuLabelsAccurate")["message"]
    assert "nvidia.com/gpu.count is '4', measured '8'; nvidia.com/gpu is '7', measured '8'" in message
    assert (world.verdict_labels, len(world.started)) == (("true", None), 1)


@pytest.mark.parametrize(
    ("discovery", "deployed", "missing"),
    [
        (False, None, False),
        (True, None, True),
        (False, "true", False),
        (True, "true", True),
        (True, "false", False),
    ],
)
def test_labels_are_missing_only_where_feature_discovery_should_run(
    world, measured, discovery, deployed, missing
):
    world.discovery = discovery
    if deployed:
        world.labels["nvidia.com/gpu.deploy.gpu-feature-discovery"] = deployed
    assert world.run(measured("healthy")).wait(minutes=9).reasons == []
    assert world.wait(minutes=1).reasons == ["LabelsMissing"] * missing
    assert (world.condition("GpuLabelsAccurate")["status"], world.verdict_labels) == (
        str(not missing),
        ("true", None),
    )


def test_labels_that_vanish_while_feature_discovery_restarts_raise_no_alarm(world, measured):
    world.discovery = True
    for _ in range(3):
        world.labels["nvidia.com/cuda.runtime.major"] = "13"
        world.run(measured("healthy")).wait(minutes=20).labels.pop("nvidia.com/cuda.runtime.major")
        assert world.settle().wait(minutes=4).condition("GpuLabelsAccurate")["status"] == "True"
    assert ("Warning", "LabelsMissing") not in world.events


def test_new_requirements_go_to_a_new_pod(world, measured):
    world.run(measured("healthy")).validation["spec"]["requirements"] = {"cudaVersion": "13.0"}
    assert (
        world.settle().pod["spec"]["initContainers"][-1]["command"][-1]
        == '--requirements={"cudaVersion": "13.0"}'
    )


def test_a_short_timeout_never_turns_a_slow_driver_into_a_hung_one(world, measured):
    assert {world.run(measured("slow driver"), "libcuda").verdict_labels for _ in range(3)} == {
        ("unknown", "Timeout")
    }


@pytest.mark.parametrize(
    ("first", "second", "then"),
    [
        ("healthy", "GPU 5 fails", ("false", "ComputeFailed")),
        ("GPU 5 fails", "healthy", ("unknown", "GpuBusy")),
    ],
)
def test_a_result_whose_log_is_lost_still_unseats_the_one_before(world, measured, first, second, then):
    world.run(measured(first)).request().end_pod(measured(second))
    world.logs = {}
    assert world.settle().run(measured("all busy")).verdict_labels == then


def test_mig_instances_that_only_our_pod_cannot_see_are_no_failure(world, measured):
    assert world.run(measured("MIG hidden"), "libcuda").verdict_labels == ("false", "MigNoInstances")
    world.labels["nvidia.com/mig-1g.10gb.count"] = "56"
    assert world.run(measured("MIG hidden"), "libcuda").verdict_labels == ("unknown", "MigNoInstances")


def test_a_node_keeps_its_history_while_the_label_that_selects_it_lapses(world, measured):
    discovered = {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3", "nvidia.com/cuda.runtime.major": "13"}
    world.labels.update(discovered)
    world.validation["spec"]["nodeSelector"] = {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}
    world.run(measured("healthy"))
    for key in discovered:
        del world.labels[key]
    assert world.settle().verdict_labels == ("true", None)
    world.labels["nvidia.com/cuda.runtime.major"] = "13"
    assert (world.settle().verdict_labels, world.status) == ((None, None), None)


def test_a_node_known_only_by_its_resource_still_fails_when_that_falls_to_zero(world, measured):
    world.labels.clear()
    world.node["status"]["capacity"] = {"nvidia.com/gpu": "8"}
    world.run(measured("healthy")).node["status"]["capacity"] = {"nvidia.com/gpu": "0"}
    assert world.settle().wait(minutes=10).verdict_labels == ("false", "GpusNotAdvertised")


def test_a_new_mig_layout_is_measured_before_it_is_audited(world, measured):
    world.run(measured("healthy"))
    world.labels.update(
        {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3-MIG-1g.10gb", "nvidia.com/gpu.count": "56"}
    )
    assert (world.settle().reasons, len(world.started)) == ([], 2)
    assert (world.run(measured("mig")).reasons, world.pod) == ([], None)
    assert world.run(measured("healthy")).reasons == ["LabelMismatch"]


def test_a_node_whose_device_plugin_is_switched_off_need_not_advertise(measured):
    world = World()
    world.node["status"]["capacity"] = {"nvidia.com/gpu": "8"}
    world.run(measured("healthy")).node["status"]["capacity"] = {"nvidia.com/gpu": "0"}
    world.labels["nvidia.com/gpu.deploy.device-plugin"] = "false"
    assert world.run(measured("healthy")).wait(minutes=20).verdict_labels == ("true", None)


@pytest.mark.parametrize(("switch", "reasons"), [("true", []), ("", ["GpusNotAdvertised", "LabelsMissing"])])
def test_a_move_to_dra_ends_the_device_plugin_and_feature_discovery(measured, switch, reasons):
    world = World()
    world.discovery = True
    world.offer(8, 8).run(measured("healthy")).deploy(dra_driver=switch).offer(0, 0)
    assert world.run(measured("healthy")).wait(minutes=20).reasons == reasons
