"""The plan under random orders of events, with the operator stopped after any write."""

from datetime import timedelta

from hypothesis import given, settings
from hypothesis import strategies as st
from world import CONFIG, World

from gpuvet_operator.plan import actions as a

FAILED, GATE = "gpuvet.dev/failed", "gpuvet.dev/unvalidated"
UPGRADE = "nvidia.com/gpu-driver-upgrade-state"
RESULTS = {
    "healthy": "vectoradd",
    "wrong-result": "vectoradd",
    "all busy": "vectoradd",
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
]
STEPS = [*RESULTS, *RESULTS, *EVENTS, *["one write"] * 10, *["settle"] * 6]


class Observed(World):
    """Checks each write against what has really happened to the node."""

    def __init__(self):
        super().__init__(taint={"enabled": True}, nodeSelector={"pool": "a"})
        self.config = CONFIG.model_copy(update={"may_taint": True})
        self.labels["pool"] = "a"
        self.taint("someone-elses")
        self.results, self.pod_boot = [], None  # each result with the boot on which its pod started

    @property
    def boot(self):
        return self.node["metadata"]["uid"], self.node["status"]["nodeInfo"]["bootID"]

    def on_this_boot(self, *names):
        return sum(boot == self.boot and name in names for boot, name in self.results)

    def apply(self, action):
        match action:
            case a.StartPod():
                assert self.condition("Ready")["status"] == "True"
                assert self.labels.get(UPGRADE) != "pod-restart-required" or self.record.state.change.stuck
                self.pod_boot = self.boot
            case a.AddTaint():
                assert self.on_this_boot("wrong-result", "stub") >= 2
            case a.LiftTaints() if self.labels["pool"] == "a":
                assert self.on_this_boot("healthy")
            case a.PatchNode(patch):
                wanted = patch["metadata"]["labels"].get("gpuvet.dev/validated")
                assert wanted != "true" or self.on_this_boot("healthy")
        super().apply(action)

    def happen(self, step, number):
        if step == "one write":
            for action in self.writes()[:1]:
                self.apply(action)
        elif step == "settle":
            self.settle()
            assert self.verdict_labels[0] != "true" or self.on_this_boot("healthy")
            assert self.verdict_labels[1] == (self.status or {}).get("reason")
        else:
            self.change_cluster(step, number)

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
                self.pod = None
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
    world = Observed().settle()

    def end_pod(name):
        if world.pod and not world.pod["status"]:
            world.end_pod(measured(name), RESULTS[name])
            world.results.append((world.pod_boot, name))

    for number, step in enumerate(steps):
        end_pod(step) if step in RESULTS else world.happen(step, number)
    world.labels.update({"pool": "a", UPGRADE: "upgrade-done"})
    world.condition("Ready")["status"] = "True"
    world.settle().request()
    for _ in range(2):
        end_pod("healthy")
        world.settle()
    assert (world.verdict_labels, world.taints, world.pod) == (("true", None), ["someone-elses"], None)
    world.validation = None
    assert (world.settle().verdict_labels, world.status, world.condition("GpuValidated")) == (
        (None, None),
        None,
        None,
    )
