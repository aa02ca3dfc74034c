"""Steps through a script with states in place of processes.

A condition whose answer is not known takes both branches, and what they leave is merged. So a program stays
in the history only if every way through the script that does not end in an error starts it.
"""

import fnmatch
import itertools
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from typing import Protocol

from gpuvet.collect.files.shell import activation
from gpuvet.collect.files.shell.builtins import BUILTINS, absolute
from gpuvet.collect.files.shell.state import Arguments, State, Value, merged
from gpuvet.collect.files.shell.syntax import (
    Block,
    CannotFollow,
    Case,
    Function,
    If,
    Loop,
    Node,
    Not,
    Simple,
    Subshells,
    Text,
    Word,
)
from gpuvet.collect.files.shell.words import MOST_WORDS, Expander, is_assignment
from gpuvet.collect.files.tree import Tree

States = list[State]  # in which the script may go on; none once it has left this part
_DECLARATIONS = ("export", "declare", "typeset", "readonly", "local")
_COMPARISONS: list[Word] = [(Text(sign),) for sign in ("=", "==", "!=")]
_JUMPS = {"exit": "exit", "return": "return", "break": "loop", "continue": "loop"}


class System(Protocol):
    """What a shell asks of the image."""

    tree: Tree

    def step(self) -> AbstractContextManager[None]:
        """Raise CannotFollow once a command has taken too many steps, or is nested too deeply."""

    def script(self, path: Value) -> Node: ...

    def parsed(self, text: str, name: str) -> Node: ...

    def find(self, name: Value, state: State) -> Value: ...

    def launch(self, words: Arguments, state: State) -> State:
        """Start a program, and return the state with what that adds to the history."""


