"""Groups of nodes, and tables, as text. Nothing from the cluster is read as markup or as an escape."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta

from gpuvet.cli.console import print_block
from gpuvet.model.text import plain, some
from gpuvet_operator.plugin.output import counted

_MOST_NAMED = 8
_UNITS = (("d", 86_400), ("h", 3600), ("m", 60))


def print_group(state: str, title: str, nodes: Sequence[str], *lines: str | None) -> None:
    print_block(state, f"{title}: {counted(len(nodes))}", some(nodes, _MOST_NAMED), *lines)


def print_warnings(warnings: Iterable[str]) -> None:
    for warning in warnings:
        print_block("warning", warning)


def print_table(rows: Iterable[Sequence[str]]) -> None:
    """As kubectl does: the first row is the header, and no row is ever wrapped."""
    cells = [[plain(cell, 80) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("   ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


def tally(counts: Mapping[str, int]) -> str:
    labels = {"failed": "failed", "unknown": "unknown", "pending": "pending", "deleted": "deleted meanwhile"}
    parts = {state: f", {counts[state]:,} {label}" for state, label in labels.items() if counts.get(state)}
    if counts.get("busy"):
        parts["unknown"] += f" ({counts['busy']:,} only busy)"
    return f"{counts['passed']:,} of {counted(counts['total'])} passed{''.join(parts.values())}"


def moment(at: datetime, now: datetime) -> str:
    apart = span(now - at)
    return f"{at:%Y-%m-%d %H:%M:%S} UTC ({f'in {apart}' if at > now else f'{apart} ago'})"


def span(length: timedelta) -> str:
    seconds = int(abs(length).total_seconds())
    return next((f"{seconds // size}{unit}" for unit, size in _UNITS if seconds >= 2 * size), f"{seconds}s")
