"""The `gpuvet` command. It is built on click, since typer imports pydantic, which is slow to load."""

import io
import json
import sys
import time
from pathlib import Path
from typing import Any, NoReturn

import click

from gpuvet import __version__, ladder
from gpuvet.reasons import Reason, Verdict
from gpuvet.report import Check, Report, finding
from gpuvet.requirements import BadRequirement, CudaSupport, Requirements
from gpuvet.rules import judge
from gpuvet.rules.labels import label_findings
from gpuvet.text import plain

_EXIT_CODES = {Verdict.PASSED: 0, Verdict.FAILED: 1, Verdict.UNKNOWN: 3}  # 2 is bad usage
_INTERRUPTED = 130
_LONGEST_TIMEOUT = 3600


def _valid_root(_: click.Context, __: click.Parameter, root: Path) -> Path:
    try:
        names = {entry.name for entry in root.iterdir()}
    except OSError as error:
        raise click.BadParameter(f"cannot read {str(root)!r}: {error.strerror}") from None
    if not names & {"proc", "sys", "dev"}:
        raise click.BadParameter(f"{str(root)!r} holds none of proc/, sys/ and dev/")
    return root


def _valid_timeout(_: click.Context, __: click.Parameter, seconds: float) -> float:
    if not 0 < seconds <= _LONGEST_TIMEOUT:  # click's own range lets NaN through
        raise click.BadParameter(f"must be above 0 and at most {_LONGEST_TIMEOUT}")
    return seconds


def _as_labels(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str]:
    labels = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not (key and equals):
            raise click.BadParameter(f"{pair!r} is not KEY=VALUE")
        labels[key] = value
    return labels


def _as_support(_: click.Context, __: click.Parameter, word: str | None) -> CudaSupport | None:
    # A word that is not known becomes NONE, which Requirements refuses with the list of those that are.
    known = {how.lower(): how for how in CudaSupport}
    return None if word is None else known.get(word.lower().replace("-", ""), CudaSupport.NONE)


_root = click.option(
    "--root",
    type=Path,
    default="/",
    metavar="DIR",
    callback=_valid_root,
    help="Read proc/, sys/ and dev/ under this folder.",
)
_output = click.option(
    "--output", "-o", type=click.Choice(["text", "json"]), default="text", help="How to print the result."
)
_timeout = click.option(
    "--timeout",
    default=ladder.DEFAULT_TIMEOUT,
    show_default=True,
    metavar="SECONDS",
    callback=_valid_timeout,
    help="Time allowed to each probe.",
)


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, message="gpuvet %(version)s")
def gpuvet() -> None:
    """Will CUDA work here? If not, exactly why, and what fixes it."""


@gpuvet.command(short_help="Check this machine or container.")
@_output
@_root
@_timeout
@click.option("--all-gpus", is_flag=True, help="Expect every GPU on the PCI bus, even in a container.")
@click.option("--include-busy", is_flag=True, help="Test GPUs that are in use too.")
@click.option(
    "--label",
    "labels",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_as_labels,
    help="Audit an NVIDIA node label.",
)
@click.option("--cuda-version", metavar="X.Y", help="Require that programs of this CUDA run.")
@click.option(
    "--cuda-compatibility",
    metavar="HOW",
    callback=_as_support,
    help="The loosest way that they may run: Native, MinorVersion or Forward (the default).",
)
@click.option("--min-driver-version", metavar="VERSION", help="Require this driver or a newer one.")
@click.option("--max-driver-version", metavar="VERSION", help="Require this driver or an older one.")
@click.option("--min-gpu-count", type=int, metavar="N", help="Require this many GPUs.")
@click.option("--min-compute-capability", metavar="X.Y", help="Require this of every GPU.")
@click.option(
    "--kernel-module", "kernel_modules", multiple=True, metavar="NAME", help="Require a loaded module."
)
def check(
    output: str,
    root: Path,
    timeout: float,
    all_gpus: bool,
    include_busy: bool,
    labels: dict[str, str],
    **wanted: Any,
) -> NoReturn:
    """Check this machine or container: the driver, libcuda, and a vectorAdd on every GPU.

    Exits 0 if it passed, 1 if it failed, 2 on bad usage, and 3 if there is no verdict.
    """
    report = _examine(ladder.Options(root, timeout, all_gpus, include_busy, _requirements(wanted)))
    facts = report.facts
    report = report.adding(
        label_findings(labels, facts.driver_version, facts.cuda_version, facts.models or ())
    )
    if output == "json":
        print(json.dumps(report.to_json(), indent=2))
    else:
        from gpuvet.render import print_report  # rich is slow to import

        print_report(report)
    sys.exit(_EXIT_CODES[report.verdict])


@gpuvet.command(short_help="Write one archive to attach to a bug report.")
@click.argument("file", type=Path, required=False)
@_output
@_root
@_timeout
def bundle(file: Path | None, output: str, root: Path, timeout: float) -> NoReturn:
    """Check this machine, and write FILE: one archive to attach to a bug report. Exits as check does."""
    from gpuvet.bundle import write_bundle

    report = _examine(ladder.Options(root, timeout))
    file = file or Path(time.strftime("gpuvet-bundle-%Y%m%d-%H%M%S.tar.gz"))
    archive = io.BytesIO()
    names = write_bundle(archive, report, root, timeout)
    try:
        with file.open("xb") as out:
            out.write(archive.getvalue())
    except OSError as error:
        raise click.BadParameter(
            f"cannot create {str(file)!r}: {error.strerror}", param_hint="FILE"
        ) from None
    if output == "json":
        print(json.dumps(report.to_json() | {"bundle": {"path": str(file), "files": names}}, indent=2))
    else:
        print(f"Wrote {plain(str(file))} ({report.headline}). It holds paths; look before you share it.")
    sys.exit(_EXIT_CODES[report.verdict])


def _requirements(wanted: dict[str, Any]) -> Requirements | None:
    required = Requirements(**wanted)
    try:
        required.validate()
    except BadRequirement as error:
        options = click.get_current_context().command.params
        raise click.BadParameter(
            error.problem, param=next(o for o in options if o.name == error.field)
        ) from None
    return None if required == Requirements() else required


def _examine(options: ladder.Options) -> Report:
    """Left to click and Python, these two would exit 1, which means that the machine failed."""
    try:
        return judge(ladder.climb(options))
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    except Exception as error:
        text = f"gpuvet raised {type(error).__name__}: {error}"
        return Report(Verdict.UNKNOWN, (finding(Check.DRIVER, Reason.VALIDATOR_ERROR, text),))


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a path need not fit the terminal's encoding
    gpuvet(prog_name="gpuvet")
