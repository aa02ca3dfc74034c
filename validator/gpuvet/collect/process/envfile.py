"""Reads an env file as data: nothing in it is run or expanded. No error repeats any of its text."""

import codecs
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

MOST_BYTES = 1 << 20
_LONGEST_ENTRY = 128 << 10  # the kernel's limit for one variable

_BLANK = r"[ \t\xa0\ufeff\u200b]*"  # what a web page or `cat` of two files leaves behind counts as blank
_SKIPPED = re.compile(rf"{_BLANK}(?:#.*)?\n")
_PREFIX = rf"{_BLANK}(?:(?:export|declare[ \t]+-x)[ \t\xa0]+)?"
_ASSIGNMENT = re.compile(rf"{_PREFIX}([A-Za-z_][\w.-]*){_BLANK}=", re.ASCII)
_BARE_NAME = re.compile(rf"{_PREFIX}[A-Za-z_]\w*{_BLANK}(?:#.*)?\n", re.ASCII)
_SHELL_OPTION = re.compile(rf"{_BLANK}set[ \t]+[-+][a-z]+(?:[ \t]+[-+a-z]+)*{_BLANK}(?:#.*)?\n")
_OPENING = re.compile(rf"{_BLANK}(?=[\"'])")
_QUOTED = re.compile(r"""'([^']*)'|"((?:[^"\\]++|\\.)*+)"|\\(')""", re.DOTALL)
_CLOSING = re.compile(rf"{_BLANK};?{_BLANK}(?:#.*)?\n")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "\n": "", **{c: c for c in '"\\$`'}}
_SHELL_WORD = re.compile(r"\$[({]|`|\$[A-Z_]{3}")


class BadEnvFile(ValueError):
    """The message names the line and the cause."""


@dataclass(frozen=True)
class Entry:
    name: str
    value: str
    line: int
    expects_shell: bool  # a shell would have expanded something in it


def read_env_file(path: Path) -> list[Entry]:
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
    except OSError as error:
        raise BadEnvFile(f"cannot be read: {error.strerror}") from None
    if len(data) > MOST_BYTES:
        raise BadEnvFile("is larger than 1 MiB")
    return list(_entries(_decoded(data)))


def _decoded(data: bytes) -> str:
    wide = None
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        wide = "utf-16"
    elif len(data) > 1 and (data[0] == 0) != (data[1] == 0):
        wide = "utf-16-le" if data[0] else "utf-16-be"
    try:
        # Bytes that are not UTF-8 reach the command as they are.
        text = data.decode(wide) if wide else data.decode(errors="surrogateescape")
    except UnicodeDecodeError:
        raise BadEnvFile("begins as UTF-16, but is not valid UTF-16") from None
    if "\0" in text:
        raise BadEnvFile("holds NUL bytes; save it as UTF-8 text")
    return re.sub(r"\r*\n|\r", "\n", text.removesuffix("\x1a")) + "\n"


def _entries(text: str) -> Iterator[Entry]:
    at, line = 0, 1
    while at < len(text):
        # A name alone passes the variable on, as for Docker, and here every variable is passed on.
        if skipped := _SKIPPED.match(text, at) or _BARE_NAME.match(text, at) or _SHELL_OPTION.match(text, at):
            end = skipped.end()
        elif assignment := _ASSIGNMENT.match(text, at):
            name = assignment[1]
            value, expandable, end = _value(text, assignment.end(), f"line {line}: the value of {name}")
            raw = value.encode(errors="surrogateescape")
            if len(name) + len(raw) + 2 > _LONGEST_ENTRY:
                raise BadEnvFile(f"line {line}: the value of {name} is longer than Linux allows, 128 KiB")
            yield Entry(name, os.fsdecode(raw), line, bool(_SHELL_WORD.search(expandable)))
        else:
            raise BadEnvFile(f"line {line} is not NAME=VALUE; start it with # if it is a comment")
        at, line = end, line + text.count("\n", at, end)


def _value(text: str, at: int, where: str) -> tuple[str, str, int]:
    """Return the value, the part of it that a shell would expand, and where the next line starts."""
    if not (opening := _OPENING.match(text, at)):
        end = text.index("\n", at)
        value = re.split(r"[ \t]#", text[at:end], maxsplit=1)[0].strip(" \t\xa0")
        if value[:1] in ("\u201c", "\u2018") and value[-1] in "\u201d\u2019":
            raise BadEnvFile(f"{where} is in typographic quotes; use straight ones")
        return value, value, end + 1
    at, value, expandable = opening.end(), [], []
    while part := _QUOTED.match(text, at):  # 'it'\''s' is three parts
        single, double, quote = part.groups("")
        value.append(single + quote + re.sub(r"(?s)\\(.)", lambda m: _ESCAPES.get(m[1], m[0]), double))
        expandable.append(re.sub(r"(?s)\\.", "", double))
        at = part.end()
    if not (closing := _CLOSING.match(text, at)):
        problem = "has no closing quote" if text[at] in "\"'" else "goes on after its closing quote"
        raise BadEnvFile(f"{where} {problem}")
    return "".join(value), "".join(expandable), closing.end()
