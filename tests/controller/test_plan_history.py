"""Verdicts that depend on earlier runs, or on the Node object."""

import pytest


def reboot(world):
    world.node["status"]["nodeInfo"]["bootID"] += "+"


def test_a_hang_is_unknown_then_failed_when_it_repeats_and_clears_on_a_pass(world, measured):
    marks = [world.run(measured("hung-driver"), "libcuda").marks for _ in range(3)]
    assert marks == [("unknown", "Timeout"), ("false", "DriverHung"), ("false", "DriverHung")]
    assert world.run(measured("healthy")).run(measured("hung-driver"), "libcuda").marks == (
        "unknown",
        "Timeout",
    )


def test_a_hang_after_a_reboot_is_no_repeat(world, measured):
    reboot(world.run(measured("hung-driver"), "libcuda"))
    assert world.run(measured("hung-driver"), "libcuda").marks == ("unknown", "Timeout")


def test_a_crash_never_fails_the_node_however_often(world, measured):
    assert {world.run(measured("crashing-driver"), "libcuda").marks for _ in range(4)} == {
        ("unknown", "ValidatorError")
    }


def test_no_gpu_in_our_pod_fails_only_after_a_pass_with_the_same_access(world, measured):
    assert world.run(measured("not-injected"), "libcuda").marks == ("unknown", "GpuNotInjected")
    (finding,) = world.status["findings"]
    assert (finding["severity"], "spec.gpuAccess" in finding["fix"]) == ("warning", True)
    reboot(world.run(measured("healthy")))
    assert world.run(measured("not-injected"), "libcuda").marks == ("false", "GpuNotInjected")
    world.validation["spec"]["gpuAccess"] = {"runtimeClassName": ""}
    assert world.run(measured("not-injected"), "libcuda").marks == ("unknown", "GpuNotInjected")


@pytest.mark.parametrize(
    ("runs", "marks"),
    [
        (["all busy"], ("unknown", "GpuBusy")),
        (["healthy", "all busy", "all busy"], ("true", None)),
        (["GPU 5 busy", "only GPU 5 idle"], ("true", None)),
        (["wrong-result", "GPU 5 busy", "all busy"], ("false", "WrongResult")),
        (["wrong through cupy", "all busy"], ("false", "WrongResult")),
        (["wrong-result", "only GPU 5 idle"], ("true", None)),
        (["healthy", "crashing-driver", "all busy"], ("true", None)),
        (["healthy", "GPU 5 crashes", "all busy"], ("unknown", "GpuBusy")),
        (["healthy", "busy on another driver"], ("unknown", "GpuBusy")),
        (["healthy", "reboot", "all busy"], ("unknown", "GpuBusy")),
    ],
    ids=str,
)
def test_a_busy_gpus_result_from_this_boot_and_driver_stands(world, measured, runs, marks):
    for name in runs:
        if name == "reboot":
            reboot(world)
        else:
            world.run(measured(name))
    assert world.marks == marks


def test_a_changed_label_is_audited_with_no_pod_and_never_rewritten(world, measured):
    key = "nvidia.com/cuda.runtime.minor"
    assert world.run(measured("mislabelled")).condition("GpuLabelsAccurate")["reason"] == "NoVersionLabels"
    world.labels[key] = "7"
    condition = world.settle().condition("GpuLabelsAccurate")
    assert (condition["status"], condition["reason"]) == ("False", "LabelMismatch")
    assert f"{key} is '7', measured '4'" in condition["message"]
    assert (world.marks, world.labels[key]) == (("true", None), "7")
    world.labels[key] = "4"
    assert world.settle().condition("GpuLabelsAccurate")["status"] == "True"
    assert (world.reasons, len(world.started)) == (["CupySkipped"], 1)
    assert world.events[1:] == [("Warning", "LabelMismatch"), ("Normal", "LabelsMatch")]


def test_a_wrong_label_does_not_lead_an_unknown_node(world, measured):
    world.labels["nvidia.com/cuda.runtime.major"] = "9"
    assert world.run(measured("not-injected"), "libcuda").reasons == ["GpuNotInjected", "LabelMismatch"]


@pytest.mark.parametrize("field", ["capacity", "allocatable"])
def test_a_node_that_stops_advertising_fails_after_the_grace_and_recovers_with_no_pod(world, measured, field):
    status = world.node["status"]
    status |= {"capacity": {"nvidia.com/gpu": "8"}, "allocatable": {"nvidia.com/gpu": "8"}}
    world.run(measured("healthy"))
    status["allocatable"]["nvidia.com/gpu"] = status[field]["nvidia.com/gpu"] = "0"
    assert world.settle().wait(minutes=9).marks == ("true", None)
    assert (world.wake_at - world.now).total_seconds() == 60
    assert world.wait(minutes=1).marks == ("false", "GpusNotAdvertised")
    status["allocatable"]["nvidia.com/mig-1g.10gb"] = status["capacity"]["nvidia.com/mig-1g.10gb"] = "7"
    assert (world.settle().marks, len(world.started)) == (("true", None), 1)


def test_a_node_that_never_advertised_gpus_as_under_dra_passes(world, measured):
    assert world.run(measured("healthy")).wait(minutes=30).marks == ("true", None)
