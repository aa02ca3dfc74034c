"""Workloads on one node: their order, what their pods' statuses mean, and what is not repeated."""

import json

import pytest
from world import CONFIG, START, World, ended

from gpuvet.model.codec import encode
from gpuvet.model.reasons import Reason, Verdict
from gpuvet.model.report import Check, Report, finding
from gpuvet.model.termination import log_line, termination_message
from gpuvet_operator.api.node import Node
from gpuvet_operator.fleet.ownership import fleets
from gpuvet_operator.fleet.status import validation_status

PASS = Report(Verdict.PASSED)
ONE, OTHER = ("sha256:" + digit * 64 for digit in "12")
STEPS = [{"name": "load", "command": ["/app", "$(HOME)"], "timeout": "1m"}]


def outcome(check, reason, **evidence):
    cause = finding(check, reason, "Something.", **evidence)
    return Report(cause.verdict, (cause,))


ERROR_803 = outcome(Check.LIBCUDA, Reason.COMPAT_LIBCUDA_MISMATCH)


@pytest.fixture
def trying(measured):
    def trying(*workloads, **spec):
        listed = [{"name": "app", "image": "app:1"} | each for each in workloads or [{}]]
        world = World(workloads=listed, **spec)
        world.config = CONFIG.model_copy(update={"may_taint": True})
        return world.run(measured("healthy"))

    return trying


def reaches(world, state, digest=ONE):
    probe = ended(0)
    probe["terminated"]["finishedAt"] = world.pod["metadata"]["creationTimestamp"]
    world.pod["status"] = {
        "initContainerStatuses": [{"name": "probe", "state": probe}],
        "containerStatuses": [{"name": "workload", "state": state, "imageID": digest and f"app@{digest}"}],
    } | (
        {"phase": "Failed" if state["terminated"]["exitCode"] else "Succeeded"}
        if "terminated" in state
        else {}
    )
    return world.settle()


def says(world, report, digest=ONE, output=""):
    world.logs = {"workload": output + log_line(report)}
    return reaches(world, ended(int(report.reason is not None), termination_message(report)), digest)


def result(world, name="app"):
    stored = next(each for each in world.status["workloads"] if each["name"] == name)
    return world.labels[f"workload.gpuvet.dev/{name}"], stored.get("reason")


def running(world):
    request = world.pod and json.loads(world.pod["metadata"]["annotations"]["gpuvet.dev/request"])
    return request and (request.get("workload", "the node") + " lookup" * request.get("lookup", False))


def later(world, measured, **delta):
    """Let time pass, and the node's own routine run with it."""
    if running(world.wait(**delta)) == "the node":
        world.run(measured("healthy"))
    return world


def test_workloads_run_one_at_a_time_and_a_failing_one_harms_neither_the_node_nor_the_next(trying):
    elsewhere = {"name": "elsewhere", "nodeSelector": {"a": "b"}}
    world = trying({}, elsewhere, {"name": "next"}, taint={"enabled": True})
    assert (running(world), running(says(world, ERROR_803)), running(says(world, PASS))) == (
        "app",
        "next",
        None,
    )
    assert (result(world), result(world, "next")) == (("false", "CompatLibcudaMismatch"), ("true", None))
    assert (world.verdict_labels, world.taints, "lastFailure" in world.status) == (("true", None), [], False)
    status = validation_status(
        fleets([world.job], [Node.from_json(world.node)], {"gpu-1": world.record})[0], START
    )
    assert [(w["name"], w["total"], w["failed"], w.get("reason")) for w in status["workloads"]] == [
        ("app", 1, 1, "CompatLibcudaMismatch"),
        ("elsewhere", 0, 0, None),
        ("next", 1, 0, None),
    ]
    assert {c["type"]: c["status"] for c in status["conditions"] if "Ready" in c["type"]} == {
        "Ready": "True",
        "WorkloadsReady": "False",
    }


def test_none_runs_on_a_node_that_has_not_passed_and_its_pass_counts_only_while_the_node_does(
    trying, measured
):
    world = says(trying(), PASS).run(measured("wrong-result"))
    assert (running(world), result(world)) == (None, ("unknown", None))


