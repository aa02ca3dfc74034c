"""A GpuNodeReport's status: the verdict that users read, and all that the operator remembers of a node."""

import json
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Self

from gpuvet.codec import DecodeError, decode, encode
from gpuvet.facts import Facts, Model, Sum
from gpuvet.reasons import Reason, Verdict
from gpuvet.report import Check, Finding, Report
from gpuvet_operator.model.request import Request
from gpuvet_operator.names import Json


@dataclass(frozen=True, slots=True)
class LastRun:
    request: Request
    pod_uid: str
    verdict: Verdict  # before the cluster's own findings
    misses: int = 0  # runs in a row without a pass


@dataclass(frozen=True, slots=True)
class GpuResults:
    """Each GPU's latest result on this boot. It stands while the GPU is busy."""

    driver_version: str | None = None
    verified: tuple[str, ...] = ()
    faulty: tuple[Sum, ...] = ()


@dataclass(frozen=True, slots=True)
class SandboxFailure:
    """The full pod could not start, so the driver rung is owed a run alone."""

    request: Request
    pod_uid: str
    message: str


@dataclass(frozen=True, slots=True)
class State:
    last_run: LastRun | None = None
    gpu_results: GpuResults | None = None
    sandbox_failure: SandboxFailure | None = None
    proven_access: str | None = None  # the access settings with which this node has passed
    advertised: bool = False
    unadvertised_since: datetime | None = None
    unlabelled_since: datetime | None = None
    miscounted_since: datetime | None = None


@dataclass(frozen=True, slots=True)
class Record:
    validation: str = ""
    verdict: Verdict | None = None
    reason: Reason | None = None
    findings: tuple[Finding, ...] = ()
    driver_version: str | None = None
    cuda_version: str | None = None
    gpus: tuple[Model, ...] | None = None
    boot_id: str | None = None
    measured_at: datetime | None = None
    state: State = field(default_factory=State)
    facts: str = "{}"  # JSON text: planning never looks inside, and as text it takes a fifth of the memory

    @classmethod
    def from_json(cls, body: Json) -> Self:
        """A status that cannot be read counts as empty, so the node is simply measured again."""
        status = body.get("status", {})
        try:
            return decode(cls, status | {"facts": _pack(status.get("facts", {}))}, "status")
        except DecodeError:
            return cls()

    def to_status(self) -> Json:
        return {**encode(self), "facts": json.loads(self.facts)}

    def measured(self) -> Report | None:
        """Return the last run's verdict and findings, without the cluster's own."""
        run = self.state.last_run
        findings = tuple(f for f in self.findings if f.check is not Check.CLUSTER)
        return Report(run.verdict, findings) if run else None

    def showing(self, report: Report) -> Self:
        return replace(self, verdict=report.verdict, reason=report.reason, findings=report.findings)

    def with_facts(self, facts: Facts) -> Self:
        return replace(
            self,
            driver_version=facts.driver_version,
            cuda_version=facts.cuda_version,
            gpus=facts.models,
            facts=_pack(encode(facts)),
        )


def _pack(facts: Json) -> str:
    return json.dumps(facts, sort_keys=True, separators=(",", ":"))
