"""The `gpuvet` command."""

import io
import json
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from gpuvet import __version__, ladder
from gpuvet.reasons import Reason, Verdict
from gpuvet.render import print_report
from gpuvet.report import Check, Report, finding
from gpuvet.rules import judge
from gpuvet.rules.labels import label_findings

_EXIT_CODES = {Verdict.PASSED: 0, Verdict.FAILED: 1, Verdict.UNKNOWN: 3}  # 2 is bad usage
_LONGEST_TIMEOUT = 3600

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


class Output(StrEnum):
    TEXT = "text"
    JSON = "json"


def _print_version(asked: bool) -> None:
    if asked:
        print(f"gpuvet {__version__}")
        raise typer.Exit


@app.callback()
def gpuvet(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Will CUDA work here? If not, exactly why, and what fixes it."""


@app.command()
def check(
    root: Annotated[
        Path, typer.Option(metavar="DIR", help="Read proc/, sys/ and dev/ under this folder.")
    ] = Path("/"),
    output: Annotated[Output, typer.Option("--output", "-o", help="How to print the report.")] = Output.TEXT,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", help="Time allowed to each probe.")
    ] = ladder.DEFAULT_TIMEOUT,
    all_gpus: Annotated[
        bool, typer.Option("--all-gpus", help="Fail if the driver offers fewer GPUs than the PCI bus shows.")
    ] = False,
    include_busy: Annotated[
        bool, typer.Option("--include-busy", help="Test GPUs that are in use too.")
    ] = False,
    label: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Audit this NVIDIA node label. Repeatable.")
    ] = None,
) -> None:
    """Check this machine or container: the driver, libcuda, and a vectorAdd on every GPU.

    Exits 0 if it passed, 1 if it failed, 2 on bad usage, and 3 if there is no verdict.
    """
    if not 0 < timeout <= _LONGEST_TIMEOUT:
        raise typer.BadParameter(f"must be above 0 and at most {_LONGEST_TIMEOUT}", param_hint="--timeout")
    _require_root(root)
    labels = _parse_labels(label or [])
    try:
        report = judge(ladder.climb(ladder.Options(root, timeout, all_gpus, include_busy)))
    except Exception as error:  # a traceback would exit 1, which means that the machine failed
        text = f"gpuvet raised {type(error).__name__}: {error}"
        report = Report(Verdict.UNKNOWN, (finding(Check.DRIVER, Reason.VALIDATOR_ERROR, text),))
    report = report.adding(label_findings(labels, report.facts.driver_version, report.facts.cuda_version))
    if output is Output.JSON:
        print(json.dumps(report.to_json(), indent=2))
    else:
        print_report(report)
    raise typer.Exit(_EXIT_CODES[report.verdict])


def _require_root(root: Path) -> None:
    try:
        names = {entry.name for entry in root.iterdir()}
    except OSError as error:
        raise typer.BadParameter(
            f"cannot read {str(root)!r}: {error.strerror}", param_hint="--root"
        ) from None
    if not names & {"proc", "sys", "dev"}:
        raise typer.BadParameter(f"{str(root)!r} holds none of proc/, sys/ and dev/", param_hint="--root")


def _parse_labels(pairs: list[str]) -> dict[str, str]:
    labels = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not (key and equals):
            raise typer.BadParameter(f"{pair!r} is not KEY=VALUE", param_hint="--label")
        labels[key] = value
    return labels


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a path need not fit the terminal's encoding
    app(prog_name="gpuvet")