def test_the_pod_has_the_workloads_settings_and_no_more_power_than_a_validators(trying):
    secret = {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}
    volume = {"mountPath": "/data", "persistentVolumeClaim": {"claimName": "data"}}
    spec = trying(
        {"env": [secret], "volumes": [volume], "steps": STEPS, "imagePullSecrets": [{"name": "key"}]}
    ).pod["spec"]
    (container,) = spec["containers"]
    assert (spec["automountServiceAccountToken"], spec["securityContext"]["runAsNonRoot"]) == (False, True)
    assert (container["image"], spec["imagePullSecrets"]) == ("app:1", [{"name": "key"}])
    assert container["env"] == [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}, secret]
    assert container["securityContext"]["capabilities"] == {"drop": ["ALL"]}
    assert spec["volumes"][2:] == [
        {"name": "volume-0", "persistentVolumeClaim": {"claimName": "data", "readOnly": True}},
        {"name": "shm", "emptyDir": {"medium": "Memory"}},
    ]
    plan = json.loads(container["command"][3].removeprefix("--plan="))
    assert (plan["steps"][0]["command"], plan["secrets"]) == (["/app", "$$(HOME)"], ["TOKEN"])
    assert plan["usualUser"] is False


def test_a_claim_that_is_mounted_twice_is_one_volume(trying):
    claim = {"persistentVolumeClaim": {"claimName": "data"}}
    volumes = [{"mountPath": "/in", **claim}, {"mountPath": "/dev/shm", "readOnly": False, **claim}]
    spec = trying({"volumes": volumes, "steps": STEPS}).pod["spec"]
    assert spec["volumes"][2:] == [
        {"name": "volume-0", "persistentVolumeClaim": {"claimName": "data", "readOnly": False}}
    ]
    mounts = spec["containers"][0]["volumeMounts"][2:]
    assert [(m["name"], m["readOnly"]) for m in mounts] == [("volume-0", True), ("volume-0", False)]


@pytest.mark.parametrize("report", [PASS, ERROR_803])
def test_a_result_is_not_repeated_until_the_tag_names_another_image(trying, measured, report):
    world = says(trying(), report)
    first = world.status["workloads"][0]["measuredAt"], result(world)
    assert running(later(world, measured, hours=1)) == "app lookup"
    (container,) = world.pod["spec"]["containers"]
    assert (container["imagePullPolicy"], container["env"][0]["value"]) == ("Never", "void")
    assert running(reaches(world, ended(0))) is None
    reaches(later(world, measured, hours=1), {"waiting": {"reason": "ErrImageNeverPull"}}, digest="")
    assert (world.status["workloads"][0]["measuredAt"], result(world)) == first
    reaches(later(world, measured, hours=1), ended(0), OTHER)
    assert (running(world), result(world)) == ("app", ("unknown", "Stale"))


def test_an_image_that_is_pinned_needs_no_routine_pod_at_all(trying, measured):
    assert running(later(says(trying({"image": f"app@{ONE}"}), PASS), measured, hours=9)) is None


def test_a_broken_step_is_named_and_tried_again(trying):
    world = says(
        trying({"steps": STEPS}), outcome(Check.RUN, Reason.CRASHED, step="load"), output="last words\n"
    )
    stored = world.status["workloads"][0]
    assert (stored["failedStep"], stored["logTail"], running(world.wait(seconds=30))) == (
        "load",
        "last words",
        "app",
    )


@pytest.mark.parametrize("change", ["image", "reboot", "driver"])
def test_a_result_lapses_with_its_settings_boot_or_driver(trying, measured, change):
    world = says(trying(), PASS)
    if change == "image":
        world.validation["spec"]["workloads"][0]["image"] = "app:2"
    elif change == "reboot":
        assert result(world.reboot()) == ("unknown", "Stale")
        world.run(measured("healthy"))
    else:
        world.run(measured("mislabelled"))
    assert (running(world.settle()), result(world)) == ("app", ("unknown", "Stale"))


def test_a_request_stops_a_workload_runs_the_node_first_and_then_the_workload(trying, measured):
    world = trying()
    assert (running(world.request()), running(world.run(measured("healthy")))) == ("the node", "app")


@pytest.mark.parametrize("reason", [Reason.GPU_BUSY, Reason.NOT_ALL_GPUS_TESTED])
def test_with_no_gpu_to_test_the_earlier_result_stands(trying, measured, reason):
    busy = outcome(Check.VECTORADD, reason)
    world = says(trying(), busy)
    assert result(world) == ("unknown", reason)
    says(world.wait(seconds=30), PASS).run(measured("healthy"))
    assert (result(says(world, busy)), running(world)) == (("true", None), None)


