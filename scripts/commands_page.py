"""Prints docs/reference/commands.md from the commands' own help."""

from collections.abc import Iterator

import click

from gpuvet.cli import gpuvet
from gpuvet_operator.plugin.cli import plugin

INTRODUCTION = """\
# Commands

<!-- Made by `make docs` from the commands' own help. -->

Unless a command says otherwise, it exits 0 for a pass, 1 for a failure, 2 on bad usage or unreadable input,
and 3 if there is no verdict. If its output cannot be written, as on a full disk, it exits 2. If the reader of
its output has left, `gpuvet` exits 141, and the plugin keeps its usual code.

[check](../guides/check.md), [inspect](../guides/inspect.md),
[explain](../guides/explain.md), [run](../guides/run.md)
and the [kubectl plugin](../guides/plugin.md) each have a page that says more.
A duration is written as `90s`, `15m` or `1h30m`.
"""


def sections(name: str, group: click.Group) -> Iterator[str]:
    parent = click.Context(group, info_name=name, terminal_width=110, max_content_width=110)
    for each in group.list_commands(parent):
        command = group.get_command(parent, each)
        assert command
        context = click.Context(command, parent, info_name=each)
        if command.hidden:
            continue
        yield f"## `{name} {each}`\n\n```text\n{command.get_help(context)}\n```\n"


if __name__ == "__main__":
    print("\n".join([INTRODUCTION, *sections("gpuvet", gpuvet), *sections("kubectl gpuvet", plugin)]), end="")
