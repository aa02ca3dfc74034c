"""The policy of `revalidate --wait`, and whether the nodes' results meet it. No I/O."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from gpuvet.model.reasons import Verdict

STATES = ("passed", "failed", "unknown", "pending", "deleted")


@dataclass(frozen=True)
class RolloutPolicy:
    expect_driver: str | None = None
    max_failed: str | None = None  # a number or a share
    allow_busy: bool = False
    timeout: float = 1800
    workloads: tuple[str, ...] = ()
    all_workloads: bool = False
    no_workloads: bool = False

    def gates_on(self, workload: str) -> bool:
        every = self.all_workloads or not (self.workloads or self.no_workloads)
        return every or workload in self.workloads

    def allowance(self, nodes: int) -> int:
        most = self.max_failed or "0"
        return nodes * int(most[:-1]) // 100 if most.endswith("%") else int(most)


@dataclass(frozen=True)
class NodeResult:
    name: str
    state: str
    reason: str | None = None
    message: str | None = None
    fix: str | None = None
    driver_version: str | None = None
    workload: str | None = None  # the workload that has not passed, on a node that has

    @property
    def cause(self) -> str:
        state = f"workload {self.workload} {self.state}" if self.workload else self.state
        return f"{state}, {self.reason}" if self.reason else state


def count(answers: Iterable[NodeResult]) -> dict[str, int]:
    states = Counter(answer.state for answer in answers)
    return {"total": states.total() - states["deleted"], **{state: states[state] for state in STATES}}


def verdict_of(counts: Mapping[str, int], policy: RolloutPolicy) -> Verdict:
    """A node with no verdict uses up the allowance as a failed one does."""
    allowed = policy.allowance(counts["total"])
    if counts["failed"] > allowed or (counts["failed"] and not counts["passed"]):
        return Verdict.FAILED
    enough = counts["passed"] and counts["total"] - counts["passed"] <= allowed
    return Verdict.PASSED if enough else Verdict.UNKNOWN


def is_over(counts: Mapping[str, int], policy: RolloutPolicy) -> bool:
    lost = policy.max_failed is not None and counts["failed"] > policy.allowance(counts["total"])
    return lost or not counts["pending"]