class Shell:
    def __init__(self, system: System) -> None:
        self._system = system
        self._jumped: dict[str, States] = defaultdict(list)

    def run(self, script: Node, state: State) -> State:
        """Return the state in which it ends: an error's only if there is no other."""
        with self._catching("exit") as ends:
            ends += self._run(script, state)
        return merged([end for end in ends if end.succeeded is not False] or ends or [state.ending(False)])[0]

    @contextmanager
    def _catching(self, jump: str) -> Iterator[States]:
        outer, self._jumped[jump] = self._jumped[jump], []
        yield self._jumped[jump]
        self._jumped[jump] = outer

    def _run(self, node: Node, state: State) -> States:
        with self._system.step():
            match node:
                case Simple():
                    return self._simple(node, state)
                case Block(commands):
                    states = [state if commands else state.ending(True)]
                    for command in commands:
                        states = self._then(command, states)
                    return states
                case Subshells(commands):
                    for command in commands:
                        state = self._subshell(command, state)
                    return [(state.printing(None) if commands[1:] else state).ending(None)]
                case If(condition, then, otherwise):
                    yes, no = self._test(condition, state)
                    return [*self._then(then, yes), *self._then(otherwise, no)]
                case Not(command):
                    yes, no = self._test(command, state)
                    return [each.ending(not each.succeeded) for each in (*yes, *no)]
                case Case():
                    return self._case(node, state)
                case Loop():
                    return self._loop(node, state)
                case Function(name, body):
                    return [replace(state, functions={**state.functions, name: body}, succeeded=True)]

    def _then(self, node: Node | None, states: Iterable[State]) -> States:
        return [end for state in merged(states) for end in (self._run(node, state) if node else [state])]

    def _test(self, condition: Node, state: State) -> tuple[States, States]:
        """Return the states after it has succeeded, and after it has failed."""
        ends = self._run(condition, state)
        yes = merged(end.ending(True) for end in ends if end.succeeded is not False)
        no = (end if end.succeeded is False else _failed(state, end) for end in ends if not end.succeeded)
        return yes, merged(no)

    def _subshell(self, body: Node, state: State) -> State:
        return state.after(Shell(self._system).run(body, state))

    def _output_of(self, body: Node, state: State) -> State:
        end = self._subshell(body, replace(state, history=replace(state.history, output="")))
        return _failed(state, end)

    def _case(self, node: Case, state: State) -> States:
        expander = Expander(state, self._output_of)
        subject, ends = expander.text(node.subject), []
        for words, body in node.arms:
            patterns = [expander.text(word, as_pattern=True) for word in words]
            sure = "*" in patterns or (
                subject is not None
                and any(p is not None and fnmatch.fnmatchcase(subject, p) for p in patterns)
            )
            if sure or subject is None or None in patterns:
                ends += self._run(body, expander.state)
            if sure:
                return ends
        return [*ends, expander.state.ending(True)]

    def _loop(self, node: Loop, state: State) -> States:
        """Go round until a turn teaches nothing new. Merging only forgets, so that comes soon."""
        top = state.assign({node.variable: None}) if node.variable else state
        with self._catching("loop") as ends:
            while True:
                yes, no = self._test(node.condition, top) if node.condition else ([top], [top])
                turned = self._then(node.body, yes)
                (again,) = merged([top, *turned, *ends])  # `break` and `continue` are not told apart
                if again == top:
                    return [end.ending(None) for end in merged([*no, *ends] or turned)]
                top = again

    def _simple(self, node: Simple, state: State) -> States:
        expander = Expander(state, self._output_of)
        assignments = list(itertools.takewhile(is_assignment, node.words))
        rest = node.words[len(assignments) :]
        if any("/etc/ld.so" in (expander.text(target) or "") for target in node.redirections):
            history = replace(state.history, changed_by="a change to the loader's settings")
            expander.state = replace(expander.state, history=history)
        if rest and (declaration := next((d for d in _DECLARATIONS if rest[0] == (Text(d),)), None)):
            return [_declare(declaration, rest[1:], expander)]
        words = self._words(rest, expander)
        before, assigned = expander.state, []
        for word in assignments:
            name, value = expander.assignment(word)
            expander.state = expander.state.assign({name: value}, export=bool(words))
            assigned.append(name)
        if not words:
            substitutes = any(not isinstance(part, Text) for word in assignments for part in word)
            return [expander.state.ending(None if substitutes else True)]
        return [_restored(end, before, assigned) for end in self._command(words, expander.state)]

    @staticmethod
    def _words(words: tuple[Word, ...], expander: Expander) -> Arguments:
        if words[:1] == (
            (Text("[["),),
        ):  # nothing is split there, and a comparison's right side is a pattern
            signs = [False, *(word in _COMPARISONS for word in words)]
            return tuple(expander.text(w, as_pattern=after) for w, after in zip(words, signs, strict=False))
        fields = tuple(field for word in words for field in expander.fields(word))
        return fields if len(fields) <= MOST_WORDS else (*fields[:MOST_WORDS], None)

    def _command(self, words: Arguments, state: State) -> States:
        name, arguments = words[0] or "", words[1:]
        if name in state.functions:
            return self._call(state.functions[name], arguments, state)
        if name in _JUMPS:
            code = arguments[0] if arguments else None
            self._jumped[_JUMPS[name]].append(state.ending(code == "0") if code else state)
            return []
        if name in (".", "source"):
            return self._source(arguments, state.ending(True))
        if name in activation.CONDAS and arguments[:1] == ("activate",):
            return [
                activation.conda_activated((*arguments, "base")[1], state, self._system.tree).ending(True)
            ]
        if name == "eval" and None not in arguments:
            return self._run(self._system.parsed(" ".join(filter(None, arguments)), "`eval`"), state)
        if name in ("eval", "alias"):
            raise CannotFollow(f"its command uses {name}")
        if name == "command" and arguments[:1] in (("-v",), ("-V",)):
            name = "type"
        if name in BUILTINS:
            return [BUILTINS[name](arguments, state.ending(True), self._system.tree)]
        if name != "exec":
            return [self._system.launch(words, state)]
        if not arguments:  # it only redirects
            return [state]
        self._jumped["exit"].append(self._system.launch(words, state))
        return []

    def _call(self, body: Node | None, arguments: Arguments | None, state: State) -> States:
        if body is None:
            raise CannotFollow("its command calls a function that is defined only under a condition")
        with self._catching("return") as ends:
            own = state if arguments is None else replace(state, arguments=arguments, local=frozenset())
            ends += self._run(body, own)
        return [_returned(end, state, own_arguments=arguments is not None) for end in ends]

    def _source(self, arguments: Arguments, state: State) -> States:
        name = arguments[0] if arguments else None
        path = self._system.find(name, state) or absolute(name, state)
        path = path and posixpath.normpath(path)
        if path and (activated := activation.sourced(path, arguments[1:], state, self._system.tree)):
            return [activated]
        ends = self._call(self._system.script(path), arguments[1:] or None, replace(state, source=path or ""))
        return [replace(end, source=state.source) for end in ends]


def _failed(before: State, end: State) -> State:
    """A script that goes on without a program does not depend on it."""
    history = replace(end.history, started=before.history.started, last=before.history.last)
    return replace(end, history=history, succeeded=False)


def _declare(command: str, words: Iterable[Word], expander: Expander) -> State:
    export = command == "export"
    for word in words:
        assigned = [expander.assignment(word)] if is_assignment(word) else []
        for field in () if assigned else expander.fields(word):
            if field is None or field.startswith("-n"):
                raise CannotFollow("its command sets variables whose names are not known")
            export |= field.startswith("-") and "x" in field
            name, equals, value = field.partition("=")
            assigned.append(
                (name, value if equals else "" if command == "local" else expander.state.get(name))
            )
        expander.state = expander.state.assign(dict(assigned), export=export)
        if command in ("local", "declare", "typeset"):
            expander.state = replace(expander.state, local=expander.state.local.union(dict(assigned)))
    return expander.state.ending(True)


def _returned(end: State, caller: State, *, own_arguments: bool) -> State:
    if not own_arguments:
        return end
    return replace(_restored(end, caller, end.local), arguments=caller.arguments, local=caller.local)


def _restored(state: State, earlier: State, names: Iterable[str]) -> State:
    for name in names:
        state = state.without([name])
        if name in earlier.variables:
            state = state.assign({name: earlier.variables[name]}, export=name in earlier.exported)
    return state
