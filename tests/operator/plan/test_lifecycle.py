"""When runs start, what they write, and what is taken back. Time is virtual."""

from datetime import timedelta

import pytest
from world import CONFIG, START, World, node_json

from gpuvet_operator.nodes.schedule import Rank
from gpuvet_operator.plan import actions as p


def test_a_new_node_gets_one_pod_and_no_labels_until_it_answers(world):
    assert (len(world.started), world.verdict_labels, world.status) == (1, (None, None), None)


def test_a_pass_is_written_everywhere_and_the_pod_is_removed(world, measured):
    world.run(measured("healthy"))
    assert {key: value for key, value in world.labels.items() if key.startswith("gpuvet")} == {
        "gpuvet.dev/validated": "true",
        "gpuvet.dev/driver.version": "580.95.05",
        "gpuvet.dev/cuda.version": "13.0",
        "gpuvet.dev/cuda.level": "13000",
    }
    assert world.condition("GpuValidated")["status"] == "True"
    assert (world.status["verdict"], world.status["bootId"], world.pod) == ("Passed", "boot-1", None)
    assert len(world.status["facts"]["vectoradd"]) == 8
    assert world.events == [("Normal", "GpuValidated")]


def test_a_failure_carries_its_reason_and_fix_and_a_pass_clears_them(world, measured):
    world.run(measured("stub"), "libcuda")
    assert world.verdict_labels == ("false", "StubLibcuda")
    assert "Fix: Take " in world.condition("GpuValidated")["message"]
    world.run(measured("healthy"))
    assert (world.verdict_labels, world.reasons) == (("true", None), [])
    assert "reason" not in world.status
    assert world.events == [("Warning", "StubLibcuda"), ("Normal", "GpuValidated")]


def test_last_transition_time_moves_only_with_the_status(world, measured):
    first = world.run(measured("stub"), "libcuda").condition("GpuValidated")["lastTransitionTime"]
    world.wait(seconds=5).run(measured("forward-compat"), "libcuda")
    assert world.condition("GpuValidated")["reason"] == "ForwardCompatUnsupported"
    assert world.condition("GpuValidated")["lastTransitionTime"] == first
    assert (
        world.wait(seconds=5).run(measured("healthy")).condition("GpuValidated")["lastTransitionTime"] > first
    )


def test_a_pass_is_repeated_in_the_last_tenth_of_the_interval_as_a_routine_run(world, measured):
    due = world.run(measured("healthy")).wake_at
    assert START + timedelta(minutes=54) <= due <= START + timedelta(hours=1)
    assert world.wait(minutes=53).pod is None
    assert world.wait(minutes=7).pod is not None
    assert [start.rank for start in world.started] == [Rank.WAITING, Rank.ROUTINE]
    assert world.verdict_labels == ("true", None)


def test_a_failure_is_retried_with_backoff(world, measured):
    pauses = []
    for _ in range(7):
        world.run(measured("stub"), "libcuda")
        pauses.append((world.wake_at - world.now).total_seconds())
        assert world.wait(seconds=pauses[-1]).pod is not None
    assert pauses == [30, 60, 120, 240, 480, 600, 600]
    assert len(world.events) == 1


@pytest.mark.parametrize("where", ["node", "validation"])
def test_only_a_new_value_of_the_annotation_asks_for_a_run(world, measured, where):
    annotations = getattr(world.run(measured("healthy")), where)["metadata"]["annotations"]
    annotations["gpuvet.dev/revalidate"] = "1"
    assert world.settle().pod is not None
    assert world.run(measured("healthy")).pod is None
    annotations.clear()
    assert world.settle().pod is None


def test_a_request_made_during_a_run_gets_a_run_of_its_own(world, measured):
    world.request().end_pod(measured("healthy"))
    assert (world.settle().verdict_labels, len(world.started)) == (("true", None), 2)


