"""`gpuvet inspect`."""

import json
import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NoReturn

import click

from gpuvet.cli import parse
from gpuvet.cli.commands.common import Typed, finish, output_option, time_limit
from gpuvet.collect.files.budget import Progress, UnreadableInput
from gpuvet.collect.host import stages
from gpuvet.diagnose.outcome import EXIT_CODES, INTERRUPTED, internal_error
from gpuvet.diagnose.programs import Reading, read_inputs, this_machine
from gpuvet.model.codec import decode, decode_stored
from gpuvet.model.facts import Facts
from gpuvet.model.machine import Card, Machine, Origin
from gpuvet.model.report import SCHEMA, Check
from gpuvet.model.text import plain
from gpuvet.nvidia.releases import branch_cuda
from gpuvet.rules.identity import identified
from gpuvet.rules.machines import machine_of
from gpuvet.rules.program import judge

DEFAULT_SECONDS, _LONGEST_SECONDS = 1800, 86_400
_LARGEST_REPORT = 8 << 20
_QUIET_SECONDS, _LOG_EVERY_SECONDS = 1, 10


class _Unreadable(click.ClickException):
    exit_code = 2


def _saved_facts(name: str) -> Facts:
    """Read `gpuvet check -o json`, or a GpuNodeReport, saved as UTF-8 or UTF-16."""
    try:
        with click.open_file(name, "rb") as file:
            text = file.read(_LARGEST_REPORT + 1)
        if len(text) > _LARGEST_REPORT:
            raise ValueError(f"it is larger than {_LARGEST_REPORT >> 20} MiB")
        # Only the facts are read, since a later gpuvet may have findings that this one does not know.
        data = decode(dict[str, Any], json.loads(text), "it")
        if data.get("kind") == "GpuNodeReport":
            data = decode(dict[str, Any], data.get("status", {}), "status")
        elif data.get("schema") != SCHEMA:
            raise ValueError(f"it is not a report of schema {SCHEMA}")
        facts = decode_stored(Facts, data.get("facts", {}), "facts")
    except OSError as error:
        raise ValueError(f"cannot read {name!r}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"{name!r} is not the output of `gpuvet check -o json`: {plain(str(error))}"
        ) from None
    if not (facts.driver_version or facts.gpus or facts.models):
        raise ValueError(f"{name!r} is a report of a machine with no driver and no GPU")
    return facts


@click.command(short_help="Say whether a program will run on a GPU machine.")
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@click.option(
    "--driver", type=Typed("version", parse.parse_driver), help="The target's driver: 550.54.15, 550 or R550."
)
@click.option(
    "--gpu",
    "gpus",
    type=Typed("gpu", parse.parse_gpu),
    multiple=True,
    help="The target's GPU: 8.9, sm_89 or 'RTX 4090'. Repeatable.",
)
@click.option(
    "--brand", type=Typed("brand", parse.parse_brand), help="Its brand, such as geforce or datacenter."
)
@click.option("--glibc", type=Typed("version", parse.parse_glibc), help="The target's glibc: 2.31.")
@click.option(
    "--cpu",
    type=Typed("arch", parse.parse_cpu),
    help="The target's CPU, which also picks an image's platform.",
)
@click.option(
    "--target",
    "saved",
    type=Typed("file", _saved_facts),
    help="The target's saved `gpuvet check -o json`. The options above replace its values.",
)
@click.option(
    "--timeout",
    "seconds",
    type=time_limit(_LONGEST_SECONDS),
    default=f"{DEFAULT_SECONDS // 60}m",
    show_default=True,
    help="Time allowed for reading the inputs.",
)
@output_option
def inspect(paths: tuple[str, ...], seconds: float, output: str, **target: Any) -> NoReturn:
    """Say whether a program will run on a GPU machine, without running it.

    PATH is an ELF program or library, a wheel, a folder (a virtualenv, a conda environment, a root
    filesystem), or an image: an OCI layout, a `docker save` archive, or a name such as nvidia/cuda:TAG.

    The target is this machine unless options describe another. With no target and no GPU here, it prints
    what PATH needs. Exits 0 if it will run, 1 if it will not, 2 on bad usage or unreadable input, and 3 if
    there is no verdict.
    """
    try:
        machine = _described(**target)
        reading = read_showing_progress(paths, cpu=target["cpu"], seconds=seconds)
        report = judge(reading, machine or _this_machine())
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except click.ClickException:
        raise
    except Exception as error:
        fix = "Report this to gpuvet, with the input if you can share it."
        finish(internal_error(Check.PROGRAM, error, fix=fix), output)
    if output == "json":
        finish(report, output)
    from gpuvet.cli.render_inspection import print_inspection  # rich is slow to import

    print_inspection(report)
    sys.exit(EXIT_CODES[report.verdict])


def read_showing_progress(paths: Sequence[str], *, cpu: str | None, seconds: float) -> Reading:
    """Read the inputs as a command does: progress on stderr, and exit code 2 for unreadable input."""
    try:
        with _progress() as progress:
            return read_inputs(paths, os.environ, cpu=cpu, seconds=seconds, progress=progress)
    except UnreadableInput as error:
        raise _Unreadable(f"{error}.") from None


@contextmanager
def _progress() -> Iterator[Progress]:
    """One line that rewrites itself on a terminal, and a line now and then in a log."""
    terminal = sys.stderr.isatty()
    due, shown = time.monotonic() + (_QUIET_SECONDS if terminal else _LOG_EVERY_SECONDS), False

    def show(text: str) -> None:
        nonlocal due, shown
        if time.monotonic() < due:
            return
        if terminal:
            width = os.get_terminal_size(sys.stderr.fileno()).columns or 80
            sys.stderr.write(f"\r\x1b[K{plain(f'Reading {text}', max(width - 1, 10))}")
        else:
            due = time.monotonic() + _LOG_EVERY_SECONDS
            sys.stderr.write(f"{plain(f'Reading {text}', 200)}\n")
        sys.stderr.flush()
        shown = True

    try:
        yield show
    finally:
        if shown and terminal:
            sys.stderr.write("\r\x1b[K")


def _described(
    driver: str | None,
    gpus: tuple[Card, ...],
    brand: tuple[int, ...] | None,
    glibc: str | None,
    cpu: str | None,
    saved: Facts | None,
) -> Machine | None:
    if saved:
        machine = machine_of(saved, driver=driver)
    elif driver or gpus or brand or glibc or cpu:
        machine = Machine(Origin.TYPED, driver, branch_cuda(driver or ""))
    else:
        return None
    cards = gpus or machine.cards
    if brand:
        cards = tuple(replace(card, brands=brand) for card in cards or (Card(),))
    return replace(machine, cards=cards, glibc=glibc, cpu=cpu)


def _this_machine() -> Machine:
    facts = identified(stages.libcuda_stage(Facts(), stages.Options()))
    return this_machine(facts) if facts.driver_version or facts.gpus else Machine(Origin.NOWHERE)
