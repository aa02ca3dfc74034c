"""What is known at one point of a script, whichever way it got there. None is a value that is not known."""

import itertools
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self, TypeVar

from gpuvet.collect.files.environments import is_interpreter
from gpuvet.collect.files.shell.syntax import Node

T = TypeVar("T")
Value = str | None  # among arguments, None may stand for any number of them
Arguments = tuple[Value, ...]

# The shell, the runtime or the kubelet sets these, so they are not empty just because the image lacks them.
_SET_LATER = re.compile(
    r"HOME|HOSTNAME|USER|SHELL|TERM|E?UID|PPID|S?RANDOM|SECONDS|LINENO|OLDPWD|OPT(IND|ARG)|REPLY|PIPESTATUS|"
    r"FUNCNAME|(OS|HOST|MACH)TYPE|BASH(?!_ENV)\w*|KUBERNETES_\w+|(NVIDIA|CUDA)_VISIBLE_DEVICES"
)


class Start(NamedTuple):
    """An ELF program, and what the loader goes by as it starts."""

    path: str  # with no links
    typed: str  # as it was found: a virtual environment's python is a link that leads out of it
    library_path: str
    preload: str
    cwd: str

    @property
    def is_python(self) -> bool:
        return is_interpreter(self.typed) or is_interpreter(self.path)


@dataclass(frozen=True)
class History:
    """What outlasts a process."""

    started: tuple[Start, ...] = ()
    last: Start | None = None
    changed_by: str | None = None  # a command that may have changed programs or libraries
    output: Value = ""


@dataclass(frozen=True)
class State:
    variables: Mapping[str, Value]
    exported: frozenset[str]
    cwd: Value
    script: str = ""  # $0
    source: str = ""  # the file that is being read, which differs in one that is sourced
    arguments: Arguments = ()
    functions: Mapping[str, Node | None] = field(default_factory=dict)
    local: frozenset[str] = frozenset()  # the variables that end with the function under way
    export_all: bool = False
    succeeded: bool | None = True  # the last command
    history: History = History()

    def get(self, name: str) -> Value:
        if name == "PWD":
            return self.cwd
        if name == "BASH_SOURCE":
            return self.source
        return self.variables.get(name, None if _SET_LATER.fullmatch(name) else "")

    @property
    def environ(self) -> dict[str, Value]:
        return {name: value for name, value in self.variables.items() if name in self.exported}

    def assign(self, values: Mapping[str, Value], *, export: bool = False) -> Self:
        exported = self.exported | values.keys() if export or self.export_all else self.exported
        return replace(self, variables={**self.variables, **values}, exported=frozenset(exported))

    def without(self, names: Iterable[str]) -> Self:
        gone = set(names)
        kept = {name: value for name, value in self.variables.items() if name not in gone}
        return replace(self, variables=kept, exported=self.exported - gone)

    def ending(self, succeeded: bool | None) -> Self:
        return replace(self, succeeded=succeeded)

    def printing(self, text: Value) -> Self:
        before = self.history.output
        output = None if before is None or text is None else before + text
        return replace(self, history=replace(self.history, output=output), succeeded=True)

    def after(self, child: "State") -> Self:
        return replace(self, history=child.history, succeeded=child.succeeded)


def merged(states: Iterable[State]) -> list[State]:
    """Return the one state that holds whichever of these is the true one, or none if there are none."""
    whole: list[State] = []
    for state in states:
        whole = [_either(whole[0], state) if whole else state]
    return whole


def _same(one: T, other: T) -> T | None:
    return one if one == other else None


def _either(a: State, b: State) -> State:
    # A variable that only one of them exports has no known value for the programs that start.
    unsure = a.exported ^ b.exported
    names = a.variables.keys() | b.variables.keys()
    history = History(
        tuple(start for start in a.history.started if start in b.history.started),
        _same(a.history.last, b.history.last),
        a.history.changed_by or b.history.changed_by,
        _same(a.history.output, b.history.output),
    )
    return replace(
        a,
        variables={name: None if name in unsure else _same(a.get(name), b.get(name)) for name in names},
        exported=a.exported | b.exported,
        cwd=_same(a.cwd, b.cwd),
        arguments=a.arguments
        if a.arguments == b.arguments
        else (*_common_start(a.arguments, b.arguments), None),
        functions={
            name: _same(a.functions.get(name), b.functions.get(name)) for name in {*a.functions, *b.functions}
        },
        local=a.local | b.local,
        export_all=a.export_all or b.export_all,
        succeeded=_same(a.succeeded, b.succeeded),
        history=history,
    )


def _common_start(a: Arguments, b: Arguments) -> Arguments:
    pairs = itertools.takewhile(lambda pair: pair[0] == pair[1] is not None, zip(a, b, strict=False))
    return tuple(word for word, _ in pairs)
