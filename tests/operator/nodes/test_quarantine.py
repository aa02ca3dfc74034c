"""A GPU that computed wrongly, or keeps failing, stays out until it leaves or is released."""

import json
from dataclasses import replace
from datetime import timedelta

import pytest
from world import CONFIG, World, node_json

from gpuvet.model.codec import encode
from gpuvet.model.reasons import Reason
from gpuvet_operator.api.quarantine import Quarantine, QuarantineSpec
from gpuvet_operator.controller.cluster_state import Cluster

FAILED = "gpuvet.dev/failed"
WRONG, PASSED = ("false", "WrongResult"), ("true", None)


@pytest.fixture
def gated():
    world = World(taint={"enabled": True})
    world.config = CONFIG.model_copy(update={"may_taint": True})
    return world.settle()


@pytest.fixture
def uuids(measured):
    return [gpu.uuid for gpu in measured("healthy").facts.gpus]


def without_log(world, report):
    (world if world.settle().pod else world.request()).end_pod(report)
    world.logs = {}
    return world.settle()


def under(driver, report):
    return replace(report, facts=replace(report.facts, driver_version=driver))


def register_again(world, machine="machine-gpu-1"):
    info = {"bootID": "another", "systemUUID": machine}
    world.node, world.pod, world.status = node_json(nodeInfo=info), None, None
    world.node["metadata"] |= {"uid": "another", "creationTimestamp": encode(world.now)}
    return world.settle()


def test_one_wrong_result_outlasts_a_pass_a_reboot_and_registering_again(gated, measured, uuids):
    world = gated.run(measured("wrong-result"))
    [held] = world.quarantines.values()
    assert (held.name, held.spec.reason, held.node) == (uuids[5].lower(), "WrongResult", "gpu-1")
    assert (world.verdict_labels, world.taints) == (WRONG, [FAILED])
    for event in (world.settle, world.reboot, lambda: register_again(world)):
        assert (event().verdict_labels, world.taints) == (WRONG, [FAILED])
        assert (world.run(measured("healthy")).verdict_labels, world.taints) == (WRONG, [FAILED])
    assert f"kubectl gpuvet release {uuids[5]}" in world.condition("GpuValidated")["message"]
    assert world.run(measured("ecc"), "libcuda").reasons == ["WrongResult", "EccUncorrectable"]
    assert [(each.spec, each.node) for each in world.quarantines.values()] == [(held.spec, "gpu-1")]


def test_a_release_starts_a_run_and_only_a_new_result_on_that_gpu_passes(gated, measured):
    world = gated.run(measured("wrong-result")).run(measured("healthy"))
    world.node["spec"]["unschedulable"] = True
    assert (world.release().verdict_labels, world.taints) == (("unknown", "Stale"), [FAILED])
    assert world.pod
    assert world.run(measured("all busy")).verdict_labels == ("unknown", "GpuBusy")
    assert (world.run(measured("only GPU 5 idle")).verdict_labels, world.taints) == (PASSED, [])


def test_a_reboot_just_after_a_release_still_voids_the_other_gpus_results(world, measured):
    world.run(measured("wrong-result")).release().reboot()
    assert world.run(measured("only GPU 5 idle")).verdict_labels == ("unknown", "GpuBusy")


@pytest.mark.parametrize("run", [World.run, without_log])
def test_the_quarantine_follows_the_gpu(gated, measured, run):
    run(gated, measured("wrong-result"))
    assert (run(gated.reboot(), measured("GPU 5 replaced")).verdict_labels, gated.taints) == (PASSED, [])
    assert [each.node for each in gated.quarantines.values()] == [None]
    other = World()
    other.node, other.quarantines = node_json("gpu-2"), gated.quarantines
    assert run(other, measured("healthy")).verdict_labels == WRONG
    assert [each.node for each in gated.quarantines.values()] == ["gpu-2"]
    assert gated.settle().verdict_labels == PASSED


def test_a_run_that_cannot_name_every_gpu_does_not_show_that_one_has_left(world, measured):
    world.run(measured("wrong-result")).reboot()
    assert world.run(measured("no-driver"), "driver").verdict_labels == WRONG


