"""The report of `gpuvet inspect` for several targets: each finding once, a table, and the fixes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from gpuvet.cli.console import print_block
from gpuvet.cli.render import print_findings, print_rows
from gpuvet.cli.render_inspection import needs_rows
from gpuvet.diagnose.matrix import Matrix, Row
from gpuvet.diagnose.programs import message_with_input
from gpuvet.model.reasons import Verdict
from gpuvet.model.report import Severity
from gpuvet.model.text import plain, some

_COLUMNS: dict[str, Callable[[Row], str | None]] = {
    "target": lambda row: row.file,
    "driver": lambda row: row.machine.driver_version,
    "CUDA": lambda row: row.machine.cuda_version,
    "GPU": lambda row: row.gpu,
    "CPU": lambda row: row.machine.cpu,
    "glibc": lambda row: row.machine.glibc,
}


def print_matrix(matrix: Matrix) -> None:
    report, rows = matrix.report, matrix.rows
    assert report.facts.inspection is not None
    inputs = report.facts.inspection.inputs
    for needs in inputs:
        print_rows(needs_rows(needs))
        print()
    for found in report.findings:
        named = replace(found, message=message_with_input(found)) if inputs[1:] else found
        print_findings([named], with_fix=found.severity is not Severity.ERROR)
    if report.findings:
        print()
    _print_table(rows)
    print()
    passed = sum(row.report.verdict is Verdict.PASSED for row in rows)
    count = f"It passed on {passed} of {len(rows)} targets."
    print_block(report.verdict, report.headline, count, _impossible(rows), *_fixes(matrix))


def _print_table(rows: Sequence[Row]) -> None:
    columns = {title: value for title, value in _COLUMNS.items() if any(map(value, rows))}
    cells = [[*map(str.upper, columns), "VERDICT"]]
    for row in rows:
        verdict = row.report.headline + ("" if row.possible else " (no such machine)")
        cells.append([*(plain(value(row) or "unknown", 80) for value in columns.values()), verdict])
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for line in cells:
        print("   ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())


def _impossible(rows: Sequence[Row]) -> str | None:
    pairs = dict.fromkeys(f"{row.gpu} on {_driver(row)}" for row in rows if not row.possible)
    if not pairs:
        return None
    return (
        f"No program runs where the driver does not support the GPU: {some(list(pairs), 4)}. "
        "To leave such pairs out, ask about each driver with its own GPUs, or repeat --target."
    )


def _driver(row: Row) -> str:
    machine = row.machine
    return f"driver {machine.driver_version}" if machine.driver_version else f"CUDA {machine.cuda_version}"


def _fixes(matrix: Matrix) -> Iterator[str]:
    """Each fix once, with the targets that it is for unless it is for all."""
    firsts = [one.rows[0] for one in matrix.judged]
    varying = {title for title, value in _COLUMNS.items() if len(set(map(value, firsts))) > 1}
    places: dict[str, dict[str, None]] = {}
    for row, one in zip(firsts, matrix.judged, strict=True):
        for found in one.report.findings:
            if found.severity is Severity.ERROR:
                places.setdefault(found.fix, {})[_label(row, varying, matrix)] = None
    for fix, labels in places.items():
        yield f"Fix: {fix}" if len(labels) == len(firsts) else f"Fix for {some(list(labels), 4)}: {fix}"


def _label(row: Row, varying: set[str], matrix: Matrix) -> str:
    """As few words as tell this target from the others."""
    files = [one.rows[0].file for one in matrix.judged]
    if row.file and files.count(row.file) == 1:
        return row.file
    machine = row.machine
    words = (
        "target" in varying and row.file,
        bool(varying & {"driver", "CUDA"}) and _driver(row),
        "CPU" in varying and machine.cpu,
        "glibc" in varying and machine.glibc and f"glibc {machine.glibc}",
    )
    return " with ".join(word for word in words if word)
