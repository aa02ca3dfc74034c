"""Which results count for `revalidate --wait`, and what it makes of them."""

import itertools

import pytest
from plugin.reports import PASSED, ending_in, workloads
from plugin.server import Cluster, tried

from gpuvet.model.reasons import Reason
from gpuvet_operator.plugin.gate import Gate
from gpuvet_operator.plugin.rollout import RolloutPolicy, is_over, verdict_of

UPGRADE = "nvidia.com/gpu-driver-upgrade-state"
TOKENS = (f"request-{n}" for n in itertools.count())


class Asking:
    """Node `a`, which has passed, with requests on the node or on the GpuValidation."""

    def __init__(self, passed, on_nodes, **spec):
        self.cluster, self.on_nodes = Cluster(**spec), on_nodes
        self.world = self.cluster.add("a", passed)

    def annotate(self, value=None):
        target = self.world.node if self.on_nodes else self.world.validation
        target["metadata"]["annotations"]["gpuvet.dev/revalidate"] = value or next(TOKENS)
        return self.world.settle()

    def ask(self, named=False):
        self.gate = Gate(self.cluster.view(), ["a"], on_nodes=self.on_nodes, named=named)
        self.annotate()
        assert self.state() != "passed"
        return self.world

    def answer(self, **policy):
        [answer] = self.gate.answers(self.cluster.view(), RolloutPolicy(**policy))
        return answer

    def state(self, **policy):
        answer = self.answer(**policy)
        return " ".join(filter(None, (answer.state, answer.reason, answer.workload)))

    def heard(self):
        return self.gate.is_acknowledged(self.cluster.view())["default"]


@pytest.fixture(params=[True, False], ids=["node", "validation"])
def asking(request, report):
    return Asking(report("healthy"), request.param)


def test_a_run_that_began_before_the_request_does_not_answer_it(asking, report):
    asking.annotate()  # its pod is running,
    asking.annotate()  # and the annotation has moved on since
    asking.ask().run(report("healthy"))
    assert asking.state() == "pending"
    asking.world.run(report("stub"))
    assert asking.state() == "failed StubLibcuda"


def test_a_later_request_neither_starves_ours_nor_undoes_its_answer(asking, report):
    asking.annotate()
    asking.ask()
    asking.annotate()
    asking.world.run(report("healthy"))
    assert asking.state() == "pending"
    asking.world.run(report("healthy"))  # no run ever carried our own value
    assert asking.state() == "passed"
    asking.annotate()
    assert asking.state() == "passed"


def test_an_annotation_that_is_set_back_does_not_revive_the_old_result(asking, report):
    asking.annotate("old").run(report("healthy"))
    asking.ask()
    asking.annotate("old")
    assert (asking.state(), "taken back" in asking.answer().message) == ("pending", True)


def test_an_answer_outlasts_the_annotation(asking, report):
    """A GitOps tool sets the annotation back, which asks for another run."""
    asking.annotate("old").run(report("healthy"))
    asking.ask().run(report("healthy"))
    assert asking.state() == "passed"
    asking.annotate("old").run(report("stub"))
    assert asking.state() == "failed StubLibcuda"


def test_a_busy_gpus_earlier_pass_counts_only_if_allowed_and_unknown_never_does(asking, report):
    world = asking.ask().run(report("busy"))
    assert world.verdict_labels == ("true", None)
    assert (asking.state(), asking.state(allow_busy=True)) == ("unknown GpuBusy", "passed GpuBusy")
    world.reboot().run(report("busy"))
    assert (asking.state(), asking.state(allow_busy=True)) == ("unknown GpuBusy", "unknown GpuBusy")


@pytest.mark.parametrize(
    ("expected", "state"),
    [
        ("580.95.05", "passed"),
        ("580.95.5", "passed"),
        ("580", "passed"),
        ("580.9", "failed UnexpectedDriver"),
    ],
)
def test_the_expected_driver_is_compared_by_its_numbers(report, expected, state):
    asking = Asking(report("healthy"), on_nodes=True)
    asking.ask().run(report("healthy"))
    assert asking.state(expect_driver=expected) == state


