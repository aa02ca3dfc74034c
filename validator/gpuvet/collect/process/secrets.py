"""Keeps env files' values, secret variables and the credentials in URLs out of what gpuvet writes."""

import dataclasses
import enum
import json
import re
import urllib.parse
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self, TypeVar, cast

from gpuvet.collect.process.envfile import Entry
from gpuvet.model.text import plain

T = TypeVar("T")

# Removing every "1" or "true" would only mangle a report. So a short value is hidden only as a whole
# word, and a very short one only after its variable's name.
_ANYWHERE, _AS_A_WORD = 6, 3
_SHORTEST_PIECE = 4
_URL_CREDENTIALS = re.compile(r"://[^/\s@\"]+@")
_SECRET_NAME = re.compile(
    r"TOKEN|SECRET|PASS(WORD|WD|PHRASE)?(_|$)|CREDENTIAL|(^|_|API)KEY(_|$)", re.IGNORECASE
)


def secret_variables(environ: Mapping[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in environ.items()
        if _SECRET_NAME.search(name) and len(value) >= _ANYWHERE
    }


def scrub(text: str, environ: Mapping[str, str]) -> str:
    """The last pass over a bundle's files. Unlike `Secrets.hide_in`, it also changes JSON keys."""
    for secret in sorted(secret_variables(environ).values(), key=len, reverse=True):
        text = text.replace(secret, "[removed]").replace(json.dumps(secret)[1:-1], "[removed]")
    return text


class Secrets:
    def __init__(self, values: Iterable[tuple[str, str]]) -> None:
        self._names: dict[str, str] = {}
        self._shortest: list[tuple[str, str]] = []
        for name, value in values:
            if len(value) >= _AS_A_WORD:
                self._names |= {form: name for form in _forms(value) if len(form) >= _AS_A_WORD}
            elif value:
                self._shortest.append((name, value))

    @classmethod
    def of(cls, entries: Iterable[Entry], environ: Mapping[str, str]) -> Self:
        """Every value of the env files, and those of the variables that are named like secrets."""
        return cls([*((entry.name, entry.value) for entry in entries), *secret_variables(environ).items()])

    def hide(self, text: str) -> str:
        spans = sorted(self._spans(text), key=lambda span: (span[0], -span[1]))
        parts, at = [], 0
        for start, end, name in spans:
            if end > at:
                parts += [text[at:start], f"[${name}]"]
                at = end
        return _URL_CREDENTIALS.sub("://[removed]@", "".join(parts) + text[at:])

    def _spans(self, text: str) -> Iterator[tuple[int, int, str]]:
        cuts = [cut.span() for cut in re.finditer(r"\.\.\.|\u2026", text)][:100]
        for form, name in self._names.items():
            if form in text:
                pattern = (
                    re.escape(form) if len(form) >= _ANYWHERE else rf"(?<![^\W_]){re.escape(form)}(?![^\W_])"
                )
                yield from ((*found.span(), name) for found in re.finditer(pattern, text))
            for start, end in cuts if len(form) >= _ANYWHERE else ():
                # A message that was shortened may hold the start or the end of a value.
                if length := _overlap(text[max(0, start - len(form)) : start], form):
                    yield start - length, start, name
                if length := _overlap(form, text[end : end + len(form)]):
                    yield end, end + length, name
        for name, value in self._shortest:
            for found in re.finditer(rf"\b{re.escape(name)}\W{{1,4}}?({re.escape(value)})(?!\w)", text):
                yield *found.span(1), name

    def hide_in(self, value: T) -> T:
        """Return a copy with every text hidden. Enums and keys are gpuvet's own words, and stay."""
        return cast(T, self._walk(value))

    def _walk(self, value: Any) -> Any:
        if isinstance(value, str) and not isinstance(value, enum.Enum):
            return self.hide(value)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            fields = {
                field.name: self._walk(getattr(value, field.name)) for field in dataclasses.fields(value)
            }
            return dataclasses.replace(value, **fields)
        if isinstance(value, tuple | list):
            return type(value)(map(self._walk, value))
        if isinstance(value, dict):  # some facts are keyed by path
            return {self.hide(key) if "/" in key else key: self._walk(item) for key, item in value.items()}
        return value


def _forms(value: str) -> Iterator[str]:
    """The value, each of its lines and a password in it, as programs and gpuvet itself would print them."""
    password = re.search(r"://[^/:@\s]*:([^/\s]+)@", value)
    # A quoted line of a log has had its escapes undone.
    pieces = [piece for piece in re.split(r"\\+.?", value) if len(piece) >= _ANYWHERE]
    for part in {
        value,
        *map(str.strip, value.splitlines()),
        *pieces,
        *(password.groups() if password else ()),
    }:
        raw = part.encode(errors="surrogateescape")
        yield from (part, raw.decode(errors="replace"), plain(part, len(part) + 3))
        yield from (json.dumps(part)[1:-1], repr(part)[1:-1], urllib.parse.quote(raw, safe=""))


def _overlap(left: str, right: str) -> int:
    """The length of the longest end of `left` that `right` starts with; 0 if too short to matter."""
    at = left.find(right[:_SHORTEST_PIECE]) if len(right) >= _SHORTEST_PIECE else -1
    while at >= 0 and not right.startswith(left[at:]):
        at = left.find(right[:_SHORTEST_PIECE], at + 1)
    return len(left) - at if at >= 0 else 0
