"""Reads an env file as data: nothing in it is run or expanded. No error repeats any of its text."""

import io
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

MOST_BYTES = 1 << 20
_LONGEST_ENTRY = 128 << 10  # the kernel's limit for one variable

_NAME = re.compile(r"[A-Za-z_][\w.-]*", re.ASCII)
_SHELL_OPTION = re.compile(r"set[ \t]+[-+][a-z]+(?:[ \t]+[-+a-z]+)*\s*(?:#.*)?")
_SHELL_EXPANSION = re.compile(r"\$[({]|`|\$[A-Z_]{3}")
_QUOTED = r"'[^']*+'" + r'|"(?:[^"\\]++|\\.)*+"'
_QUOTED_PART = re.compile(rf"{_QUOTED}|\\'", re.DOTALL)  # a shell reads 'it'\''s' as three of them
# Editors and `cat` leave invisible characters between lines, and `export -p` writes `declare -x`.
_LINE = re.compile(
    r"^[\ufeff\u200b\x1a]*+(?:[ \t]*declare[ \t]+-x[ \t]+)?"
    rf"(?:([^=#\n]++=[^\S\n]*+)((?:{_QUOTED})(?:{_QUOTED_PART.pattern})*+)(?:[ \t]*;)?)?",
    re.MULTILINE | re.DOTALL,
)
# From a shell's escapes in double quotes to dotenv's. Before any other character, a backslash is literal.
_ESCAPES = {"$": "$", "`": "`", "\n": "", **{c: f"\\{c}" for c in 'nrt"\\'}}


class BadEnvFile(ValueError):
    """The message names the line and the cause."""


@dataclass(frozen=True)
class Entry:
    name: str
    value: str
    expects_shell: bool  # a shell would have expanded something in it


def read_env_file(path: Path) -> list[Entry]:
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise BadEnvFile(f"cannot be read: {error.strerror}") from None
    if len(data) > MOST_BYTES:
        raise BadEnvFile("is larger than 1 MiB")
    try:
        # Like JSON, an env file starts with ASCII, so this recognises UTF-16 even without a BOM.
        # Bytes that are not UTF-8 reach the command unchanged.
        text = data.decode(json.detect_encoding(data), "surrogateescape")
    except UnicodeDecodeError as error:
        raise BadEnvFile(f"is not valid {error.encoding.upper()}") from None
    if "\0" in text:
        raise BadEnvFile("holds NUL bytes; save it as UTF-8 text")
    return list(_entries(re.sub(r"\r\r\n|\r\n?", "\n", text)))


def _entries(text: str) -> Iterator[Entry]:
    # dotenv_values would skip a bad line with only a warning. The import is here because it is slow.
    from dotenv.parser import parse_stream

    literal: set[str] = set()
    for binding in parse_stream(io.StringIO(_LINE.sub(partial(_as_dotenv, literal), text))):
        name, value, source = binding.key, binding.value, binding.original.string.lstrip()
        line = binding.original.line + binding.original.string.removesuffix(source).count("\n")
        if _SHELL_OPTION.fullmatch(source.rstrip()):
            continue
        if binding.error or (name and not (name.isidentifier() if value is None else _NAME.fullmatch(name))):
            raise BadEnvFile(f"line {line} is not NAME=VALUE, or its quotes do not enclose the whole value")
        if name is None or value is None:  # a comment, or a name alone: every variable is inherited anyway
            continue
        raw, written = value.encode(errors="surrogateescape"), source.partition("=")[2].lstrip()
        if len(name) + len(raw) + 2 > _LONGEST_ENTRY:
            raise BadEnvFile(f"line {line}: the value of {name} is longer than Linux allows, 128 KiB")
        if written.startswith(("\u201c", "\u2018")) and value.endswith(("\u201d", "\u2019")):
            raise BadEnvFile(f"line {line}: the value of {name} is in typographic quotes; use straight ones")
        yield Entry(name, os.fsdecode(raw), name not in literal and bool(_SHELL_EXPANSION.search(value)))


def _as_dotenv(literal: set[str], line: re.Match[str]) -> str:
    """Requote a shell's value for dotenv. Add its name to `literal` if a shell would expand none of it."""
    start, quoted = line.groups()
    if start is None:
        return ""
    value = expandable = ""
    for part in _QUOTED_PART.findall(quoted):
        if part[0] == '"':
            value += re.sub(
                r"(?s)\\(.)", lambda escape: _ESCAPES.get(escape[1], "\\" + escape[0]), part[1:-1]
            )
            expandable += re.sub(r"(?s)\\.", "", part)
        else:
            value += part[1:-1].replace("\\", "\\\\").replace('"', '\\"') if part[0] == "'" else "'"
    if not _SHELL_EXPANSION.search(expandable):
        literal.update(start.partition("=")[0].split()[-1:])
    return f'{start}"{value}"' + "\n" * (quoted.count("\n") - value.count("\n"))  # keeps the line numbers
