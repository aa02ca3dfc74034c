"""Hides the secrets that a command was given, even where they are printed with nothing to mark them."""

import dataclasses
import enum
import json
import re
import shlex
import urllib.parse
from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self, TypeVar, cast

from gpuvet.collect.process.envfile import Entry
from gpuvet.model import redaction
from gpuvet.model.redaction import REMOVED
from gpuvet.model.variables import is_everyday_value, is_secret_variable, may_be_private

T = TypeVar("T")

# Removing every "1" or "abc" would only mangle a report. So a short value is hidden only as a whole word,
# and a very short one only after its variable's name.
_ANYWHERE, _AS_A_WORD = 6, 3
_SHORTEST_PIECE = 4
_CUT = re.compile(rf"\.\.\.|\u2026|{re.escape(REMOVED)}")
_MOST_CUTS = 200


def secret_variables(environ: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environ.items() if is_secret_variable(name, value)}


class Secrets:
    def __init__(self, values: Iterable[tuple[str, str]]) -> None:
        """Each value comes with its variable's name, or with "" if it has none."""
        self._labels: dict[str, str] = {}
        self._shortest: list[tuple[str, str]] = []
        for name, value in values:
            if len(value) >= _AS_A_WORD:
                label = f"[${name}]" if name else REMOVED
                self._labels |= {form: label for form in _forms(value) if len(form) >= _AS_A_WORD}
            elif name and value:
                self._shortest.append((name, value))

    @classmethod
    def of(
        cls,
        entries: Iterable[Entry],
        environ: Mapping[str, str],
        argv: Sequence[str] = (),
        *,
        whole_files: bool = False,
    ) -> Self:
        """The secrets in the arguments and the environment, and whatever may be one in the env files.

        With `whole_files`, the env files' paths and settings are hidden too.
        """
        private = [
            (entry.name, entry.value)
            for entry in entries
            if may_be_private(entry.name, entry.value) or (whole_files and not is_everyday_value(entry.value))
        ]
        given = [("", secret) for secret in _inner_secrets(redaction.command_line(argv))]
        return cls([*given, *private, *secret_variables(environ).items()])

    def hide(self, text: str) -> str:
        """Hide the known values, and whatever else looks like a secret."""
        bare = redaction.without_colour(text)  # a colour code could split a value
        spans = [*self._spans(bare), *((start, end, REMOVED) for start, end in redaction.secret_spans(bare))]
        return redaction.replaced(bare, spans) if spans else text

    def hide_arguments(self, argv: Sequence[str]) -> tuple[str, ...]:
        return redaction.arguments(self.hide(redaction.command_line(argv)))

    def _spans(self, text: str) -> Iterator[tuple[int, int, str]]:
        cuts = list(_CUT.finditer(text))[-_MOST_CUTS:]
        for form, label in self._labels.items():
            if form in text:
                pattern = (
                    re.escape(form) if len(form) >= _ANYWHERE else rf"(?<![^\W_]){re.escape(form)}(?![^\W_])"
                )
                yield from ((*found.span(), label) for found in re.finditer(pattern, text))
            for cut in cuts if len(form) >= _ANYWHERE else ():
                yield from ((*span, label) for span in _remains(form, cut))
        for name, value in self._shortest:
            for found in re.finditer(rf"\b{re.escape(name)}\W{{1,4}}?({re.escape(value)})(?!\w)", text):
                yield *found.span(1), f"[${name}]"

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


def _inner_secrets(text: str) -> Iterator[str]:
    """The secrets in a URL, a connection string or a command. A word that it repeats is none."""
    for start, end in redaction.secret_spans(text):
        secret = text[start:end]
        parts = (secret, secret.partition(":")[2]) if text[end : end + 1] == "@" else (secret,)
        for part in (*parts, *map(urllib.parse.unquote, parts)):
            if len(part) >= _ANYWHERE and not (is_everyday_value(part) and text.count(part) > 1):
                yield part


def _forms(value: str) -> Iterator[str]:
    """The value, each of its lines and the secrets in it, as programs and gpuvet itself would print them."""
    # A quoted line of a log has had its escapes undone.
    pieces = (*re.split(r"\\+.?", value), *map(str.strip, value.splitlines()))
    for part in {value, *(piece for piece in pieces if len(piece) >= _ANYWHERE), *_inner_secrets(value)}:
        raw = part.encode(errors="surrogateescape")
        one_line = " ".join("".join(c if c.isprintable() else " " for c in part).split())
        yield from (part, raw.decode(errors="replace"), one_line, json.dumps(part)[1:-1], repr(part)[1:-1])
        yield from (urllib.parse.quote(raw, safe=""), urllib.parse.quote_plus(raw))
        if "'" in part:
            yield from (shlex.quote(part)[1:-1], part.replace("'", "'\\''"))
        if len(raw) >= _ANYWHERE:
            yield b64encode(raw).decode()[: len(raw) * 4 // 3]  # the rest depends on what follows


def _remains(form: str, cut: re.Match[str]) -> Iterator[tuple[int, int]]:
    """A message that was shortened or redacted may hold the start or the end of a value."""
    text, (start, end) = cut.string, cut.span()
    before = _overlap(text[max(0, start - len(form)) : start], form)
    after = _overlap(form, text[end : end + len(form)])
    if cut[0] != REMOVED:
        yield from (span for span in ((start - before, start), (end, end + after)) if span[0] < span[1])
    elif after:
        yield start - before, end + after


def _overlap(left: str, right: str) -> int:
    """The length of the longest end of `left` that `right` starts with; 0 if too short to matter."""
    at = left.find(right[:_SHORTEST_PIECE]) if len(right) >= _SHORTEST_PIECE else -1
    while at >= 0 and not right.startswith(left[at:]):
        at = left.find(right[:_SHORTEST_PIECE], at + 1)
    return len(left) - at if at >= 0 else 0