def test_a_node_is_awaited_through_its_upgrade_its_reboot_and_its_drivers_start(report):
    asking = Asking(report("mislabelled"), on_nodes=True)
    asking.world.labels[UPGRADE] = "upgrade-required"
    world, seen = asking.ask(), []

    def look():
        seen.append((asking.state(expect_driver="580"), asking.answer(expect_driver="580").message))

    world.run(report("mislabelled"))
    look()
    world.labels[UPGRADE] = "drain-required"
    look()
    world.labels[UPGRADE] = "upgrade-done"
    world.reboot().run(report("no-driver"), "driver")
    look()
    world.wait(minutes=1).run(report("healthy"))
    look()
    assert [state for state, _ in seen] == ["pending", "pending", "pending DriverNotLoaded", "passed"]
    assert ("yet to upgrade" in seen[0][1], "drain-required" in seen[1][1]) == (True, True)


def test_what_befalls_a_node_meanwhile(asking, report):
    world = asking.ask()
    world.node["status"]["conditions"][0]["status"] = "False"
    assert (asking.state(), asking.answer().message) == ("pending", "The node is not Ready.")
    world.validation["spec"]["suspend"] = True
    assert asking.state() == "unknown Suspended"
    world.validation["spec"] = {"nodeSelector": {"pool": "other"}}
    assert asking.state() == "unknown NotSelected"
    world.validation["spec"], world.condition("Ready")["status"] = {}, "True"
    assert asking.state() == "pending"
    del asking.cluster.worlds["a"]
    assert asking.state() == "deleted NodeDeleted"
    anew = asking.cluster.add("a")
    anew.node["metadata"]["uid"] = "another"
    assert asking.state() == "pending"
    anew.run(report("healthy"))
    assert asking.state() == "passed"


def test_a_failure_stands_though_auto_repair_deletes_the_node(asking, report):
    world = asking.ask().run(report("stub"))
    assert asking.state() == "failed StubLibcuda"
    world.reboot()
    assert asking.state() == "pending"
    del asking.cluster.worlds["a"]
    assert (asking.state(), "deleted since" in asking.answer().message) == ("failed StubLibcuda", True)


def test_a_failure_that_a_pass_has_refuted_goes_with_the_node(asking, report):
    world = asking.ask().run(report("stub"))
    assert asking.state() == "failed StubLibcuda"
    world.wait(minutes=1).run(report("healthy"))
    assert asking.state() == "passed"
    del asking.cluster.worlds["a"]
    assert asking.state() == "deleted NodeDeleted"


def test_a_node_that_goes_down_after_its_pass_is_awaited(asking, report):
    ready = asking.ask().run(report("healthy")).condition("Ready")
    ready["status"] = "Unknown"
    assert (asking.state(), asking.answer().message) == ("pending", "The node is not Ready.")
    ready["status"] = "True"
    assert asking.state() == "passed"


@pytest.mark.parametrize(("scaled_down", "state"), [(False, "unknown"), (True, "deleted")])
def test_a_node_that_dies_and_is_deleted_is_no_pass_unless_it_was_scaled_down(asking, scaled_down, state):
    world = asking.ask()
    if scaled_down:
        world.taint("ToBeDeletedByClusterAutoscaler")
    world.condition("Ready")["status"] = "Unknown"
    assert asking.state() == "pending"
    del asking.cluster.worlds["a"]
    assert asking.state() == f"{state} NodeDeleted"


def test_a_named_node_that_is_deleted_has_no_verdict(asking):
    asking.ask(named=True)
    del asking.cluster.worlds["a"]
    assert asking.state() == "unknown NodeDeleted"


def test_a_request_is_heard_only_once_ready_has_stopped_resting_on_older_results(asking, report):
    asking.cluster.count()
    asking.ask()
    assert not asking.heard()
    asking.world.run(report("stub"))  # faster than the status is written
    assert not asking.heard()
    asking.cluster.count()
    assert asking.heard()


@pytest.fixture(params=[True, False], ids=["node", "validation"])
def serving(request, report):
    """The node and both its workloads had passed. Since the request, the node has passed again."""
    asking = Asking(report("healthy"), request.param, workloads=workloads("serve", "train"))
    for _ in range(2):
        tried(asking.world, PASSED)
    asking.ask().run(report("healthy"))
    return asking