def test_a_workload_that_is_taken_off_the_list_leaves_nothing(trying):
    world = says(trying({}, {"name": "next"}), PASS)
    world.validation["spec"]["workloads"] = []
    assert (running(world.settle()), world.status["workloads"]) == (None, [])
    assert not [key for key in world.labels if key.startswith("workload")]


def waiting(reason, message):
    return {"waiting": {"reason": reason, "message": message}}


PROVISIONAL = termination_message(outcome(Check.RUN, Reason.VALIDATOR_ERROR, step="load", provisional=True))


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        (waiting("ErrImagePull", "not found"), ("unknown", "ImagePullFailed")),
        (waiting("ErrImagePull", "no match for platform in manifest"), ("false", "WrongArchitecture")),
        (waiting("CreateContainerConfigError", 'secret "s" not found'), ("unknown", "PodNotStarted")),
        (
            ended(128, "requirement error: unsatisfied condition: cuda>=13.0", "StartError"),
            ("false", "RequirementNotMet"),
        ),
        (ended(3, "gpuvet: UnsupportedImage: this system has no glibc"), ("unknown", "UnsupportedImage")),
        (ended(137, PROVISIONAL), ("unknown", "ValidatorError")),
        (ended(0, ""), ("unknown", "ValidatorError")),
        (ended(1, termination_message(outcome(Check.POD, Reason.STALE))), ("unknown", "ValidatorError")),
        (ended(1, termination_message(PASS)), ("unknown", "ValidatorError")),
    ],
)
def test_a_problem_with_the_container_has_a_clear_reason(trying, state, expected):
    assert result(reaches(trying({"steps": STEPS}), state)) == expected


@pytest.mark.parametrize(
    ("state", "with_no_limit"),
    [
        (ended(137, PROVISIONAL, "OOMKilled"), "unknown"),
        (ended(1, termination_message(outcome(Check.RUN, Reason.OUT_OF_MEMORY, step="load"))), "unknown"),
        (ended(1, termination_message(outcome(Check.LOG, Reason.OUT_OF_MEMORY, step="load"))), "false"),
    ],
    ids=["the container is killed", "the step is killed", "the GPU is full"],
)
def test_only_the_workloads_own_memory_limit_fails_it(trying, state, with_no_limit):
    for settings, label in (({}, with_no_limit), ({"memoryLimit": "1Gi"}, "false")):
        world = reaches(trying({"steps": STEPS} | settings), state)
        assert result(world) == (label, "OutOfMemory")
        assert world.status["workloads"][0]["failedStep"] == "load"


def test_the_pull_and_the_run_each_have_their_own_time(trying):
    world = reaches(trying(workloadPulls={"timeout": "20m"}), waiting("PodInitializing", ""), digest="")
    assert world.wait(minutes=19).status["workloads"] == []
    assert (world.wake_at - world.now).total_seconds() == 60
    assert result(world.wait(minutes=1)) == ("unknown", "ImagePullFailed")
    world = trying({"steps": STEPS}).wait(minutes=4)
    assert (
        reaches(world, {"running": {"startedAt": encode(world.now)}}).wait(minutes=6).status["workloads"]
        == []
    )
    assert result(world.wait(minutes=1)) == ("unknown", "Timeout")


def test_what_an_image_reports_is_bounded_plain_text_and_stays_in_its_own_result(trying):
    evidence = {"deep": [[[1]]], "huge": 10**40, "nan": float("nan")} | {
        f"k{n}": "x" * 900 for n in range(50)
    }
    lie = {"check": "cluster", "reason": "GpuLost", "severity": "error", "fix": "", "evidence": evidence}
    lie["message"] = "\x1b[2J\ud800" + "y" * 9000
    report = Report.from_json(
        {"schema": 1, "verdict": "Failed", "findings": [lie] * 5, "facts": {"driverVersion": "1.2"}}
    )
    world = says(trying(), report, output="z" * 99_999 + "\n")
    stored = json.dumps(world.status["workloads"], allow_nan=False, ensure_ascii=False)
    assert (len(stored.encode()) < 16_000, "\\u001b" in stored) == (True, False)
    assert (world.verdict_labels, world.reasons, world.status["driverVersion"]) == (
        ("true", None),
        [],
        "580.95.05",
    )


