"""`kubectl gpuvet revalidate`: request runs, and wait for the operator and for the results."""

import asyncio
import time
import uuid
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any

from gpuvet.cli.console import print_block
from gpuvet.diagnose.outcome import EXIT_CODES
from gpuvet.model.codec import encode
from gpuvet.model.reasons import Verdict
from gpuvet.model.text import plain, some
from gpuvet_operator.api import names
from gpuvet_operator.api.status import says_ready
from gpuvet_operator.kube.client import NODES, TRANSPORT_ERRORS, VALIDATIONS, ApiError, Resource
from gpuvet_operator.plugin.cache import ClusterCache, Informer, load_named_nodes
from gpuvet_operator.plugin.connection import Client
from gpuvet_operator.plugin.gate import Gate
from gpuvet_operator.plugin.output import Refused, counted, emit, tell
from gpuvet_operator.plugin.progress import Progress
from gpuvet_operator.plugin.rollout import STATES, NodeResult, RolloutPolicy, count, is_over, verdict_of
from gpuvet_operator.plugin.screen import print_group, print_warnings, tally
from gpuvet_operator.plugin.view import View, obstacle, why_unselected, workloads_of

_MERGE_PATCH = "merge-patch+json"
_WAITED_ON = ("Ready", "WorkloadsReady")
_CONCURRENCY = 8
_ACKNOWLEDGE_SECONDS = 30  # longer than a change of leader takes

Pause = Callable[[], Awaitable[None]]


@dataclass(frozen=True)
class Outcome:
    request: str  # the annotation's value
    requested: list[str]
    warnings: tuple[str, ...]
    # The rest only with --wait.
    verdict: Verdict | None = None
    counts: dict[str, int] | None = None
    max_failed: int | None = None
    nodes: list[NodeResult] | None = None


async def request_runs(
    api: Client, named: Sequence[str], selector: str | None, policy: RolloutPolicy | None, output: str
) -> int:
    deadline = time.monotonic() + (policy.timeout if policy else _ACKNOWLEDGE_SECONDS)
    cache = await _load(api, named, selector)
    before, on_nodes = cache.view(), bool(named or selector)
    gate = Gate(before, _targets(before, named, selector), on_nodes=on_nodes, named=bool(named))
    if policy:
        _require_workloads(before, policy)
    owned = before.members
    value = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}-{uuid.uuid4().hex[:8]}"
    if on_nodes:
        await _annotate(api, NODES, cache.nodes, list(owned), value)
    else:
        await _annotate(api, VALIDATIONS, cache.validations, [v.name for v in before.validations], value)
    outcome = Outcome(value, list(owned), _unselected_warning(before))
    async with cache.watching() as pause:
        if policy is None:
            not_acknowledged = await _until_acknowledged(api, cache, gate, pause)
            warnings = (*outcome.warnings, *_obstacles(before), *cache.warnings(), *not_acknowledged)
            emit(replace(outcome, warnings=warnings), output, _print)
            return EXIT_CODES[Verdict.UNKNOWN] if not_acknowledged or cache.warnings() else 0
        tell(f"Asked for a run on {counted(len(owned))}.")
        try:
            await _until_acknowledged(api, cache, gate, pause, deadline)
            ending = await _until_answered(cache, gate, policy, pause, deadline)
            # Again, since Ready may have yet to show a failure that came quickly.
            not_acknowledged = await _until_acknowledged(
                api, cache, gate, pause, max(deadline, time.monotonic() + 1)
            )
        except asyncio.CancelledError:
            stopped = _final_outcome(outcome, cache, gate, policy, "Interrupted. The runs go on.")
            emit(replace(stopped, verdict=Verdict.UNKNOWN), output, _print)
            raise
        outcome = _final_outcome(outcome, cache, gate, policy, *ending, *not_acknowledged)
    emit(outcome, output, _print)
    return EXIT_CODES[outcome.verdict or Verdict.UNKNOWN]


async def _load(api: Client, named: Sequence[str], selector: str | None) -> ClusterCache:
    if named:
        return await load_named_nodes(api, named)
    # By name, since a run may change the very labels that chose the node.
    matching = await api.node_names(selector) if selector else None
    if matching == []:
        raise Refused(f"no node matches {selector}, so nothing was asked for")
    return await ClusterCache(api, only=matching).load()


def _targets(view: View, named: Sequence[str], selector: str | None) -> list[str]:
    owned = view.members
    if named and (unselected := next((node for name, node in view.nodes.items() if name not in owned), None)):
        why = why_unselected(unselected, view.validations)
        raise Refused(f"nothing was asked for, since {unselected.name} is not validated. {why}")
    if not owned:
        among = f"that matches {selector}" if selector else "in this cluster"
        raise Refused(f"no GpuValidation selects any node {among}, so nothing was asked for")
    # A GPU node that the user chose must count as no pass if no GpuValidation selects it.
    return [*owned, *(view.unselected if selector else ())]


def _require_workloads(view: View, policy: RolloutPolicy) -> None:
    """A gate on a workload that runs on none of the nodes would pass without trying it."""
    listed = {name for member, job in view.members.values() for name in workloads_of(member, job)}
    if absent := [repr(name) for name in policy.workloads if name not in listed]:
        others = some(sorted(listed), 16) or "none"
        raise Refused(
            f"nothing was asked for: these nodes have no workload {some(absent)}. They have: {others}"
        )
    if policy.all_workloads and not listed:
        raise Refused("nothing was asked for, since no workload selects any of these nodes")


