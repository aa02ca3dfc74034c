"""For the commands that check this machine: their options, and the check. `inspect` seldom needs it."""

import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gpuvet.cli.commands.common import time_limit
from gpuvet.collect.host import stages
from gpuvet.diagnose.outcome import INTERRUPTED, internal_error
from gpuvet.model.report import Check, Report
from gpuvet.rules import judge

if TYPE_CHECKING:
    from gpuvet.collect.process.envfile import Entry

_LONGEST_TIMEOUT = 3600
_Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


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
