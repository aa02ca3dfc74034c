"""Reads an env file as data: nothing in it is run. No error repeats any of its text."""

import io
import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

MOST_BYTES = 1 << 20
_LONGEST_ENTRY = 128 << 10  # the kernel's limit for one variable

_NAME = re.compile(r"[A-Za-z_][\w.-]*", re.ASCII)
_SHELL_OPTION = re.compile(r"set[ \t]+[-+][a-z]+(?:[ \t]+[-+a-z]+)*\s*(?:#.*)?")
_SHELL_EXPANSION = re.compile(r"\$[({]|`|\$[A-Z_]{3}")
_COMMAND = re.compile(r"\$\(|`")
_REFERENCE = re.compile(
    r"(?a)(?<!\\)\$(?:\{([A-Za-z_]\w*+)(?:(:?-)([^${}]*+))?\}|([A-Za-z_]\w*+)|\{(?=[\w#!]))"
)
# While a value is expanded, these stand for the characters that were quoted or escaped. No file holds them.
_LITERAL = {"$": "\0d", "`": "\0b"}
# What a shell and the dotenv tools read differently in a value with no quotes. `export` marks a line as
# written for a shell; on other lines, "host=db user=me" and "Server=db;UID=me" are ordinary values.
_AMBIGUOUS = {
    "sets more than one variable; give each its own line, or quote the value": (
        r"\s(?:[A-Z_][A-Z0-9_]*+=|export\s)|;export\s",
        r"[\s;&][A-Za-z_]\w*+=",
    ),
    "uses a shell's syntax; quote the value, or take that out": (r"\s\\$", r"\\$|\\\s|^\$'|;(?:\s|$)|&&"),
}
_QUOTED = r"'[^']*+'" + r'|"(?:[^"\\]++|\\.)*+"'
_QUOTED_PART = re.compile(rf"{_QUOTED}|\\'", re.DOTALL)  # a shell reads 'it'\''s' as three of them
# Editors and `cat` leave invisible characters between lines, and `export -p` writes `declare -x`.
_LINE = re.compile(
    r"^[\ufeff\u200b\x1a]*+(?:[ \t]*declare[ \t]+-x[ \t]+)?"
    rf"(?:([^=#\n]++=[^\S\n]*+)((?:{_QUOTED})(?:{_QUOTED_PART.pattern})*+)"
    r"(?:[ \t]*+;)?(?=[^\S\n]*+(?:#|$)))?",
    re.MULTILINE | re.DOTALL,
)
# From a shell's escapes in double quotes to dotenv's. Before any other character, a backslash is literal.
_ESCAPES = {**_LITERAL, "\n": "", **{c: f"\\{c}" for c in 'nrt"\\'}}


class BadEnvFile(ValueError):
    """The message names the line and the cause."""


@dataclass(frozen=True)
class Entry:
    name: str
    value: str
    expects_shell: bool  # a shell would have expanded something in it


def read_env_file(path: Path, environ: Mapping[str, str] = os.environ) -> list[Entry]:
    """`environ` has the values for references to variables that the file does not set."""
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
    return list(_entries(re.sub(r"\r\r\n|\r\n?", "\n", text), _Variables(environ)))


class _Variables:
    """The variables that a line can refer to."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        self.values = dict(environ)
        self._room = MOST_BYTES  # references to references can grow without bound

    def expand(self, name: str, value: str) -> str:
        """python-dotenv, Compose and shells all expand ${NAME}. Only some expand $NAME, which passwords can
        hold by chance, so that is expanded only where a variable extends itself, as in PATH=/opt:$PATH."""

        def looked_up(reference: re.Match[str]) -> str:
            braced, operator, default, bare = reference.groups()
            if bare and bare != name:
                return reference[0]
            if not (braced or bare):
                raise BadEnvFile("has a ${...} other than ${NAME}, ${NAME-default} and ${NAME:-default}")
            found = self.values.get(braced or bare)
            found = default or "" if found is None or (operator == ":-" and not found) else found
            self._room -= len(found)
            if self._room < 0:
                raise BadEnvFile("expands to more than 1 MiB")
            return _as_literal(found)

        return value if _COMMAND.search(value) else _REFERENCE.sub(looked_up, value)


def _entries(text: str, variables: _Variables) -> Iterator[Entry]:
    # dotenv_values would skip a bad line with only a warning. The import is here because it is slow.
    from dotenv.parser import parse_stream

    continued = False
    for binding in parse_stream(io.StringIO(_LINE.sub(_as_dotenv, text))):
        name, value, source = binding.key, binding.value, binding.original.string.lstrip()
        line = binding.original.line + binding.original.string.removesuffix(source).count("\n")
        if _SHELL_OPTION.fullmatch(source.rstrip()):
            continue
        alone = name and name.isidentifier() and not continued
        if binding.error or (name and not (alone if value is None else _NAME.fullmatch(name))):
            raise BadEnvFile(f"line {line} is not NAME=VALUE, or its quotes do not enclose the whole value")
        continued = source.endswith("\\\n")
        if name is None or value is None:  # a comment, or a name alone: every variable is inherited anyway
            continue
        try:
            entry = _entry(name, value, source, variables)
        except BadEnvFile as error:
            raise BadEnvFile(f"line {line} {error}") from None
        variables.values[name] = entry.value
        yield entry


def _entry(name: str, value: str, source: str, variables: _Variables) -> Entry:
    written = source.partition("=")[2].lstrip()
    if written.startswith(("\u201c", "\u2018")) and value.endswith(("\u201d", "\u2019")):
        raise BadEnvFile("has its value in typographic quotes; use straight ones")
    for problem, (anywhere, exported) in () if written.startswith(("'", '"')) else _AMBIGUOUS.items():
        if re.search(f"{anywhere}|{exported}" if re.match(r"export\s", source) else anywhere, value):
            raise BadEnvFile(problem)
    value = _as_literal(value) if written.startswith("'") else variables.expand(name, value)
    expects_shell = bool(_SHELL_EXPANSION.search(value))
    for character, stand_in in _LITERAL.items():
        value = value.replace(stand_in, character)
    raw = value.encode(errors="surrogateescape")
    if len(name) + len(raw) + 2 > _LONGEST_ENTRY:
        raise BadEnvFile("has a value that is longer than Linux allows, 128 KiB")
    return Entry(name, os.fsdecode(raw), expects_shell)


def _as_literal(text: str) -> str:
    return text.translate(str.maketrans(_LITERAL))


def _as_dotenv(line: re.Match[str]) -> str:
    """Requote a shell's value for dotenv."""
    start, quoted = line.groups()
    if start is None:
        return ""
    value = ""
    for part in _QUOTED_PART.findall(quoted):
        if part[0] == '"':
            value += re.sub(
                r"(?s)\\(.)", lambda escape: _ESCAPES.get(escape[1], "\\" + escape[0]), part[1:-1]
            )
        elif part[0] == "'":
            value += _as_literal(part[1:-1]).replace("\\", "\\\\").replace('"', '\\"')
        else:
            value += "'"
    return f'{start}"{value}"' + "\n" * (quoted.count("\n") - value.count("\n"))  # keeps the line numbers
