"""The commands that change the shell's own state, and those whose output scripts use to find themselves."""

import posixpath
import re
from collections.abc import Callable
from dataclasses import replace

from gpuvet.collect.files.shell.conditions import holds
from gpuvet.collect.files.shell.state import Arguments, State, Value
from gpuvet.collect.files.shell.words import shifted
from gpuvet.collect.files.tree import Tree

Builtin = Callable[[Arguments, State, Tree], State]


def _operands(arguments: Arguments) -> list[Value]:
    return [word for word in arguments if word is None or not word.startswith("-")]


def absolute(path: Value, state: State) -> Value:
    if not path or not (state.cwd or path.startswith("/")):
        return None
    return posixpath.join(state.cwd or "/", path)


def _cd(arguments: Arguments, state: State, _: Tree) -> State:
    folder = absolute(next(iter(_operands(arguments)), None), state)
    return replace(state, cwd=folder and posixpath.normpath(folder))


def _set(arguments: Arguments, state: State, _: Tree) -> State:
    left = list(arguments)
    while left and (option := left[0]) and option[0] in "-+":
        del left[0]
        if option in ("-", "--"):
            return replace(state, arguments=tuple(left))
        if "a" in option or (option.endswith("o") and left[:1] == ["allexport"]):
            state = replace(state, export_all=option[0] == "-")
        left = left[option.endswith("o") :]
    return replace(state, arguments=tuple(left)) if left else state


def _shift(arguments: Arguments, state: State, _: Tree) -> State:
    count = arguments[0] if arguments else "1"
    known = count and re.fullmatch(r"\d{1,3}", count)
    return replace(state, arguments=shifted(state.arguments, int(known[0])) if known else (None,))


def _unset(arguments: Arguments, state: State, _: Tree) -> State:
    if None in arguments:
        return state.assign(dict.fromkeys(state.variables))
    return state.without(filter(None, arguments))


def _forget(arguments: Arguments, state: State, _: Tree) -> State:
    """For `read` and its like, which may assign to any name among their arguments."""
    names = re.findall(r"[A-Za-z_]\w*", " ".join(filter(None, arguments)))
    return state.assign(dict.fromkeys(names)).ending(None)


def _printf(arguments: Arguments, state: State, tree: Tree) -> State:
    return (_forget(arguments[1:2], state, tree) if arguments[:1] == ("-v",) else state).printing(None)


def _echo(arguments: Arguments, state: State, _: Tree) -> State:
    plain = [word for word in arguments if word is not None and not re.search(r"^-|\\", word)]
    return state.printing(" ".join(plain) + "\n" if len(plain) == len(arguments) else None)


def _of_a_path(change: Callable[[str, State, Tree], Value]) -> Builtin:
    def run(arguments: Arguments, state: State, tree: Tree) -> State:
        first, *others = _operands(arguments) or [None]
        return state.printing(change(first, state, tree) if first and not others else None)

    return run


def _realpath(path: str, state: State, tree: Tree) -> Value:
    whole = absolute(path, state)
    return whole and tree.real(whole)


def _readlink(arguments: Arguments, state: State, tree: Tree) -> State:
    canonical = {"-f", "-e", "-m"} & set(arguments)
    return _of_a_path(_realpath)(arguments, state, tree) if canonical else state.printing(None).ending(None)


BUILTINS: dict[str, Builtin] = {
    **dict.fromkeys((":", "true", "trap", "umask", "ulimit", "shopt", "hash"), lambda _, state, __: state),
    **dict.fromkeys(("mkdir", "chown", "chmod", "touch", "sleep", "wait"), lambda _, state, __: state),
    **dict.fromkeys(("read", "getopts", "mapfile", "readarray", "let"), _forget),
    **dict.fromkeys(("type", "which", "kill"), lambda _, state, __: state.printing(None).ending(None)),
    "false": lambda _, state, __: state.ending(False),
    "test": lambda words, state, tree: state.ending(holds(words, tree, state.cwd)),
    "[": lambda words, state, tree: state.ending(holds(words[:-1], tree, state.cwd)),
    "[[": lambda words, state, tree: state.ending(holds(words, tree, state.cwd, patterns=True)),
    "cd": _cd,
    "pushd": _cd,
    "popd": lambda _, state, __: replace(state, cwd=None),
    "pwd": lambda _, state, __: state.printing(state.cwd),
    "set": _set,
    "shift": _shift,
    "unset": _unset,
    "echo": _echo,
    "printf": _printf,
    "dirname": _of_a_path(lambda path, *_: posixpath.dirname(path.rstrip("/") or "/") or "."),
    "basename": _of_a_path(lambda path, *_: posixpath.basename(path.rstrip("/"))),
    "realpath": _of_a_path(_realpath),
    "readlink": _readlink,
}