def test_an_instances_wrong_result_holds_its_gpu_and_one_gpu_never_blames_the_driver(world, measured):
    report = measured("wrong under MIG")
    [held] = world.run(report).quarantines.values()
    assert (held.spec.uuid, held.spec.suspect_drivers) == (report.facts.gpus[0].uuid, None)


@pytest.mark.parametrize("run", [World.run, without_log])
def test_wrong_results_on_every_gpu_clear_with_a_pass_under_another_driver(world, measured, run):
    wrong, right = measured("all wrong"), measured("two healthy")
    assert run(run(world, wrong), right).verdict_labels == WRONG
    assert run(run(world, under("570.1", wrong)), under("570.1", right)).verdict_labels == WRONG
    assert run(register_again(world), right).verdict_labels == WRONG
    assert (run(world, under("590.1", right)).verdict_labels, world.quarantines, world.pod) == (
        PASSED,
        {},
        None,
    )


def test_another_driver_does_not_clear_a_gpu_that_was_wrong_alone(world, measured):
    world.run(measured("wrong-result"))
    assert world.run(under("590.1", measured("healthy"))).verdict_labels == WRONG


@pytest.mark.parametrize(("fault", "reason"), [("ecc", "EccUncorrectable"), ("lost-gpu", "GpuLost")])
@pytest.mark.parametrize("between", ["healthy", "all busy"])
def test_the_third_separate_hardware_failure_quarantines(world, measured, uuids, fault, reason, between):
    for _ in range(2):
        for _ in range(3):  # one failure that lasts
            world.run(measured(fault), "libcuda").reboot()
        assert not world.run(measured(between)).quarantines
        world.now += timedelta(days=3)
    world.run(measured(fault), "libcuda").run(measured("healthy"))
    assert (list(world.quarantines), world.verdict_labels) == ([uuids[3].lower()], ("false", reason))
    world.release().run(measured("healthy")).run(measured(fault), "libcuda")
    assert world.run(measured("healthy")).verdict_labels == PASSED


@pytest.mark.parametrize(("fault", "days"), [("ecc", 3.5), ("stub", 0)])
def test_failures_that_are_far_apart_or_not_of_hardware_do_not(world, measured, fault, days):
    for _ in range(4):
        assert world.run(measured(fault), "libcuda").run(measured("healthy")).verdict_labels == PASSED
        world.now += timedelta(days=days)


@pytest.mark.parametrize("reason", [None, Reason.STALE, Reason.GPU_BUSY])
def test_a_quarantine_made_by_hand_needs_only_its_name(world, measured, uuids, reason):
    name = uuids[0].lower()
    world.run(measured("healthy")).quarantines[name] = Quarantine(name, QuarantineSpec(reason=reason))
    assert (world.settle().verdict_labels, world.pod) == (("false", "GpuQuarantined"), None)
    assert world.quarantines[name].node == "gpu-1"


def test_without_the_crd_the_report_holds_the_gpu_until_it_comes(gated, measured):
    world = gated
    world.quarantines_available = False
    world.run(measured("wrong-result")).reboot().run(measured("healthy"))
    assert (world.verdict_labels, world.taints, world.quarantines) == (WRONG, [FAILED], {})
    assert "CRDs" in world.status["findings"][0]["message"]
    world.quarantines_available = True
    assert (len(world.settle().quarantines), world.verdict_labels) == (1, WRONG)
    # Nor does a list that cannot be read release it.
    world.quarantines_available = False
    assert world.release().run(measured("healthy")).verdict_labels == WRONG


def test_a_wrong_result_from_before_the_upgrade_is_quarantined_once(world, measured):
    world.run(measured("wrong-result")).quarantines.clear()
    old = json.loads(json.dumps(world.status))
    old["findings"] = old["findings"][:1]
    for key in ("gpuUuids", "quarantined"):
        del old["state"][key]
    world.status = old
    assert (len(world.settle().quarantines), world.verdict_labels, world.pod) == (1, WRONG, None)
    assert world.release().run(measured("healthy")).verdict_labels == PASSED