def _unselected_warning(view: View) -> tuple[str, ...]:
    left = view.unselected
    return (f"No GpuValidation selects {counted(len(left), 'GPU node')}: {some(left)}.",) if left else ()


def _obstacles(view: View) -> Iterator[str]:
    held: dict[str, list[str]] = {}
    for name, (member, job) in view.members.items():
        if why := obstacle(member, job):
            held.setdefault(why, []).append(name)
    return (f"No run can start yet on {some(nodes)}. {why}" for why, nodes in held.items())


async def _annotate(
    api: Client, kind: Resource, feed: Informer[Any], objects: Sequence[str], value: str
) -> None:
    patch, left, done = {"metadata": {"annotations": {names.REVALIDATE: value}}}, iter(objects), 0

    async def work() -> None:
        nonlocal done
        for name in left:
            try:
                feed.store.put(await api.json("PATCH", kind.path(name), patch, kind=_MERGE_PATCH))
            except ApiError as error:
                if error.status != HTTPStatus.NOT_FOUND:
                    raise
                feed.store.forget(name, feed.store.version(name))
            done += 1

    workers = [asyncio.create_task(work()) for _ in range(_CONCURRENCY)]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
        if 0 < done < len(objects):
            tell(f"Stopped after asking {done} of {len(objects)} {kind.plural}. Their runs go on.")


async def _until_acknowledged(
    api: Client, cache: ClusterCache, gate: Gate, pause: Pause, deadline: float = float("inf")
) -> tuple[str, ...]:
    """Make sure that `kubectl wait` cannot pass on older results. Return any warnings."""
    deadline = min(deadline, time.monotonic() + _ACKNOWLEDGE_SECONDS)
    while not all((acknowledged := gate.is_acknowledged(view := cache.view())).values()):
        if view.operator_running is False or time.monotonic() >= deadline:
            break
        await pause()
    unacknowledged = [validation for validation in view.validations if not acknowledged[validation.name]]
    warnings = ["The operator has not taken up the request. It stands."] if unacknowledged else []
    for validation in (each for each in unacknowledged if says_ready(each.status, _WAITED_ON)):
        unknown = {"status": "Unknown", "reason": "Requested", "message": "A new run was requested."}
        unknown["lastTransitionTime"] = encode(view.now)
        conditions = [c | unknown if c["type"] in _WAITED_ON else c for c in validation.status["conditions"]]
        path, patch = VALIDATIONS.path(validation.name, "status"), {"status": {"conditions": conditions}}
        try:
            await api.send("PATCH", path, patch, kind=_MERGE_PATCH, retries=0)
        except TRANSPORT_ERRORS as error:
            warnings.append(f"The GpuValidation {validation.name} still says Ready from before: {error}")
    return tuple(warnings)


async def _until_answered(
    cache: ClusterCache, gate: Gate, policy: RolloutPolicy, pause: Pause, deadline: float
) -> tuple[str, ...]:
    with Progress() as progress:
        while True:
            view = cache.view()
            answers = gate.answers(view, policy)
            if is_over(counts := count(answers), policy):
                return ("Stopped early, since too many nodes have failed.",) if counts["pending"] else ()
            if time.monotonic() >= deadline:
                return (f"Timed out after {policy.timeout:g} s. The request stands.",)
            progress.show(answers, view.warnings)
            await pause()


def _final_outcome(
    outcome: Outcome, cache: ClusterCache, gate: Gate, policy: RolloutPolicy, *warnings: str
) -> Outcome:
    view = cache.view()
    answers = gate.answers(view, policy)
    counts = count(answers)
    return replace(
        outcome,
        warnings=(*outcome.warnings, *view.warnings, *warnings),
        verdict=verdict_of(counts, policy),
        counts=counts,
        max_failed=policy.allowance(counts["total"]),
        nodes=answers,
    )


def _print(outcome: Outcome) -> None:
    groups: dict[tuple[str, str | None], list[NodeResult]] = {}
    for answer in sorted(outcome.nodes or (), key=lambda each: STATES.index(each.state)):
        held_by = answer.message if answer.state == "pending" else None
        groups.setdefault((answer.cause, held_by), []).append(answer)
    for (cause, _), (first, *rest) in groups.items():
        state, title = first.state, cause[0].upper() + cause[1:]
        alike = all(other.message == first.message for other in rest)
        message = first.message if alike else f"On {first.name}: {first.message}"
        print_group(
            state, title, [a.name for a in (first, *rest)], message, first.fix and f"Fix: {first.fix}"
        )
    print_warnings(outcome.warnings)
    if outcome.verdict and outcome.counts:
        allowed = f"; {outcome.max_failed:,} may end without a pass" if outcome.max_failed else ""
        print_block(outcome.verdict.lower(), f"{outcome.verdict}: {tally(outcome.counts)}{allowed}")
    else:
        print(plain(f"Asked for a run on {counted(len(outcome.requested))}: {some(outcome.requested, 8)}"))
