"""Programs that only go on to start another, such as tini, gosu and env: which of their words name it."""

import re
import shlex
from dataclasses import dataclass, replace

from gpuvet.collect.files.shell.activation import CONDAS, conda_activated
from gpuvet.collect.files.shell.builtins import absolute
from gpuvet.collect.files.shell.state import Arguments, State, Value
from gpuvet.collect.files.shell.syntax import CannotFollow
from gpuvet.collect.files.tree import Tree


@dataclass(frozen=True)
class _Wrapper:
    flags: str = ""  # a pattern for the options that stand alone
    valued: str = ""  # and for those that take a value
    operands: int = 0  # before the command, such as a user


_TINI = _Wrapper("-[gsvw]+", "-[pe]")
_WRAPPERS = {
    **dict.fromkeys(("tini", "tini-static", "docker-init", "catatonit"), _TINI),
    **dict.fromkeys(("gosu", "su-exec", "setuidgid", "s6-setuidgid"), _Wrapper(operands=1)),
    # NVIDIA's script prints banners and checks, and then runs its arguments.
    **dict.fromkeys(("nvidia_entrypoint.sh", "nohup", "command"), _Wrapper()),
    "flock": _Wrapper("-[enosux]+|--nonblock", "-[Ew]|--timeout", 1),
    "exec": _Wrapper(valued="-a"),
    "time": _Wrapper("-[pv]"),
    "dumb-init": _Wrapper("-[cv]|--single-child|--verbose", "-r|--rewrite"),
    "setsid": _Wrapper("-[cfw]|--wait"),
    "nice": _Wrapper(r"-\d+", "-n|--adjustment"),
    "ionice": _Wrapper("-t", "-[cn]"),
    "stdbuf": _Wrapper(valued="-[ioe]|--input|--output|--error"),
    "timeout": _Wrapper("-v|--foreground|--preserve-status", "-[sk]|--signal|--kill-after", 1),
    "taskset": _Wrapper("-[ac]|--cpu-list", operands=1),
    "numactl": _Wrapper(
        "-l|--localalloc", "-[imNCp]|--(interleave|membind|cpunodebind|physcpubind|preferred)"
    ),
    "setpriv": _Wrapper("--(clear|keep|init)-groups|--no-new-privs", "--(re?[ug]id|groups|inh-caps)"),
    "env": _Wrapper("-i?|--ignore-environment", "-[uCS]|--unset|--chdir|--split-string"),
}
_PROJECT_TOOLS = ("uv", "poetry", "pipenv", "pdm", "pixi", "hatch")
_CONDA_RUN = _Wrapper("--no-capture-output|--live-stream", "-[np]|--name|--prefix")


def unwrapped(name: str, arguments: Arguments, state: State, tree: Tree) -> tuple[Arguments, State] | None:
    """Return the command that the program `name` starts and its surroundings, or None if it is no wrapper."""
    if name in CONDAS and arguments[:1] == ("run",):
        options, command = _split(name, _CONDA_RUN, arguments[1:])
        chosen = next((value for _, value in options if value != ""), "base")
        return command, conda_activated(chosen, state, tree)
    if name in _PROJECT_TOOLS and "run" in arguments:
        raise CannotFollow(f"its command lets `{name} run` choose an environment")
    if name not in _WRAPPERS:
        return None
    options, command = _split(name, _WRAPPERS[name], arguments)
    return _env(options, command, state) if name == "env" else (command, state)


def _split(name: str, wrapper: _Wrapper, arguments: Arguments) -> tuple[list[tuple[str, Value]], Arguments]:
    left, options = list(arguments), list[tuple[str, Value]]()
    while left and (word := left[0]) and word.startswith("-"):
        del left[0]
        if word == "--":
            break
        option, value = word.partition("=")[::2] if word.startswith("--") else (word[:2], word[2:])
        if re.fullmatch(wrapper.flags, word):
            options.append((word, ""))
        elif re.fullmatch(wrapper.valued, option):
            options.append((option, value or (left.pop(0) if left else "")))
        else:
            raise CannotFollow(f"its command gives {name} an option that gpuvet does not know")
    return options, tuple(left[wrapper.operands :])


def _env(options: list[tuple[str, Value]], command: Arguments, state: State) -> tuple[Arguments, State]:
    for option, value in options:
        if value is None or re.search(r"[$\\'\"]", value):
            return (None,), state
        if option in ("-u", "--unset"):
            state = state.without([value])
        elif option in ("-C", "--chdir"):
            state = replace(state, cwd=absolute(value, state))
        elif option in ("-S", "--split-string"):
            command = (*shlex.split(value), *command)
        else:
            state = state.without(state.variables).assign({"PATH": "/bin:/usr/bin"}, export=True)
    while command and (word := command[0]) and "=" in word:
        name, _, value = word.partition("=")
        command, state = command[1:], state.assign({name: value}, export=True)
    return command, state
