"""Which programs an image's entrypoint and command are sure to start, and with which loader settings."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from gpuvet.collect.files.launcher import Launcher
from gpuvet.collect.files.loader import LoadedObject, Loader
from gpuvet.collect.files.shell.state import History, Start, State
from gpuvet.collect.files.shell.syntax import CannotFollow
from gpuvet.collect.files.tree import Tree
from gpuvet.model.programs import Binary
from gpuvet.model.text import plain
from gpuvet.rules.program.evidence import uses_cuda

_USUAL_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")
_MOST_PROGRAMS = 64


@dataclass(frozen=True)
class Followed:
    environ: Mapping[str, str]  # with the loader's variables as the programs get them
    cwd: str
    programs: tuple[str, ...] = ()  # real paths
    pythons: tuple[str, ...] = ()  # the interpreters among them, as they were typed
    unknown: str | None = None  # why these may not be all, as a clause


def follow(words: Sequence[str], tree: Tree, environ: Mapping[str, str], cwd: str) -> Followed:
    as_it_is = Followed(environ, cwd)
    if not words:
        return replace(as_it_is, unknown="it has no ENTRYPOINT or CMD")
    launcher, variables = Launcher(tree), {"PATH": _USUAL_PATH, **environ}
    try:
        end = launcher.launch(tuple(words), State(variables, frozenset(variables), cwd))
        if len(launcher.seen) > _MOST_PROGRAMS:
            raise CannotFollow(f"its command starts more than {_MOST_PROGRAMS} programs")
        if end.succeeded is False:
            raise CannotFollow("its command ends with an error unless it is given other settings")
    except CannotFollow as error:
        return replace(as_it_is, unknown=plain(str(error), 300))
    return _sure_of(launcher, end.history, as_it_is)


def _sure_of(launcher: Launcher, history: History, image: Followed) -> Followed:
    """A script's helpers, such as `cat`, do not count. The last program does, and any that may use CUDA."""
    users = [start for start in launcher.seen if _is_python(start) or _uses_cuda(start, launcher.tree)]
    wanted = list(dict.fromkeys(filter(None, (*users, history.last))))
    sure = [start for start in wanted if start in history.started and start not in launcher.doubts]
    main = next((start for start in reversed(sure) if start in users), sure[-1] if sure else None)
    # One scan has one loader.
    kept = [start for start in sure if main and start[2:] == main[2:]]
    whys = [_why_left_out(start, launcher, history) for start in wanted if start not in kept]
    if not history.last and (launcher.absent or not users):
        absent = launcher.absent and f"its command starts {launcher.absent[-1]}, which was not found"
        whys.append(absent or "its command does not settle on one program")
    return Followed(
        {**image.environ, **_loader_variables(main)} if main else image.environ,
        main.cwd if main and main.cwd != "/" else image.cwd,
        tuple(dict.fromkeys(start.path for start in kept)),
        tuple(dict.fromkeys(start.typed for start in kept if _is_python(start))),
        plain(whys[0], 300) if whys else None,
    )


def _why_left_out(start: Start, launcher: Launcher, history: History) -> str:
    if start in launcher.doubts:
        return f"its command starts {start.typed} after {launcher.doubts[start]}"
    if start in history.started:
        return f"its command starts {start.typed} with a loader's path of its own"
    return f"its command may not start {start.typed}, or may go on without it"


def _loader_variables(start: Start) -> dict[str, str]:
    return {"LD_LIBRARY_PATH": start.library_path, "LD_PRELOAD": start.preload}


def _is_python(start: Start) -> bool:
    return any(_PYTHON.fullmatch(posixpath.basename(path)) for path in (start.typed, start.path))


def _uses_cuda(start: Start, tree: Tree) -> bool:
    binary = tree.content(start.path)
    if not isinstance(binary, Binary):
        return True  # for all that can be told of a damaged file
    loader = Loader(tree, _loader_variables(start), start.cwd, injected=True)
    return any(uses_cuda(part.binary) for _, part in loader.closure(LoadedObject(start.path, binary), bool))