def test_a_pull_that_outlasts_its_pod_costs_the_node_nothing(trying):
    world = reaches(trying(), waiting("PodInitializing", ""), digest="")
    world.pods_stick = True
    assert world.request().wait(minutes=10).verdict_labels == ("true", None)


@pytest.mark.parametrize(
    "event",
    [
        'MountVolume.SetUp failed for volume "volume-0" : configmap "data" not found',
        "Unable to attach or mount volumes: error processing PVC gpuvet/data: PVC is not bound",
        'MountVolume.NodeAffinity check failed for volume "data" : no matching NodeSelectorTerms',
    ],
)
def test_a_volume_that_cannot_come_is_named_soon(trying, event):
    world = trying()
    world.sandbox_error = event
    assert result(world.wait(seconds=30)) == ("unknown", "PodNotStarted")
    assert event in world.status["workloads"][0]["findings"][0]["message"]


@pytest.mark.parametrize(
    "report", [outcome(Check.PROGRAM, Reason.MISSING_PATH), outcome(Check.LIBCUDA, Reason.COMPUTE_FAILED)]
)
def test_a_failure_that_may_be_a_volumes_or_the_nodes_is_tried_again(trying, report):
    assert running(says(trying(), report).wait(seconds=30)) == "app"


def asking(files=("/lib/ld.so", "/tini"), folders=("/data",)):
    return outcome(Check.PROGRAM, Reason.NOTHING_TO_JUDGE, covers={"files": files, "folders": folders})


def containers(world):
    return [each["name"] for each in world.pod["spec"]["containers"]]


def test_a_second_pod_records_the_command_of_the_very_image_that_the_first_one_searched(trying):
    secret = {"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}
    world = says(trying({"runAsUser": 7, "env": [secret]}), asking())
    assert result(world) == ("unknown", "Stale")
    recorder, probe = world.pod["spec"]["containers"]
    assert {(each["image"], each["imagePullPolicy"]) for each in (recorder, probe)} == {
        (f"app@{ONE}", "Never")
    }
    assert ("command" in recorder, recorder["securityContext"]["runAsUser"]) == (False, 7)
    assert recorder["env"] == [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}]
    assert {
        mount["mountPath"]: mount.get("subPath", mount["name"]) for mount in recorder["volumeMounts"]
    } == {
        "/.gpuvet-scratch": "scratch",
        "/lib/ld.so": "bin/recorder",
        "/tini": "bin/recorder",
        "/data": "empty",
    }
    assert (running(says(world, PASS)), result(world)) == (None, ("true", None))


def test_a_result_stands_between_the_two_runs_and_a_second_run_gets_no_third(trying, measured):
    world = says(says(trying(), asking()), outcome(Check.PROGRAM, Reason.MISSING_PATH))
    assert containers(later(world, measured, minutes=1)) == ["workload"]
    assert (containers(says(world, asking())), result(world)) == (
        ["command", "workload"],
        ("false", "MissingPath"),
    )
    assert (running(says(world, asking())), result(world)) == (None, ("unknown", "NothingToJudge"))


@pytest.mark.parametrize(
    "files",
    [[], "/tini", [1], ["tini"], ["/a/../b"], ["/data"], ["/.gpuvet-scratch"], [f"/{n}" for n in range(64)]],
)
def test_paths_that_cannot_be_covered_start_no_second_pod(trying, files):
    world = says(trying(), asking(files))
    assert (running(world), result(world)) == (None, ("unknown", "NothingToJudge"))


@pytest.mark.parametrize(("report", "stands"), [(PASS, "true"), (ERROR_803, "false")])
def test_a_result_stands_while_admission_refuses_its_rerun(trying, measured, report, stands):
    world = says(trying(), report).run(measured("healthy"))

    def refused():
        actions, world.pod = world.plan(refusal="denied by a webhook"), None
        for action in actions:
            world.apply(action)
        return world.settle()

    def states():
        [fleet] = fleets([world.job], [Node.from_json(world.node)], {"gpu-1": world.record})
        return [state for state, _ in fleet.workloads()["app"]]

    assert (result(refused())[0], states(), running(world)) == (stands, ["pending"], None)
    assert running(world.wait(minutes=1)) == "app"
    assert (result(says(world, PASS)), states()) == (("true", None), ["passed"])
    world.reboot().run(measured("healthy"))
    assert result(refused()) == ("unknown", "PodNotStarted")