@pytest.mark.parametrize(("gpus", "labels"), [("healthy", WRONG), ("GPU 5 replaced", PASSED)])
def test_a_new_node_of_the_same_name_is_not_blamed_until_a_run_finds_the_gpu(gated, measured, gpus, labels):
    world = register_again(gated.run(measured("wrong-result")), machine="new")
    assert (world.verdict_labels, world.taints, bool(world.pod)) == ((None, None), [], True)
    world.run(measured("no-driver"), "driver")  # it is still being installed
    assert (world.verdict_labels[0], world.taints, world.record.quarantined) == ("unknown", [], ())
    assert (world.run(measured(gpus)).verdict_labels, bool(world.taints)) == (labels, labels == WRONG)


def test_nor_does_it_pass_while_its_gpus_cannot_all_be_named(gated, measured):
    world, report = register_again(gated.run(measured("wrong-result")), "new"), measured("GPU 5 replaced")
    world.run(replace(report, facts=replace(report.facts, kernel=None, access=None)))
    assert (world.verdict_labels, world.taints) == (("unknown", "GpuQuarantined"), [])
    assert world.run(report).verdict_labels == PASSED


def test_a_deleted_report_frees_no_gpu(gated, measured):
    world = gated.run(measured("wrong-result")).reboot()
    world.status = None
    assert (world.settle().verdict_labels, world.taints) == (WRONG, [FAILED])


def test_a_node_is_not_failed_for_a_card_that_has_since_gone_wrong_in_another(gated, measured):
    gated.run(measured("healthy"))
    other = World()
    other.node, other.quarantines = node_json("gpu-2"), gated.quarantines
    other.wait(hours=1).run(measured("wrong-result"))
    assert (gated.reboot().verdict_labels, gated.taints) == (("unknown", "Stale"), [])
    assert gated.run(measured("healthy")).verdict_labels == WRONG  # it has come back


VOIDS = {
    "reboot": lambda world: world.node["status"]["nodeInfo"].update(bootID="next"),
    "new settings": lambda world: world.validation["spec"].update(requirements={"minGpuCount": 1}),
    "pod deleted": lambda world: world.pod["metadata"].update(deletionTimestamp=encode(world.now)),
    "shutdown": lambda world: world.pod["status"].update(reason="Terminated"),
}


@pytest.mark.parametrize("void", VOIDS)
def test_a_wrong_result_counts_once_even_if_its_run_no_longer_does(world, measured, uuids, void):
    world.end_pod(measured("wrong-result"))
    world.pods_stick = True
    VOIDS[void](world)
    assert (world.settle().verdict_labels, list(world.quarantines)) == (WRONG, [uuids[5].lower()])
    assert not world.release().quarantines  # though the pod is still there


@pytest.mark.parametrize(("first", "labels"), [("one wrong, one busy", PASSED), ("one of two wrong", WRONG)])
def test_a_driver_is_suspected_when_it_takes_two_runs_to_try_every_gpu(world, measured, first, labels):
    world.run(measured(first)).run(measured("all wrong"))
    assert world.run(under("590.1", measured("two healthy"))).verdict_labels == labels


def test_a_gpu_that_is_no_pci_device_stays_held(world, measured):
    assert world.run(measured("wrong jetson")).run(measured("jetson")).verdict_labels == WRONG


def test_failures_follow_the_card_and_outlast_its_report_but_not_a_release(world, measured, uuids):
    cluster, name = Cluster(CONFIG), uuids[3].lower()
    for version, result in enumerate(["ecc", "healthy"] * 2):
        world.wait(hours=1).run(measured(result))
        cluster.reports.put(
            {"metadata": {"name": "gpu-1", "resourceVersion": version}, "status": world.status}
        )
    cluster.reports.clear()
    other = World()
    other.node, other.fleet_faults = node_json("gpu-2"), cluster.gpu_faults
    assert list(other.wait(days=1).run(measured("ecc")).quarantines) == [name]
    cluster.quarantines.put({"metadata": {"name": name, "resourceVersion": 1}})
    cluster.quarantines.clear()
    assert not other.release().run(measured("healthy")).run(measured("ecc")).quarantines
