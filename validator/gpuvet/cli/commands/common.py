"""What the subcommands share: options, printing and exit codes."""

import json
import sys
from collections.abc import Callable
from typing import Any, NoReturn

import click

from gpuvet.diagnose.outcome import EXIT_CODES
from gpuvet.model import durations
from gpuvet.model.report import Report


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


output_option = click.option(
    "--output", "-o", type=click.Choice(["text", "json"]), default="text", help="How to print the result."
)


def finish(report: Report, output: str) -> NoReturn:
    """Print the report, and exit with its verdict's code."""
    if output == "json":
        print(json.dumps(report.to_json(), indent=2))
    else:
        from gpuvet.cli.render import print_report  # rich is slow to import

        print_report(report)
    sys.exit(EXIT_CODES[report.verdict])
