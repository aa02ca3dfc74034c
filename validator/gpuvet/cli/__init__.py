"""The `gpuvet` command. It is built on click, since typer imports pydantic, which is slow to load."""

import atexit
import gc
import importlib
import pkgutil

import click

from gpuvet import __version__
from gpuvet.cli import commands
from gpuvet.cli.group import Group
from gpuvet.cli.streams import run_and_exit


class _OnDemand(Group):
    """Imports only the subcommand that runs, so that none pays for another's start."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted({module.name for module in pkgutil.iter_modules(commands.__path__)} - {"common"})

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = getattr(importlib.import_module(f"gpuvet.cli.commands.{cmd_name}"), cmd_name)
        return command


@click.group(
    cls=_OnDemand, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(__version__, message="gpuvet %(version)s")
def gpuvet() -> None:
    """Will CUDA work here? If not, exactly why, and what fixes it."""


def main() -> None:
    # Imports make many objects and little garbage. Collecting during them and at exit took a tenth of a run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    run_and_exit(lambda: gpuvet(prog_name="gpuvet"))
