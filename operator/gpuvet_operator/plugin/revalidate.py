"""`kubectl gpuvet revalidate`: ask for runs, see that the operator has heard, and wait for the answers."""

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
from gpuvet_operator.controller.status import says_ready
from gpuvet_operator.kube.client import NODES, TRANSPORT_ERRORS, VALIDATIONS, ApiError, Resource
from gpuvet_operator.plugin.cache import FollowedFeed, Mirror, mirror_of_nodes
from gpuvet_operator.plugin.connection import Client
from gpuvet_operator.plugin.gate import Gate
from gpuvet_operator.plugin.output import Refused, counted, emit, tell
from gpuvet_operator.plugin.progress import Progress
from gpuvet_operator.plugin.rollout import STATES, Answer, Terms, count, is_over, verdict_of
from gpuvet_operator.plugin.screen import print_group, print_warnings, tally
from gpuvet_operator.plugin.view import View, obstacle, why_unselected, workloads_of

_MERGE_PATCH = "merge-patch+json"
_WAITED_ON = ("Ready", "WorkloadsReady")
_AT_ONCE = 8
_HEARD_WITHIN_SECONDS = 30  # longer than another replica takes to lead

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
    nodes: list[Answer] | None = None


async def request_runs(
    api: Client, named: Sequence[str], selector: str | None, terms: Terms | None, output: str
) -> int:
    deadline = time.monotonic() + (terms.timeout if terms else _HEARD_WITHIN_SECONDS)
    mirror = await _load(api, named, selector)
    before, on_nodes = mirror.view(), bool(named or selector)
    gate = Gate(before, _targets(before, named, selector), on_nodes=on_nodes, named=bool(named))
    if terms:
        _require_workloads(before, terms)
    owned = before.members
    value = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}-{uuid.uuid4().hex[:8]}"
    if on_nodes:
        await _annotate(api, NODES, mirror.nodes, list(owned), value)
    else:
        await _annotate(api, VALIDATIONS, mirror.validations, [v.name for v in before.validations], value)
    outcome = Outcome(value, list(owned), _left_out(before))
    async with mirror.following() as pause:
        if terms is None:
            unheard = await _until_heard(api, mirror, gate, pause)
            warnings = (*outcome.warnings, *_obstacles(before), *mirror.warnings(), *unheard)
            emit(replace(outcome, warnings=warnings), output, _print)
            return EXIT_CODES[Verdict.UNKNOWN] if unheard or mirror.warnings() else 0
        tell(f"Asked for a run on {counted(len(owned))}.")
        try:
            await _until_heard(api, mirror, gate, pause, deadline)
            ending = await _until_answered(mirror, gate, terms, pause, deadline)
            # Again, since Ready may have yet to show a failure that came quickly.
            unheard = await _until_heard(api, mirror, gate, pause, max(deadline, time.monotonic() + 1))
        except asyncio.CancelledError:
            stopped = _concluded(outcome, mirror, gate, terms, "Interrupted. The runs go on.")
            emit(replace(stopped, verdict=Verdict.UNKNOWN), output, _print)
            raise
        outcome = _concluded(outcome, mirror, gate, terms, *ending, *unheard)
    emit(outcome, output, _print)
    return EXIT_CODES[outcome.verdict or Verdict.UNKNOWN]


async def _load(api: Client, named: Sequence[str], selector: str | None) -> Mirror:
    if named:
        return await mirror_of_nodes(api, named)
    # By name, since a run may change the very labels that chose the node.
    matching = await api.node_names(selector) if selector else None
    if matching == []:
        raise Refused(f"no node matches {selector}, so nothing was asked for")
    return await Mirror(api, only=matching).load()


def _targets(view: View, named: Sequence[str], selector: str | None) -> list[str]:
    owned = view.members
    if named and (stray := next((node for name, node in view.nodes.items() if name not in owned), None)):
        why = why_unselected(stray, view.validations)
        raise Refused(f"nothing was asked for, since {stray.name} is not validated. {why}")
    if not owned:
        among = f"that matches {selector}" if selector else "in this cluster"
        raise Refused(f"no GpuValidation selects any node {among}, so nothing was asked for")
    # A GPU node that the user chose must not slip through for want of a GpuValidation.
    return [*owned, *(view.unselected if selector else ())]


