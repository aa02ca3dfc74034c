"""Expands a script's words, as far as their values are known."""

import fnmatch
import glob
import re
from collections.abc import Callable, Iterator
from dataclasses import replace

from gpuvet.collect.files.shell.state import Arguments, State, Value
from gpuvet.collect.files.shell.syntax import Node, Parameter, Part, Substitution, Text, Word

LONGEST_VALUE, MOST_WORDS = 4096, 256
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\[[^]]*\])?(\+?)=")
_MAY_EXPAND = re.compile(r"[*?]|\[.+\]|\{.*,.*\}|^~")  # to file names, or to a home folder


def is_assignment(word: Word) -> bool:
    return isinstance(word[0], Text) and not word[0].quoted and _ASSIGNMENT.match(word[0].text) is not None


class Expander:
    """`state` follows along, since an expansion such as `${A:=b}` can assign."""

    def __init__(self, state: State, output_of: Callable[[Node, State], State]) -> None:
        self.state, self._output_of = state, output_of

    def assignment(self, word: Word) -> tuple[str, Value]:
        first = word[0]
        assert isinstance(first, Text)
        found = _ASSIGNMENT.match(first.text)
        assert found
        name, index, append = found.groups()
        rest = first.text[found.end() :]
        before = (Parameter(name),) if append else ()
        value = self.text((*before, Text(rest), *word[1:]))
        return name, None if index or "~" in rest else value

    def text(self, word: Word, *, as_pattern: bool = False) -> Value:
        """Expand a word without splitting it, as in an assignment."""
        whole = ""
        for part in word:
            if (value := self._value(part)) is None or len(whole) + len(value) > LONGEST_VALUE:
                return None
            whole += glob.escape(value) if as_pattern and part.quoted else value
        return None if as_pattern and re.search(r"\[[:^]", whole) else whole  # fnmatch would misread those

    def fields(self, word: Word) -> Arguments:
        if len(word) == 1 and isinstance(word[0], Parameter) and word[0].name == "@" and word[0].quoted:
            return self._all_arguments(word[0])
        fields: list[str | None] = [None]  # here None is a field that has not begun
        for part in word:
            value = self._value(part)
            if value is None or (not part.quoted and _MAY_EXPAND.search(value)):
                return (None,)
            splits = not (part.quoted or isinstance(part, Text))
            if splits and "IFS" in self.state.variables:
                return (None,)
            first, *rest = re.split(r"[ \t\n]+", value) if splits else [value]
            if first or part.quoted:
                fields[-1] = (fields[-1] or "") + first
            fields += (piece or None for piece in rest)
        begun = tuple(field for field in fields if field is not None)
        return begun if sum(map(len, begun)) <= LONGEST_VALUE else (None,)

    def _all_arguments(self, part: Parameter) -> Arguments:
        arguments = self.state.arguments
        if part.operator == ":":
            start = re.fullmatch(r":([1-9])", self.text(part.word) or "")
            return shifted(arguments, int(start[1]) - 1) if start else (None,)
        if part.operator in ("-", ":-") and not arguments:
            return (self.text(part.word),)
        return arguments if part.operator in ("", "-", ":-") else (None,)

    def _value(self, part: Part) -> Value:
        if isinstance(part, Text):
            return part.text
        if isinstance(part, Substitution):
            self.state, output = _split_off_output(self._output_of(part.body, self.state), self.state)
            return output and output.rstrip("\n")
        value = self._parameter(part.name)
        if value is None or not part.operator:
            return value
        if part.operator[0] in "#%":
            pattern = self.text(part.word, as_pattern=True)
            return None if pattern is None else _trimmed(value, part.operator, pattern)
        if part.operator == ":":
            found = re.fullmatch(r":(\d{1,4})(?::(\d{1,4}))?", self.text(part.word) or "")
            return value[int(found[1]) :][: int(found[2] or LONGEST_VALUE)] if found else None
        return self._with_default(part, value)

    def _with_default(self, part: Parameter, value: str) -> Value:
        given = part.name in self.state.variables or (
            part.name.isdigit() and int(part.name) <= len(self.state.arguments)
        )
        is_set = bool(value) or (given and not part.operator.startswith(":"))
        if part.operator.endswith("+"):
            return self.text(part.word) if is_set else ""
        if is_set:
            return value
        default = None if part.operator.endswith("?") else self.text(part.word)
        if not part.operator.endswith("-"):  # with `?`, the script goes on only once it is given a value
            self.state = self.state.assign({part.name: default})
        return default

    def _parameter(self, name: str) -> Value:
        arguments = self.state.arguments
        if name.isdigit():
            return (*shifted(arguments, int(name) - 1), "")[0] if int(name) else self.state.script
        if name in ("@", "*", "#"):
            known = [word for word in arguments if word is not None]
            return None if None in arguments else str(len(known)) if name == "#" else " ".join(known)
        return self.state.get(name) if name.isidentifier() else None


def _split_off_output(child: State, parent: State) -> tuple[State, Value]:
    """What a substitution prints is its value, and no part of the output of the shell that expands it."""
    history = replace(child.history, output=parent.history.output)
    return replace(parent, history=history), child.history.output


def shifted(arguments: Arguments, count: int) -> Arguments:
    return (None,) if None in arguments[:count] else arguments[count:]


def _trimmed(value: str, operator: str, pattern: str) -> str:
    def cuts() -> Iterator[tuple[str, str]]:
        lengths = range(len(value) + 1)
        for length in reversed(lengths) if len(operator) == 2 else lengths:
            at = len(value) - length
            yield (value[:length], value[length:]) if operator[0] == "#" else (value[at:], value[:at])

    return next((kept for cut, kept in cuts() if fnmatch.fnmatchcase(cut, pattern)), value)
