"""`gpuvet explain`."""

import difflib
import gzip
import io
import json
import os
import re
import sys
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NoReturn

import click

from gpuvet.cli import lookup
from gpuvet.cli.commands.common import finish, output_option
from gpuvet.collect.logs import read_log
from gpuvet.collect.logs.stream import BLOCK
from gpuvet.diagnose.outcome import INTERRUPTED, internal_error
from gpuvet.model.reasons import Verdict
from gpuvet.model.report import SCHEMA, Check, Report
from gpuvet.model.text import plain
from gpuvet.rules.logs.diagnosis import judge_log

_GZIP = b"\x1f\x8b\x08"
_ARCHIVES = {b"PK\x03\x04": "zip", b"\xfd7zXZ\0": "xz", b"\x28\xb5\x2f\xfd": "zstd", b"BZh91AY": "bzip2"}


# Unknown options pass, so that -1 can be looked up.
@click.command(short_help="Find the cause in a log.", context_settings={"ignore_unknown_options": True})
@click.argument("source", metavar="[FILE|-|CODE|REASON]", default="-")
@output_option
def explain(source: str, output: str) -> NoReturn:
    """Find the cause of a GPU failure in a log or a pasted issue, read from FILE or standard input.

    Exits 1 if it recognises a failure, 3 if it does not, and 2 if the input cannot be read.

    Given an error code or a reason, such as 804 or StubLibcuda, it prints what that means and exits 0.
    """
    if source == "-" or os.path.lexists(source):
        report = _explained(_read(source))
    elif entries := lookup.look_up(source):
        _print_entries(entries, output)
        sys.exit(0)
    elif re.fullmatch(r"-\S+", source):
        raise click.NoSuchOption(plain(source, 200))
    elif " " not in source or (report := _explained([os.fsencode(source)])).verdict is not Verdict.FAILED:
        close = difflib.get_close_matches(source[:100], lookup.names(), n=1, cutoff=0.75)
        hint = f" Did you mean {close[0]}?" if close else ""
        raise click.UsageError(
            f"{plain(source, 200)!r} is no file, and no error or reason that is known.{hint}"
        )
    if output == "text" and not report.findings:
        print("No GPU failure was recognised in this text. `gpuvet check` tests the machine itself.")
    finish(report, output)


def _explained(chunks: Iterable[bytes]) -> Report:
    try:
        return judge_log(read_log(chunks))
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except click.ClickException:
        raise
    except Exception as error:
        fix = "Report this to gpuvet, with the text if you can share it."
        return internal_error(Check.LOG, error, fix=fix)


def _read(source: str) -> Iterator[bytes]:
    name = "standard input" if source == "-" else repr(plain(source, 200))
    try:
        with open(0, "rb", closefd=False) if source == "-" else Path(source).open("rb") as file:
            if file.isatty():
                print("Paste the text, then press Ctrl-D.", file=sys.stderr)
                yield from iter(lambda: file.read1(BLOCK), b"")
            else:
                yield from _contents(file, name)
    except (OSError, EOFError, zlib.error) as error:
        raise click.UsageError(f"cannot read {name}: {getattr(error, 'strerror', None) or error}") from None


def _contents(file: io.BufferedReader, name: str) -> Iterator[bytes]:
    head = file.peek(8)
    if kind := next((kind for magic, kind in _ARCHIVES.items() if head.startswith(magic)), None):
        raise click.UsageError(f"{name} is packed with {kind}. Unpack it first: only gzip is read as it is.")
    stream = gzip.GzipFile(fileobj=file) if head.startswith(_GZIP) else file
    return iter(lambda: stream.read(BLOCK), b"")


def _print_entries(entries: list[dict[str, Any]], output: str) -> None:
    if output == "json":
        print(json.dumps({"schema": SCHEMA, "entries": entries}, indent=2))
        return
    for entry in entries:
        if error := entry.get("error"):
            names = f" ({', '.join(error['names'])})" if error["names"] else ""
            print(f'{error["library"]} error {error["code"]}{names}: "{error["text"]}"')
        several = len(entry["causes"]) > 1
        for place, cause in enumerate(entry["causes"], 1):
            print(f"{place}. " * several + f"{cause['reason']} ({cause['layer']})\n  {cause['meaning']}")
            if "command" in cause and (several or not error):
                print(f"  It is this if `{cause['command']}` {cause['shows']}.")
            print(f"  Fix: {cause['fix']}")
