"""A report as prose for a terminal. Nothing measured is ever read as markup or as an escape sequence."""

from collections import Counter
from collections.abc import Iterable

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from gpuvet.facts import Facts, Outcome
from gpuvet.reasons import Verdict
from gpuvet.report import Finding, Report, Severity
from gpuvet.text import plain

# A mark, its stand-in where the output is not Unicode, and a style.
_VERDICTS = {
    Verdict.PASSED: ("✓", "+", "green"),
    Verdict.FAILED: ("✗", "x", "red"),
    Verdict.UNKNOWN: ("?", "?", "yellow"),
}
_ASIDES = {Severity.WARNING: ("!", "!", "yellow"), Severity.INFO: ("i", "i", "cyan")}


def print_report(report: Report) -> None:
    console = Console()
    for label, line in _summary(report.facts):
        console.print(Text(f"{label:13} {plain(line)}"), soft_wrap=True)
    print_findings(report.findings)
    verdict = report.verdict + (f": {report.reason}" if report.reason else "")
    _heading(console, _VERDICTS[report.verdict], verdict)


def print_findings(findings: Iterable[Finding]) -> None:
    console = Console()
    for found in findings:
        mark = _ASIDES[found.severity] if found.verdict is Verdict.PASSED else _VERDICTS[found.verdict]
        code = found.evidence.get("cudaError")
        _heading(console, mark, f"{found.check}  {found.reason}" + (f" (CUDA error {code})" if code else ""))
        through = found.evidence.get("foundThrough")
        for line in (found.message, through and f"Found through: {through}", f"Fix: {found.fix}"):
            if line:
                _indented(console, plain(line))


def _heading(console: Console, mark: tuple[str, str, str], text: str) -> None:
    symbol = mark[0] if console.encoding.startswith("utf") else mark[1]
    console.print(Text(f"{symbol} {text}", style=f"bold {mark[2]}"), soft_wrap=True)


def _indented(console: Console, line: str) -> None:
    if console.is_terminal:
        console.print(Padding(Text(line), (0, 0, 0, 2), expand=False))
    else:  # whole lines, for grep
        console.print(Text(f"  {line}"), soft_wrap=True)


def _summary(facts: Facts) -> Iterable[tuple[str, str]]:
    if facts.driver_version:
        flavor = facts.kernel.module_flavor if facts.kernel else None
        extras = (flavor and f"{flavor} module", facts.cuda_version and f"CUDA {facts.cuda_version}")
        yield "driver", ", ".join(filter(None, (facts.driver_version, *extras)))
    if models := Counter(gpu.name or "unknown model" for gpu in facts.gpus):
        yield "GPUs", ", ".join(f"{count} x {name}" for name, count in models.items())
    for library in (facts.libcuda.runtime, facts.libcuda.link) if facts.libcuda else ():
        if file := library.file:
            yield library.name, f"{file.real_path} ({library.kind or 'broken'}), through {file.found_through}"
    for label, results in (("vectorAdd", facts.vectoradd), ("through cupy", facts.cupy)):
        if results and results[0].outcome is not Outcome.SKIPPED:
            verified = sum(result.outcome is Outcome.VERIFIED for result in results)
            yield label, f"verified on {verified} of {len(results)}"
