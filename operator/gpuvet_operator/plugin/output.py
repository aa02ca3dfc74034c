"""Where the plugin's words go: documents to stdout, warnings and progress to stderr."""

import io
import json
import os
import select
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import click

from gpuvet.model.codec import encode
from gpuvet.model.reasons import Verdict
from gpuvet.model.text import plain

T = TypeVar("T")

SCHEMA = 1
EXIT_CODES = {Verdict.PASSED: 0, Verdict.FAILED: 1, Verdict.UNKNOWN: 3}


class Refused(click.ClickException):
    """The command cannot be carried out. The message may quote the cluster."""

    exit_code = 2  # 1 would mean that a node failed

    def __init__(self, message: str) -> None:
        super().__init__(plain(message))


class _Forgiving(io.FileIO):
    """click and rich both exit 1 when the reader of a pipe has left, which would read as a failed node."""

    def write(self, data: Any, /) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            return len(data)


def prepare_streams() -> None:
    for descriptor, name in enumerate(("stdin", "stdout", "stderr")):
        if (old := getattr(sys, name)) is None:  # it was closed, and the next socket would take its place
            os.open(os.devnull, os.O_RDWR)
            setattr(sys, name, os.fdopen(descriptor, "w" if descriptor else "r"))
        elif descriptor and not old.isatty():
            raw = io.BufferedWriter(_Forgiving(descriptor, "w", closefd=False))
            setattr(sys, name, io.TextIOWrapper(raw, old.encoding, "backslashreplace", line_buffering=True))
        elif descriptor:
            old.reconfigure(errors="backslashreplace")


def reader_has_left() -> bool:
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


def as_yaml(data: object, marked: bool = False) -> str:
    import yaml  # not in the base install

    return yaml.safe_dump(data, sort_keys=False, explicit_start=marked, width=sys.maxsize).rstrip("\n")


def tell(text: str) -> None:
    print(plain(text), file=sys.stderr)


def counted(number: int, noun: str = "node") -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
