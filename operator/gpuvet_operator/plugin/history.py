"""`kubectl gpuvet history`: how a node's verdict has changed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from gpuvet.cli.console import print_block
from gpuvet.diagnose.outcome import EXIT_CODES
from gpuvet.model.reasons import Verdict
from gpuvet_operator.api.record import Record, Transition
from gpuvet_operator.nodes.timeline import transitions
from gpuvet_operator.plugin.cache import load_named_nodes
from gpuvet_operator.plugin.connection import Client
from gpuvet_operator.plugin.output import emit
from gpuvet_operator.plugin.screen import moment, print_table, print_warnings, span
from gpuvet_operator.plugin.view import why_unselected


@dataclass(frozen=True)
class History:
    node: str
    verdict: Verdict  # now, as `why` gives it
    history: tuple[Transition, ...]
    tested_at: datetime | None
    warnings: tuple[str, ...]


async def show_history(api: Client, typed: str, output: str) -> int:
    view = (await load_named_nodes(api, [typed])).view()
    (name,) = view.nodes
    record, warnings = view.records.get(name, Record()), view.warnings
    if name not in view.members:
        warnings = (*warnings, why_unselected(view.nodes[name], view.validations))
    found = History(name, view.verdict_of(name), transitions(record), record.last_tested, warnings)
    emit(found, output, lambda _: _print(found, view.now))
    return EXIT_CODES[found.verdict]


def _print(found: History, now: datetime) -> None:
    if found.history:
        print_table([("SINCE", "LASTED", "VERDICT", "REASON"), *_rows(found.history, now)])
    else:
        print_block("info", f"{found.node} has had no verdict yet.")
    print_warnings(found.warnings)


def _rows(history: Sequence[Transition], now: datetime) -> Iterator[Sequence[str]]:
    ends = (None, *(each.at for each in history))
    for each, end in zip(history, ends, strict=False):
        lasted = span(end - each.at) if end else "until now"
        yield moment(each.at, now), lasted, each.verdict, each.reason or ""
