"""When our pod cannot run, the node keeps what it had. Whatever the pod returns, nothing disagrees."""

import json
from datetime import timedelta

import pytest
from world import ended, passed_stage

from gpuvet.model.codec import encode
from gpuvet.model.reasons import Reason, Verdict
from gpuvet.model.report import Check, Report, Severity, finding
from gpuvet.model.termination import termination_message
from gpuvet_operator.api.node import Node
from gpuvet_operator.api.pod import Pod, RefusedDeletion
from gpuvet_operator.fleet.ownership import fleets

PASSED = ("true", None)


def refuse(world, message):
    for action in world.plan(refusal=message):
        world.apply(action)
    world.pod = None


TROUBLES = {
    "Refused": lambda w: refuse(w, 'admission webhook "x" denied the request'),
    "ImagePull": lambda w: w.set_states([{"waiting": {"reason": "ErrImagePull"}}]),
    "NotStarted": lambda w: w.set_states([], phase="Failed", reason="OutOfpods"),
    "Crashed": lambda w: w.set_states([ended(1, "ModuleNotFoundError: gpuvet")], phase="Failed"),
}


def state(world):
    node = Node.from_json(world.node)
    return fleets([world.job], [node], {node.name: world.record})[0].members[0].state


@pytest.mark.parametrize("cause", TROUBLES)
@pytest.mark.parametrize("first", ["healthy", "GPU 5 fails", "all busy"])
def test_the_verdict_stands_with_its_age_and_the_run_stays_owed(world, measured, first, cause):
    labels, events = dict(world.run(measured(first)).labels), list(world.events)
    world.wait(seconds=10).request()
    for pause in (30, 60):
        TROUBLES[cause](world)
        assert (world.settle().labels, world.events, state(world)) == (labels, events, "pending")
        note = world.status["findings"][-1]
        assert (note["severity"], note["evidence"]) == ("info", {"blockedBy": cause})
        assert "result of 2030-01-01 00:00 UTC stands" in note["message"]
        assert world.status["measuredAt"] == "2030-01-01T00:00:00Z"
        assert world.wait(seconds=pause - 1).pod is None
        assert world.wait(seconds=1).pod
    assert (world.run(measured("healthy")).reasons, state(world)) == ([], "passed")


@pytest.mark.parametrize("cause", TROUBLES)
def test_a_pass_from_another_boot_does_not_stand(world, measured, cause):
    TROUBLES[cause](world.run(measured("healthy")).reboot())
    assert world.settle().verdict_labels[0] == "unknown"
    assert "gpuvet.dev/cuda.level" not in world.labels


def test_under_a_quota_the_node_stays_in_line(world, measured):
    refuse(world.run(measured("healthy")).request(), "exceeded quota: few, requested: pods=1")
    assert (world.record.state.blocked.obstacle, world.verdict_labels) == ("Quota", PASSED)
    assert world.settle().pod


def test_what_may_be_the_nodes_fault_takes_the_pass_but_not_the_versions(world, measured):
    ok, cut = passed_stage(measured("healthy")), termination_message(measured("stub"))[40:]
    for states, status in (
        ([ok, ended(128, "some new refusal", "StartError")], {}),
        ([ok, ended(1, cut)], {}),
        ([ended(1, termination_message(measured("no-driver")))], {"reason": "Evicted"}),
    ):
        world.run(measured("healthy")).request().set_states(states, phase="Failed", **status)
        assert (world.settle().verdict_labels[0], world.labels["gpuvet.dev/cuda.level"]) == (
            "unknown",
            "13000",
        )


@pytest.mark.parametrize("how", ["sticks", "is refused"])
def test_a_pod_that_stays_blocks_only_the_next_run(world, measured, how):
    world.pods_stick = True
    world.run(measured("healthy"))
    if how == "is refused":
        del world.pod["metadata"]["deletionTimestamp"]
        world.undeletable = RefusedDeletion(world.now, "denied by policy")
    assert world.wait(minutes=30).reasons == []
    assert (world.wait(minutes=30).verdict_labels, world.record.state.blocked.obstacle) == (
        PASSED,
        "StuckPod",
    )
    assert world.reboot().wait(hours=1).verdict_labels == ("unknown", "PodNotStarted")
    world.pod = world.undeletable = None
    assert (len(world.started), len(world.settle().started)) == (1, 2)


def test_a_gpu_container_that_cannot_be_killed_puts_the_pass_in_doubt(world, measured):
    world.run(measured("healthy")).request().set_states([passed_stage(measured("healthy")), {"running": {}}])
    world.pod["metadata"]["deletionTimestamp"] = encode(world.now)
    assert world.wait(minutes=3).verdict_labels == ("unknown", "PodNotStarted")


def error(check=Check.LIBCUDA, reason=Reason.COMPUTE_FAILED, **evidence):
    return finding(check, reason, "Broken.", severity=Severity.ERROR, **evidence)


ODD_FINDINGS = {
    "one that our rules would not make": (error(),),
    "one of the operator's checks": (error(Check.CLUSTER, quarantined=["x"]),),
    "one of the operator's reasons": (error(reason=Reason.STALE),),
    "an error that says busy": (error(Check.VECTORADD, Reason.GPU_BUSY),),
    "an error behind a doubt": (finding(Check.POD, Reason.TIMEOUT, "Late.", blockedBy="Quota"), error()),
    "odd evidence": (error(reason=Reason.WRONG_RESULT, gpus=[1, {"uuid": "../x"}, {"uuid": []}]),),
    "deep evidence": (error(deep=json.loads("[" * 50 + "]" * 50)),),
    "none": (),
}


@pytest.mark.parametrize("findings", ODD_FINDINGS.values(), ids=ODD_FINDINGS)
@pytest.mark.parametrize("verdict", [Verdict.FAILED, Verdict.UNKNOWN])
@pytest.mark.parametrize("facts", ["healthy", "all busy"])
def test_verdict_findings_and_label_agree(world, measured, facts, verdict, findings):
    world.run(measured("healthy")).run(Report(verdict, findings, measured(facts).facts))
    status, severities = world.status, [each["severity"] for each in world.status["findings"]]
    assert (status["verdict"] == "Failed") == ("error" in severities)
    label = {"Failed": "false", "Unknown": "unknown"}[status["verdict"]]
    assert (world.verdict_labels, world.pod) == ((label, world.reasons[0]), None)


def test_a_failed_report_from_a_stage_that_exited_0_is_no_pass(world, measured):
    world.run(measured("healthy")).request().end_pod(measured("healthy"))
    world.pod["status"]["initContainerStatuses"][1]["state"] = ended(0, termination_message(measured("stub")))
    assert world.settle().verdict_labels == ("unknown", "ValidatorError")


@pytest.mark.parametrize("hours", [-30, 30])
@pytest.mark.parametrize("managed", [True, False])
def test_a_kubelets_times_are_read_by_the_servers_clock(world, hours, managed):
    start, skew = world.now, timedelta(hours=hours)
    began = start + timedelta(seconds=7)
    world.set_states([{"running": {"startedAt": encode(began + skew)}}], startTime=encode(start + skew))
    world.pod["metadata"]["managedFields"] = [{"subresource": "status", "time": encode(began)}] * managed
    assert Pod.from_json(world.pod).stages[0].since == began
