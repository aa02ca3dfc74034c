"""The plugin's output: results to stdout, warnings and progress to stderr."""

import json
import select
import sys
from collections.abc import Callable
from typing import TypeVar

import click

from gpuvet.cli.streams import output_is_lost
from gpuvet.model.codec import encode
from gpuvet.model.text import plain

T = TypeVar("T")

SCHEMA = 1


class Refused(click.ClickException):
    """The command cannot be carried out. The message may quote the cluster."""

    exit_code = 2  # 1 would mean that a node failed

    def __init__(self, message: str) -> None:
        super().__init__(plain(message))


def reader_has_left() -> bool:
    if output_is_lost():
        return True
    if not hasattr(select, "poll"):
        return False
    poller = select.poll()
    poller.register(sys.stdout, select.POLLERR)
    return bool(poller.poll(0))


def emit(document: T, output: str, as_text: Callable[[T], None], *, stream: bool = False) -> None:
    """Print a dataclass. In a `stream`, JSON takes one line and YAML begins with ---."""
    if output == "text":
        as_text(document)
        return
    data = {"schema": SCHEMA, **encode(document)}
    print(json.dumps(data, indent=None if stream else 2) if output == "json" else as_yaml(data, stream))


def as_yaml(data: object, document_start: bool = False) -> str:
    import yaml  # not in the base install

    return yaml.safe_dump(data, sort_keys=False, explicit_start=document_start, width=sys.maxsize).rstrip(
        "\n"
    )


def tell(text: str) -> None:
    print(plain(text), file=sys.stderr)


def counted(number: int, noun: str = "node") -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
