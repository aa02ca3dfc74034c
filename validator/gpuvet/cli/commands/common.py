"""What the subcommands share: options, the check of this machine, printing and exit codes."""

import json
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from gpuvet.collect.host import stages
from gpuvet.diagnose.outcome import EXIT_CODES, INTERRUPTED, internal_error
from gpuvet.model import durations
from gpuvet.model.report import Check, Report
from gpuvet.rules import judge

if TYPE_CHECKING:
    from gpuvet.collect.process.envfile import Entry

_LONGEST_TIMEOUT = 3600
_Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class Typed(click.ParamType):  # type: ignore[type-arg]
    """An option read by a function that raises ValueError."""

    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> object:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except ValueError as error:
            self.fail(str(error), param, ctx)


def time_limit(longest: float) -> Typed:
    return Typed("duration", lambda text: durations.time_limit(text, longest))


def _valid_root(_: click.Context, __: click.Parameter, root: Path) -> Path:
    try:
        names = {entry.name for entry in root.iterdir()}
    except OSError as error:
        raise click.BadParameter(f"cannot read {str(root)!r}: {error.strerror}") from None
    if not names & {"proc", "sys", "dev"}:
        raise click.BadParameter(f"{str(root)!r} holds none of proc/, sys/ and dev/")
    return root


def read_env_files(files: Iterable[Path]) -> list["Entry"]:
    from gpuvet.collect.process.envfile import BadEnvFile, read_env_file  # spares `check` the import

    entries: list[Entry] = []
    for file in files:
        try:
            entries += read_env_file(file, {**os.environ, **{entry.name: entry.value for entry in entries}})
        except BadEnvFile as error:
            raise click.BadParameter(f"{str(file)!r} {error}", param_hint="--env-file") from None
    return entries


root_option = click.option(
    "--root",
    type=Path,
    default="/",
    metavar="DIR",
    callback=_valid_root,
    help="Read proc/, sys/ and dev/ under this folder.",
)
output_option = click.option(
    "--output", "-o", type=click.Choice(["text", "json"]), default="text", help="How to print the result."
)


def probe_timeout_option(flag: str) -> _Decorator:
    return click.option(
        flag,
        type=time_limit(_LONGEST_TIMEOUT),
        default=f"{stages.DEFAULT_TIMEOUT:g}s",
        show_default=True,
        help="Time allowed to each probe.",
    )


timeout_option = probe_timeout_option("--timeout")


def examine(options: stages.Options) -> Report:
    """Check this machine. On Ctrl-C, click would exit 1, which means that the machine failed."""
    try:
        return judge(stages.measure_all(options))
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except Exception as error:
        return internal_error(Check.DRIVER, error)


def finish(report: Report, output: str) -> NoReturn:
    """Print the report, and exit with its verdict's code."""
    if output == "json":
        print(json.dumps(report.to_json(), indent=2))
    else:
        from gpuvet.cli.render import print_report  # rich is slow to import

        print_report(report)
    sys.exit(EXIT_CODES[report.verdict])