def _require_workloads(view: View, terms: Terms) -> None:
    """A gate on a workload that runs on none of the nodes would pass without trying it."""
    listed = {name for member, job in view.members.values() for name in workloads_of(member, job)}
    if absent := [repr(name) for name in terms.workloads if name not in listed]:
        others = some(sorted(listed), 16) or "none"
        raise Refused(
            f"nothing was asked for: these nodes have no workload {some(absent)}. They have: {others}"
        )
    if terms.all_workloads and not listed:
        raise Refused("nothing was asked for, since no workload selects any of these nodes")


def _left_out(view: View) -> tuple[str, ...]:
    left = view.unselected
    return (f"No GpuValidation selects {counted(len(left), 'GPU node')}: {some(left)}.",) if left else ()


def _obstacles(view: View) -> Iterator[str]:
    held: dict[str, list[str]] = {}
    for name, (member, job) in view.members.items():
        if why := obstacle(member, job):
            held.setdefault(why, []).append(name)
    return (f"No run can start yet on {some(nodes)}. {why}" for why, nodes in held.items())


async def _annotate(
    api: Client, kind: Resource, feed: FollowedFeed[Any], objects: Sequence[str], value: str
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

    workers = [asyncio.create_task(work()) for _ in range(_AT_ONCE)]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
        if 0 < done < len(objects):
            tell(f"Stopped after asking {done} of {len(objects)} {kind.plural}. Their runs go on.")


async def _until_heard(
    api: Client, mirror: Mirror, gate: Gate, pause: Pause, deadline: float = float("inf")
) -> tuple[str, ...]:
    """See that `kubectl wait` can no longer pass on the results from before. Return what went wrong."""
    deadline = min(deadline, time.monotonic() + _HEARD_WITHIN_SECONDS)
    while not all((heard := gate.is_acknowledged(view := mirror.view())).values()):
        if view.operator_running is False or time.monotonic() >= deadline:
            break
        await pause()
    deaf = [validation for validation in view.validations if not heard[validation.name]]
    troubles = ["The operator has not taken up the request. It stands."] if deaf else []
    for validation in (each for each in deaf if says_ready(each.status, _WAITED_ON)):
        unknown = {"status": "Unknown", "reason": "Requested", "message": "A new run was requested."}
        unknown["lastTransitionTime"] = encode(view.now)
        conditions = [c | unknown if c["type"] in _WAITED_ON else c for c in validation.status["conditions"]]
        path, patch = VALIDATIONS.path(validation.name, "status"), {"status": {"conditions": conditions}}
        try:
            await api.send("PATCH", path, patch, kind=_MERGE_PATCH, retries=0)
        except TRANSPORT_ERRORS as error:
            troubles.append(f"The GpuValidation {validation.name} still says Ready from before: {error}")
    return tuple(troubles)


async def _until_answered(
    mirror: Mirror, gate: Gate, terms: Terms, pause: Pause, deadline: float
) -> tuple[str, ...]:
    with Progress() as progress:
        while True:
            view = mirror.view()
            answers = gate.answers(view, terms)
            if is_over(counts := count(answers), terms):
                return ("Stopped early, since too many nodes have failed.",) if counts["pending"] else ()
            if time.monotonic() >= deadline:
                return (f"Timed out after {terms.timeout:g} s. The request stands.",)
            progress.show(answers, view.warnings)
            await pause()


def _concluded(outcome: Outcome, mirror: Mirror, gate: Gate, terms: Terms, *warnings: str) -> Outcome:
    view = mirror.view()
    answers = gate.answers(view, terms)
    counts = count(answers)
    return replace(
        outcome,
        warnings=(*outcome.warnings, *view.warnings, *warnings),
        verdict=verdict_of(counts, terms),
        counts=counts,
        max_failed=terms.allowance(counts["total"]),
        nodes=answers,
    )


def _print(outcome: Outcome) -> None:
    groups: dict[tuple[str, str | None], list[Answer]] = {}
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
