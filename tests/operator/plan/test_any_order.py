"""The plan under random orders of events, with the operator stopped after any write."""

from datetime import timedelta

from hypothesis import given, settings
from hypothesis import strategies as st
from world import CONFIG, World

from gpuvet_operator.api.pod import RefusedDeletion
from gpuvet_operator.plan import actions as a

FAILED, GATE = "gpuvet.dev/failed", "gpuvet.dev/unvalidated"
UPGRADE = "nvidia.com/gpu-driver-upgrade-state"
RESULTS = {
    "healthy": "vectoradd",
    "wrong-result": "vectoradd",
    "all busy": "vectoradd",
    "GPU 5 replaced": "vectoradd",
    "ecc": "libcuda",
    "stub": "libcuda",
    "crashing-driver": "libcuda",
}
EVENTS = [
    "reboot",
    "replace",
    "request",
    "lose pod",
    "lose report",
    "wait",
    "cordon",
    "ready",
    "upgrade",
    "gate",
    "select",
    "capacity",
    "quota",
    "refuse deletions",
    "release",
    "lose log",
]
FLAPS = {"flapping sum": ["wrong-result", "healthy"], "flapping memory": ["ecc", "healthy"] * 2}
STEPS = [*RESULTS, *RESULTS, *FLAPS, *EVENTS, *["one write"] * 10, *["settle"] * 6]
PASSES = ("healthy", "GPU 5 replaced")


