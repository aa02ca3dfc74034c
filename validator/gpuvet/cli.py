"""The `gpuvet` command."""

import io
import json
import sys
import time
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from gpuvet import __version__, ladder
from gpuvet.reasons import Reason, Verdict
from gpuvet.report import Check, Report, finding
from gpuvet.requirements import BadRequirement, CudaSupport, Requirements
from gpuvet.rules import judge
from gpuvet.rules.labels import label_findings
from gpuvet.text import plain

_EXIT_CODES = {Verdict.PASSED: 0, Verdict.FAILED: 1, Verdict.UNKNOWN: 3}  # 2 is bad usage
_LONGEST_TIMEOUT = 3600
_REQUIREMENT_FLAGS = {
    "cuda_version": "--cuda-version",
    "cuda_compatibility": "--cuda-compatibility",
    "min_driver_version": "--min-driver-version",
    "max_driver_version": "--max-driver-version",
    "min_gpu_count": "--min-gpu-count",
    "min_compute_capability": "--min-compute-capability",
    "kernel_modules": "--kernel-module",
}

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


RootOption = Annotated[Path, typer.Option(metavar="DIR", help="Read proc/, sys/ and dev/ under this folder.")]
OutputOption = Annotated[Output, typer.Option("--output", "-o", help="How to print the result.")]
TimeoutOption = Annotated[float, typer.Option(metavar="SECONDS", help="Time allowed to each probe.")]


def _requirement(field: str, metavar: str, meaning: str) -> Any:
    return typer.Option(
        _REQUIREMENT_FLAGS[field], metavar=metavar, help=meaning, rich_help_panel="Requirements"
    )


@app.command()
def check(
    root: RootOption = Path("/"),
    output: OutputOption = Output.TEXT,
    timeout: TimeoutOption = ladder.DEFAULT_TIMEOUT,
    all_gpus: Annotated[
        bool, typer.Option("--all-gpus", help="Expect every GPU on the PCI bus, even in a container.")
    ] = False,
    include_busy: Annotated[
        bool, typer.Option("--include-busy", help="Test GPUs that are in use too.")
    ] = False,
    label: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Audit this NVIDIA node label. Repeatable.")
    ] = None,
    cuda: Annotated[
        str | None, _requirement("cuda_version", "X.Y", "Programs of this CUDA must run.")
    ] = None,
    compatibility: Annotated[
        str | None,
        _requirement("cuda_compatibility", "HOW", "Native, MinorVersion or Forward (the default)."),
    ] = None,
    min_driver: Annotated[str | None, _requirement("min_driver_version", "VERSION", "Oldest driver.")] = None,
    max_driver: Annotated[str | None, _requirement("max_driver_version", "VERSION", "Newest driver.")] = None,
    gpus: Annotated[int | None, _requirement("min_gpu_count", "N", "Fewest GPUs.")] = None,
    capability: Annotated[str | None, _requirement("min_compute_capability", "X.Y", "For every GPU.")] = None,
    modules: Annotated[
        list[str] | None, _requirement("kernel_modules", "NAME", "Must be loaded. Repeatable.")
    ] = None,
) -> None:
    """Check this machine or container: the driver, libcuda, and a vectorAdd on every GPU.

    Exits 0 if it passed, 1 if it failed, 2 on bad usage, and 3 if there is no verdict.
    """
    labels = _parse_labels(label or [])
    try:
        how = _parse_support(compatibility)
        required = Requirements(cuda, how, min_driver, max_driver, gpus, capability, tuple(modules or ()))
        required.validate()
    except BadRequirement as error:
        raise typer.BadParameter(error.problem, param_hint=_REQUIREMENT_FLAGS[error.field]) from None
    report = _examine(
        ladder.Options(
            root, timeout, all_gpus, include_busy, None if required == Requirements() else required
        )
    )
    facts = report.facts
    report = report.adding(
        label_findings(labels, facts.driver_version, facts.cuda_version, facts.models or ())
    )
    if output is Output.JSON:
        print(json.dumps(report.to_json(), indent=2))
    else:
        from gpuvet.render import print_report  # rich is slow to import

        print_report(report)
    raise typer.Exit(_EXIT_CODES[report.verdict])


@app.command()
def bundle(
    file: Annotated[
        Path | None, typer.Argument(help="The archive to make; by default, a new one here.")
    ] = None,
    root: RootOption = Path("/"),
    output: OutputOption = Output.TEXT,
    timeout: TimeoutOption = ladder.DEFAULT_TIMEOUT,
) -> None:
    """Check this machine, and write one archive to attach to a bug report. Exits as check does."""
    from gpuvet.bundle import write_bundle

    report = _examine(ladder.Options(root, timeout))
    file = file or Path(time.strftime("gpuvet-bundle-%Y%m%d-%H%M%S.tar.gz"))
    archive = io.BytesIO()
    names = write_bundle(archive, report, root, timeout)
    try:
        with file.open("xb") as out:
            out.write(archive.getvalue())
    except OSError as error:
        raise typer.BadParameter(
            f"cannot create {str(file)!r}: {error.strerror}", param_hint="FILE"
        ) from None
    if output is Output.JSON:
        print(json.dumps(report.to_json() | {"bundle": {"path": str(file), "files": names}}, indent=2))
    else:
        verdict = report.verdict + (f": {report.reason}" if report.reason else "")
        print(
            f"Wrote {plain(str(file))} ({verdict}). It holds paths and GPU UUIDs; look before you share it."
        )
    raise typer.Exit(_EXIT_CODES[report.verdict])


def _examine(options: ladder.Options) -> Report:
    if not 0 < options.timeout <= _LONGEST_TIMEOUT:
        raise typer.BadParameter(f"must be above 0 and at most {_LONGEST_TIMEOUT}", param_hint="--timeout")
    _require_root(options.root)
    try:
        return judge(ladder.climb(options))
    except Exception as error:  # a traceback would exit 1, which means that the machine failed
        text = f"gpuvet raised {type(error).__name__}: {error}"
        return Report(Verdict.UNKNOWN, (finding(Check.DRIVER, Reason.VALIDATOR_ERROR, text),))


def _parse_support(word: str | None) -> CudaSupport | None:
    if word is None:
        return None
    # A word that is not known becomes NONE, which `validate` refuses with the list of those that are.
    return {how.lower(): how for how in CudaSupport}.get(word.lower().replace("-", ""), CudaSupport.NONE)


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