def test_only_the_chosen_workloads_count_and_only_by_their_new_results(serving):
    def states():
        assert serving.state() == serving.state(all_workloads=True)
        return serving.state(no_workloads=True), serving.state(workloads=("serve",)), serving.state()

    assert states() == ("passed", "pending serve", "pending serve")
    tried(serving.world, PASSED)
    assert states() == ("passed", "passed", "pending train")
    tried(serving.world, ending_in(Reason.COMPAT_LIBCUDA_MISMATCH))
    assert states() == ("passed", "passed", "failed CompatLibcudaMismatch train")


def test_a_workload_with_no_verdict_is_no_pass_but_the_others_are_awaited(serving):
    tried(serving.world, ending_in(Reason.IMAGE_PULL_FAILED))
    assert serving.state(all_workloads=True) == "pending train"
    tried(serving.world, PASSED)
    assert serving.state(all_workloads=True, allow_busy=True) == "unknown ImagePullFailed serve"


def test_a_workloads_earlier_pass_that_stands_for_busy_gpus_counts_only_if_allowed(serving):
    tried(serving.world, ending_in(Reason.GPU_BUSY))
    assert serving.world.labels["workload.gpuvet.dev/serve"] == "true"
    assert serving.state(workloads=("serve",)) == "unknown GpuBusy serve"
    assert serving.state(workloads=("serve",), allow_busy=True) == "passed"


def test_a_workload_that_began_before_the_request_does_not_answer_it(serving, report):
    serving.ask()  # while the pod of `serve` runs for the request before
    serving.world.run(report("healthy"))
    assert serving.state(workloads=("serve",)) == "pending serve"


def test_a_workloads_pass_lapses_with_the_boot_and_with_its_settings(serving, report):
    for change in (
        lambda world: world.reboot().run(report("healthy")),
        lambda world: world.validation["spec"]["workloads"][0].update(image="serve:2"),
    ):
        tried(serving.world.settle(), PASSED)
        assert serving.state(workloads=("serve",)) == "passed"
        change(serving.world)
        assert serving.state(workloads=("serve",)) == "pending serve"


def test_a_workload_that_cannot_run_any_more_is_no_pass(serving):
    spec = serving.world.validation["spec"]
    spec["workloads"][0]["nodeSelector"] = {"pool": "other"}
    assert serving.state(workloads=("serve",)) == "unknown NotSelected serve"
    spec["suspend"] = True
    assert serving.state(workloads=("train",)) == "unknown Suspended train"


@pytest.mark.parametrize(
    ("states", "most", "verdict", "over"),
    [
        ({"passed": 3}, None, "Passed", True),
        ({}, "100%", "Unknown", True),
        ({"passed": 3, "unknown": 1}, None, "Unknown", True),
        ({"passed": 3, "unknown": 1}, "1", "Passed", True),
        ({"passed": 3, "unknown": 1, "failed": 1}, "1", "Unknown", True),
        ({"unknown": 2}, "5", "Unknown", True),
        ({"failed": 2}, "5", "Failed", True),
        ({"passed": 18, "failed": 2}, "10%", "Passed", True),
        ({"passed": 17, "failed": 2}, "10%", "Failed", True),
        ({"failed": 1, "pending": 9}, None, "Failed", False),
        ({"failed": 1, "pending": 9}, "0", "Failed", True),
    ],
)
def test_the_allowance(states, most, verdict, over):
    counts = {"total": sum(states.values()), "passed": 0, "failed": 0, "pending": 0} | states
    policy = RolloutPolicy(max_failed=most)
    assert (verdict_of(counts, policy), is_over(counts, policy)) == (verdict, over)


def test_a_pass_that_only_stands_because_our_pod_cannot_run_is_no_answer(asking, report):
    asking.ask().set_states([{"waiting": {"reason": "ErrImagePull"}}])
    assert (asking.world.settle().verdict_labels, asking.state()) == (
        ("true", None),
        "unknown ImagePullFailed",
    )
    asking.ask()
    assert asking.state() == "pending"
    asking.world.run(report("healthy"))
    assert asking.state() == "passed"


def test_nor_is_such_a_pass_of_a_workload(serving):
    probe = {"name": "probe", "state": {"waiting": {"reason": "ErrImagePull"}}}
    serving.world.pod["status"] = {"initContainerStatuses": [probe]}
    assert serving.world.settle().labels["workload.gpuvet.dev/serve"] == "true"
    assert serving.state(workloads=("serve",), allow_busy=True) == "unknown ImagePullFailed serve"