class Observed(World):
    """Checks each write against what has really happened to the node."""

    def __init__(self, measured):
        super().__init__(taint={"enabled": True}, nodeSelector={"pool": "a"})
        self.config = CONFIG.model_copy(update={"may_taint": True})
        self.labels["pool"] = "a"
        self.taint("someone-elses")
        self.results, self.pod_boot = [], None  # each result with the boot on which its pod started
        self.measured, self.quota_full, self.deletions_refused = measured, False, False
        self.cards = {}  # by pod: the GPUs that it saw, and those that computed wrongly
        self.installed, self.wrong = set(), set()  # by the runs that the operator has stored

    def end_run(self, name):
        if self.pod and not self.pod["status"]:
            report = self.measured(name)
            self.end_pod(report, RESULTS[name])
            self.results.append((self.pod_boot, name))
            wrong = {r.gpu.uuid.lower() for r in report.facts.vectoradd or () if r.outcome == "wrong"}
            self.cards[self.pod["metadata"]["uid"]] = (
                {g.uuid.lower() for g in report.facts.gpus_on_bus},
                wrong,
            )

    def writes(self):
        """As the controller does, tell the plan once of a full quota, and otherwise wait for room."""
        writes = super().writes()
        start = next((each for each in writes if isinstance(each, a.StartPod)), None)
        blocked = self.record and self.record.state.blocked
        if start and self.quota_full and not (blocked and blocked.obstacle == "Quota"):
            super().apply(start)
            writes, self.pod = self.plan(refusal="exceeded quota: pods"), None
        waits = (a.StartPod,) * self.quota_full + (a.DeletePod,) * bool(
            self.undeletable and self.deletions_refused
        )
        return [each for each in writes if not isinstance(each, (a.WakeAt, *waits))]

    def has_a_quarantined_gpu(self):
        assert self.wrong <= self.quarantines.keys()
        return bool(self.installed & self.quarantines.keys())

    @property
    def boot(self):
        return self.node["metadata"]["uid"], self.node["status"]["nodeInfo"]["bootID"]

    def on_this_boot(self, *names):
        return sum(boot == self.boot and name in names for boot, name in self.results)

    def apply(self, action):
        if isinstance(action, a.DeletePod) and self.labels["pool"] == "a" and self.validation:
            assert not self.cards.get(action.pod.uid, ((), ()))[1], "a wrong result went unread"
        match action:
            case a.StartPod():
                assert self.condition("Ready")["status"] == "True"
                assert self.labels.get(UPGRADE) != "pod-restart-required" or self.record.state.change.stuck
                self.pod_boot = self.boot
            case a.AddTaint():
                failures = self.on_this_boot("wrong-result", "stub", "ecc")
                assert failures >= 2 or self.has_a_quarantined_gpu()
            case a.LiftTaints() if self.labels["pool"] == "a":
                assert self.on_this_boot(*PASSES)
                assert not self.has_a_quarantined_gpu()
            case a.WriteReport(record) if (run := record.state.last_run) and run.pod_uid in self.cards:
                self.installed, wrong = self.cards.pop(run.pod_uid)
                self.wrong |= wrong
            case a.WriteReport(record) if record.state.voided_pod in self.cards:
                _, wrong = self.cards.pop(record.state.voided_pod)
                self.installed, self.wrong = self.installed | wrong, self.wrong | wrong
            case a.DeletePod() if self.deletions_refused:
                self.undeletable = RefusedDeletion(self.now, "denied")
                return
            case a.PatchNode(patch):
                wanted = patch["metadata"]["labels"].get("gpuvet.dev/validated")
                assert wanted != "true" or (self.on_this_boot(*PASSES) and not self.has_a_quarantined_gpu())
        super().apply(action)

    def happen(self, step, number):
        if step == "one write":
            for action in self.writes()[:1]:
                self.apply(action)
        elif step == "settle":
            self.settle()
            assert self.verdict_labels[0] != "true" or self.on_this_boot(*PASSES)
            assert self.verdict_labels[0] != "true" or not self.has_a_quarantined_gpu()
            assert self.verdict_labels[1] == (self.status or {}).get("reason")
        elif step in RESULTS:
            self.end_run(step)
        elif step in FLAPS:
            for name in FLAPS[step]:
                self.request().end_run(name)
                self.happen("settle", number)
        else:
            self.change_cluster(step, number)
            self.hinder(step)

    def hinder(self, step):
        match step:
            case "quota":
                self.quota_full = not self.quota_full
            case "refuse deletions":
                self.deletions_refused = not self.deletions_refused
            case "release":
                self.quarantines, self.wrong = {}, set()
            case "lose log":
                self.logs = {}

    def change_cluster(self, step, number):
        metadata, spec, status = (self.node[part] for part in ("metadata", "spec", "status"))
        match step:
            case "reboot":
                status["nodeInfo"]["bootID"] = f"boot-{number}-"
            case "replace":
                metadata["uid"] = f"uid-{number}"
            case "request":
                metadata["annotations"]["gpuvet.dev/revalidate"] = str(number)
            case "lose pod":
                self.pod = self.undeletable = None
            case "lose report":
                self.status = None
            case "wait":
                self.now += timedelta(minutes=20)
            case "cordon":
                spec["unschedulable"] = not spec.get("unschedulable")
            case "ready":
                ready = self.condition("Ready")
                ready["status"] = "False" if ready["status"] == "True" else "True"
            case "upgrade":
                under_way = self.labels.get(UPGRADE) == "pod-restart-required"
                self.labels[UPGRADE] = "upgrade-done" if under_way else "pod-restart-required"
            case "gate" if GATE not in self.taints:
                self.taint(GATE)
            case "select":
                self.labels["pool"] = "b" if self.labels["pool"] == "a" else "a"
            case "capacity":
                status["capacity"] = {"nvidia.com/gpu": str(1 + number % 8)}


@settings(deadline=None, derandomize=True, max_examples=300)
@given(st.lists(st.sampled_from(STEPS), min_size=15, max_size=60))
def test_every_write_is_true_and_a_healthy_node_always_ends_up_passed(measured, steps):
    world = Observed(measured).settle()
    for number, step in enumerate(steps):
        world.happen(step, number)
    world.quota_full = world.deletions_refused = False
    world.labels.update({"pool": "a", UPGRADE: "upgrade-done"})
    world.condition("Ready")["status"] = "True"
    world.settle().hinder("release")
    world.request()
    for _ in range(2):
        world.end_run("healthy")
        world.settle()
    assert (world.verdict_labels, world.taints, world.pod) == (("true", None), ["someone-elses"], None)
    world.validation = None
    assert (world.settle().verdict_labels, world.status, world.condition("GpuValidated")) == (
        (None, None),
        None,
        None,
    )
