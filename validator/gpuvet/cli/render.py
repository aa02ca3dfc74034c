"""A report as prose for a terminal. Nothing measured is ever read as markup or as an escape sequence."""

from collections import Counter
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from gpuvet.model.facts import Candidate, Facts, Library, Outcome
from gpuvet.model.reasons import Reason, Verdict
from gpuvet.model.report import Finding, Report, Severity
from gpuvet.model.text import plain
from gpuvet.rules.compat import describe_fit

# A mark, its stand-in where the output is not Unicode, and a style.
_VERDICTS = {
    Verdict.PASSED: ("✓", "+", "green"),
    Verdict.FAILED: ("✗", "x", "red"),
    Verdict.UNKNOWN: ("?", "?", "yellow"),
}
_ASIDES = {Severity.WARNING: ("!", "!", "yellow"), Severity.INFO: ("i", "i", "cyan")}


def print_report(report: Report) -> None:
    console = Console()
    if [found.reason for found in report.findings] == [Reason.NO_GPU_FOUND]:
        console.print(Text(f"{Reason.NO_GPU_FOUND}: {plain(report.findings[0].message)}"), soft_wrap=True)
        return
    print_rows(_summary(report.facts))
    print_findings(report.findings)
    print_verdict(report)


def print_rows(rows: Iterable[tuple[str, str]]) -> None:
    console = Console()
    for label, line in rows:
        console.print(Text(f"{label:13} {plain(line)}"), soft_wrap=True)


def print_verdict(report: Report, fixes: Iterable[str] = ()) -> None:
    console = Console()
    _heading(console, _VERDICTS[report.verdict], report.headline)
    for fix in fixes:
        _indented(console, f"Fix: {plain(fix)}")


def print_findings(findings: Iterable[Finding], *, with_fix: bool = True) -> None:
    console = Console()
    for found in findings:
        mark = _ASIDES[found.severity] if found.verdict is Verdict.PASSED else _VERDICTS[found.verdict]
        code = found.evidence.get("cudaError")
        _heading(console, mark, f"{found.check}  {found.reason}" + (f" (CUDA error {code})" if code else ""))
        through = found.evidence.get("foundThrough")
        for line in (
            found.message,
            through and f"Found through: {through}",
            with_fix and f"Fix: {found.fix}",
        ):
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
    if libcuda := facts.libcuda:
        yield from _search(libcuda.runtime, libcuda.candidates, facts)
        yield from _search(libcuda.link, libcuda.link_candidates, facts)
        for unused in libcuda.unused_compat:
            yield "not on path", unused.real_path + _note(unused, facts)
    for label, results in (("vectorAdd", facts.vectoradd), ("through cupy", facts.cupy)):
        if results and results[0].outcome is not Outcome.SKIPPED:
            verified = sum(result.outcome is Outcome.VERIFIED for result in results)
            yield label, f"verified on {verified} of {len(results)}"
    if tools := facts.build_tools:
        for kit in tools.toolkits:
            parts = ("nvcc" if kit.has_nvcc else "no nvcc", "headers" if kit.has_headers else "no headers")
            in_use = ", in use" if kit.in_use else ""
            yield (
                "toolkit",
                f"{kit.path}: CUDA {kit.version or 'of unknown version'}, {', '.join(parts)}{in_use}",
            )
        yield "CUDA_HOME", tools.cuda_home or "not set"
        yield (
            "free disk",
            ", ".join(f"{mib / 1024:.1f} GiB in {place}" for place, mib in tools.free_disk_mib.items()),
        )


def _search(library: Library, candidates: Sequence[Candidate], facts: Facts) -> Iterable[tuple[str, str]]:
    """The file that loads under this name, and then the others in the loader's order."""
    winner = library.file
    if winner:
        own = next((c for c in candidates if c.real_path == winner.real_path), winner)
        kind = library.kind or "broken"
        yield library.name, f"{winner.real_path} ({kind}), through {winner.found_through}{_note(own, facts)}"
    for other in candidates:
        if winner is None or other.real_path != winner.real_path:
            line = f"not loaded: {other.real_path}, through {other.found_through}{_note(other, facts)}"
            yield "" if winner else library.name, line


def _note(candidate: Candidate, facts: Facts) -> str:
    return f"; {fit}" if (fit := describe_fit(candidate, facts)) else ""
