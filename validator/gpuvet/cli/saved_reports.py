"""Reads the file given to `--target`."""

import json
from dataclasses import replace
from typing import Any, NamedTuple

import click

from gpuvet.model.codec import decode, decode_stored
from gpuvet.model.facts import Facts
from gpuvet.model.report import SCHEMA
from gpuvet.model.text import plain
from gpuvet.model.versions import numbers

_LARGEST_REPORT = 8 << 20


class SavedReport(NamedTuple):
    file: str
    facts: Facts


def read_saved_report(name: str) -> SavedReport:
    """Read `gpuvet check -o json`, or a GpuNodeReport, saved as UTF-8 or UTF-16. Raises ValueError."""
    try:
        with click.open_file(name, "rb") as file:
            text = file.read(_LARGEST_REPORT + 1)
        if len(text) > _LARGEST_REPORT:
            raise ValueError(f"it is larger than {_LARGEST_REPORT >> 20} MiB")
        return SavedReport(name, _facts(decode(dict[str, Any], json.loads(text), "it")))
    except OSError as error:
        raise ValueError(f"cannot read {name!r}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"{name!r} is not the output of `gpuvet check -o json`: {plain(str(error))}"
        ) from None


def _facts(data: dict[str, Any]) -> Facts:
    """Only the facts are read, since a later gpuvet may have findings that this one does not know."""
    if data.get("kind") == "GpuNodeReport":
        status = decode(dict[str, Any], data.get("status", {}), "status")
        # Whatever glibc a pod saw was its image's, and not the node's.
        return replace(decode_stored(Facts, status.get("facts", {}), "facts"), glibc=None)
    if data.get("schema") != SCHEMA:
        raise ValueError(f"it is not a report of schema {SCHEMA}")
    facts = decode_stored(Facts, data.get("facts", {}), "facts")
    if facts.glibc and not numbers(facts.glibc):
        raise ValueError(f"facts.glibc is {facts.glibc[:60]!r}, and not a version such as 2.35")
    return facts
