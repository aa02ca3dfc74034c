"""Judges inputs for several machines, and sums the results up in one report with the worst verdict."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gpuvet.diagnose.programs import Reading
from gpuvet.model.codec import encode
from gpuvet.model.facts import Facts
from gpuvet.model.machine import Machine, Origin
from gpuvet.model.needs import Needs
from gpuvet.model.reasons import Reason, Verdict
from gpuvet.model.redaction import redact_data
from gpuvet.model.report import Finding, Report, badness, root_cause_first
from gpuvet.model.versions import order
from gpuvet.rules.cards import arch_of
from gpuvet.rules.cuda import unsupported_gpu_problems
from gpuvet.rules.program import judge


@dataclass(frozen=True)
class Target:
    machine: Machine
    file: str | None = None  # the saved report that describes it
    each_gpu: bool = False  # its cards stand for a machine each, and not for one that has them all


@dataclass(frozen=True)
class Row:
    """The result for one machine."""

    machine: Machine
    file: str | None
    report: Report

    @property
    def possible(self) -> bool:
        """False where the driver is too old or too new for the GPU, so that no program can run."""
        return not any(unsupported_gpu_problems(self.machine))

    @property
    def gpu(self) -> str | None:
        names = (card.name or (arch_of(card) and f"sm_{arch_of(card)}") for card in self.machine.cards)
        return ", ".join(name for name in names if name) or None

    def to_json(self) -> dict[str, Any]:
        machine = self.machine
        return {
            "file": self.file,
            "driver": machine.driver_version,
            "cuda": machine.cuda_version,
            "gpu": self.gpu,
            "computeCapabilities": [c.compute_capability for c in machine.cards if c.compute_capability],
            "cpu": machine.cpu,
            "glibc": machine.glibc,
            "possible": self.possible,
            "verdict": self.report.verdict.value,
            "reason": encode(self.report.reason),
            "findings": encode(self.report.findings),
        }


@dataclass(frozen=True)
class Judged:
    """One target, with a row for each of its GPUs."""

    rows: tuple[Row, ...]
    report: Report


@dataclass(frozen=True)
class Matrix:
    judged: tuple[Judged, ...]
    report: Report

    @property
    def rows(self) -> list[Row]:
        return [row for one in self.judged for row in one.rows if row.machine.origin is not Origin.NOWHERE]

    def to_json(self) -> dict[str, Any]:
        return self.report.to_json() | {"targets": redact_data([row.to_json() for row in self.rows])}


def judge_matrix(readings: Mapping[str | None, Reading], targets: Sequence[Target]) -> Matrix:
    """`readings` has the inputs as they were read for each target's CPU."""
    judged = tuple(_judge_target(readings[target.machine.cpu], target) for target in targets)
    # A finding that several targets share keeps the oldest driver's fix, since newer drivers run that too.
    oldest_first = sorted(judged, key=lambda one: order(one.rows[0].machine.cuda_version))
    # What stops the program on a real machine says more than a pair that cannot exist.
    real = {row.report.reason for one in judged for row in one.rows if row.possible}
    return Matrix(judged, _merged([one.report for one in oldest_first], real))


def _identity(found: Finding) -> tuple[object, ...]:
    """A key that leaves out the fix, which may differ from target to target."""
    return found.reason, found.severity, found.message, str(found.evidence.get("input"))


def _judge_target(reading: Reading, target: Target) -> Judged:
    machine, together = target.machine, judge(reading, target.machine)
    if not (target.each_gpu and machine.cards[1:]):
        return Judged((Row(machine, target.file, together),), together)
    singles = (replace(machine, cards=(card,)) for card in machine.cards)
    rows = tuple(Row(single, target.file, judge(reading, single)) for single in singles)
    apart = _merged([row.report for row in rows])
    # Judged together, the GPUs get one fix that serves them all. But an input may hold a build for each.
    agree = together.reason is apart.reason and _causes(together) == _causes(apart)
    return Judged(rows, together if agree else replace(apart, facts=together.facts))


def _causes(report: Report) -> set[tuple[object, ...]]:
    decisive = (found for found in report.findings if found.verdict is not Verdict.PASSED)
    return {(f.reason, f.verdict, f.evidence.get("input"), f.evidence.get("distribution")) for f in decisive}


def _merged(reports: Sequence[Report], preferred: Collection[Reason | None] = ()) -> Report:
    """Among the worst findings, one with a `preferred` reason leads."""
    if not reports[1:]:
        return reports[0]
    distinct: dict[object, Finding] = {}
    for found in (found for report in reports for found in report.findings):
        distinct.setdefault(_identity(found), found)
    ordered = root_cause_first(distinct.values())
    first = [f for f in ordered if f.reason in preferred and f.verdict is ordered[0].verdict][:1]
    findings = (*first, *(found for found in ordered if found not in first))
    leading = next((report for report in reports if findings and findings[0] in report.findings), reports[0])
    verdict = max((report.verdict for report in reports), key=badness)
    return Report(verdict, findings, _with_every_unknown(leading.facts, reports))


def _with_every_unknown(facts: Facts, reports: Sequence[Report]) -> Facts:
    assert facts.inspection is not None
    inspections = [report.facts.inspection for report in reports if report.facts.inspection]

    def completed(needs: Needs) -> Needs:
        alike = (other for each in inspections for other in each.inputs if other.name == needs.name)
        return replace(needs, unknown=tuple(dict.fromkeys(line for other in alike for line in other.unknown)))

    inputs = tuple(map(completed, facts.inspection.inputs))
    return replace(facts, inspection=replace(facts.inspection, inputs=inputs))