def test_a_reboot_withdraws_the_verdict_at_once(world, measured):
    world.run(measured("healthy"))
    world.node["status"]["nodeInfo"]["bootID"] = "boot-2"
    assert world.settle().verdict_labels == ("unknown", "Stale")
    assert "gpuvet.dev/cuda.level" not in world.labels
    assert world.run(measured("healthy")).status["bootId"] == "boot-2"


def test_a_result_from_before_a_reboot_is_thrown_away(world, measured):
    world.end_pod(measured("healthy"))
    world.node["status"]["nodeInfo"]["bootID"] = "boot-2"
    assert (world.settle().verdict_labels, len(world.started)) == ((None, None), 2)


def test_a_driver_label_withdraws_the_verdict_only_when_it_is_new_and_differs(world, measured):
    key = "nvidia.com/cuda.driver-version.full"
    world.run(measured("healthy")).labels[key] = "580.95.05"
    assert world.settle().verdict_labels == ("true", None)
    del world.labels[key]
    assert world.settle().verdict_labels == ("true", None)
    world.labels[key] = "590.48.01"
    assert world.settle().verdict_labels == ("unknown", "Stale")
    assert (world.run(measured("healthy")).verdict_labels, world.reasons, world.pod) == (
        ("true", None),
        ["LabelMismatch"],
        None,
    )


def test_a_node_made_again_under_its_name_inherits_nothing(world, measured):
    world.run(measured("healthy"))
    world.node = node_json()
    world.node["metadata"]["uid"] = "another"
    assert world.settle().verdict_labels == (None, None)
    assert world.run(measured("not-injected"), "libcuda").verdict_labels == ("unknown", "GpuNotInjected")


def test_a_new_image_reruns_only_nodes_that_did_not_pass(measured):
    passed, unknown = World().run(measured("healthy")), World().run(measured("crashing-driver"), "libcuda")
    for world in (passed, unknown):
        world.config = CONFIG.model_copy(update={"image": "gpuvet:2"})
    assert passed.settle().pod is None
    assert unknown.settle().pod["spec"]["initContainers"][0]["image"] == "gpuvet:2"


def test_new_access_settings_rerun_a_pass_and_a_new_limit_does_not(world, measured):
    world.run(measured("healthy")).validation["spec"]["maxConcurrent"] = 3
    assert world.settle().pod is None
    world.validation["spec"]["gpuAccess"] = {"supplementalGroups": [44]}
    assert world.settle().pod["spec"]["securityContext"]["supplementalGroups"] == [44]


def test_no_run_starts_while_suspended_or_not_ready():
    assert World(suspend=True).settle().pod is None
    world = World()
    world.node["status"]["conditions"][0]["status"] = "Unknown"
    assert world.settle().pod is None


@pytest.mark.parametrize(
    "leave",
    [
        lambda world: setattr(world, "validation", None),
        lambda world: world.validation["spec"].update(nodeSelector={"pool": "other"}),
        lambda world: world.labels.update({"nvidia.com/gpu.workload.config": "vm-passthrough"}),
    ],
)
def test_a_node_that_is_no_longer_selected_is_left_as_it_was_found(world, measured, leave):
    world.run(measured("stub"), "libcuda").request()
    leave(world)
    world.settle()
    assert (world.pod, world.status) == (None, None)
    assert not [key for key in world.labels if "gpuvet" in key]
    assert [c["type"] for c in world.node["status"]["conditions"]] == ["Ready"]


def test_a_deleted_node_loses_its_pod_and_report(world, measured):
    world.run(measured("healthy")).request().node = None
    assert [type(action) for action in world.plan()] == [p.DeletePod, p.DeleteReport]


def test_labels_that_someone_changed_are_put_back_with_no_run(world, measured):
    world.run(measured("stub"), "libcuda").labels["gpuvet.dev/validated"] = "true"
    assert (world.settle().verdict_labels, len(world.started)) == (("false", "StubLibcuda"), 1)


def test_a_report_that_cannot_be_read_leads_to_a_new_run(world, measured):
    world.run(measured("healthy")).status["state"] = {"lastRun": 5}
    assert (world.settle().verdict_labels, len(world.started)) == ((None, None), 2)
