"""Which physical GPUs a report shows, and what it says of each. A MIG instance counts as its GPU."""

from collections.abc import Iterator

from gpuvet.model.facts import Facts, Outcome
from gpuvet.model.reasons import Trait
from gpuvet.model.report import Finding, Report, Severity
from gpuvet.model.termination import gpus_of_machine
from gpuvet_operator.api.names import Json
from gpuvet_operator.api.quarantine import is_uuid

MOST_GPUS = 64


def gpus_named(found: Finding) -> list[Json]:
    """Return the entries of the finding's `gpus` evidence that have a UUID. A pod can put anything there."""
    gpus = found.evidence.get("gpus")
    listed = gpus[:MOST_GPUS] if isinstance(gpus, list) else []
    return [gpu for gpu in listed if isinstance(gpu, dict) and isinstance(gpu.get("uuid"), str)]


def faulty_gpus(report: Report) -> Iterator[tuple[str, Finding]]:
    """Yield each GPU that has a fault of its own, with the finding."""
    for found in report.findings:
        if found.severity is Severity.ERROR and found.reason.has(Trait.ONE_GPU):
            uuids = dict.fromkeys(str(gpu.get("parentUuid") or gpu["uuid"]) for gpu in gpus_named(found))
            yield from ((uuid, found) for uuid in uuids if is_uuid(uuid))


def gpus_seen(report: Report) -> tuple[str, ...]:
    facts = report.facts
    uuids = [*(gpu.uuid for gpu in facts.gpus_on_bus), *(gpu.uuid for gpu in facts.gpus)]
    uuids += [*(gpus_of_machine(report) or ()), *(uuid for uuid, _ in faulty_gpus(report))]
    return tuple(dict.fromkeys(uuid for uuid in uuids if uuid and is_uuid(uuid)))[:MOST_GPUS]


def lists_every_gpu(report: Report) -> bool:
    """Say whether a GPU that the report lacks has left the node, and is not merely silent or out of sight."""
    uuids = gpus_of_machine(report) or ()
    return bool(uuids) and all(map(is_uuid, uuids))


def gpus_with(facts: Facts, *outcomes: Outcome) -> set[str]:
    """Return the GPUs on which every vectorAdd had one of these outcomes."""
    parents = {each.uuid: gpu.uuid for gpu in facts.gpus if gpu.uuid for each in gpu.mig_instances or ()}
    results = [(parents.get(r.gpu.uuid, r.gpu.uuid), r.outcome) for r in facts.vectoradd or ()]
    return {uuid for uuid, _ in results} - {uuid for uuid, outcome in results if outcome not in outcomes}
