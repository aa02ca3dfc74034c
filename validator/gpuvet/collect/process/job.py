"""Which programs a command stands for here: behind `env`, `sh -c`, scripts and a version manager's shims."""

import contextlib
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePosixPath

from gpuvet.collect.files.budget import Budget, OutOfTime, UnreadableInput
from gpuvet.collect.files.environments import is_interpreter
from gpuvet.collect.files.launcher import UNKNOWN_LOADER_PATH, Launcher
from gpuvet.collect.files.shell.state import Arguments, History, Start, State
from gpuvet.collect.files.shell.syntax import CannotFollow
from gpuvet.collect.files.tree import DiskTree
from gpuvet.collect.process.supervise import execute
from gpuvet.model.process import Command, last_line

_SECONDS = 10
_LAUNCHERS = ("torchrun", "accelerate", "deepspeed", "vllm", "jupyter", "ipython", "pytest")
# How pip and uv start a console script whose interpreter's path will not do for a #! line.
_EXEC_LINE = re.compile(rb"#!/bin/sh\n('''exec' [^\n]+)\n")


@dataclass(frozen=True)
class JobProgram:
    path: str  # with its links, since a virtual environment's python is one
    environ: Mapping[str, str]
    is_python: bool = False


def programs_of(path: str, arguments: tuple[str, ...], environ: Mapping[str, str]) -> list[JobProgram]:
    """Return the Pythons that the command starts, or else the program that it ends with."""
    launcher, history = _LocalLauncher(environ), History()
    # What was seen before the script became too hard to follow still counts.
    with contextlib.suppress(CannotFollow, OutOfTime, UnreadableInput, OSError):
        state = State(environ, frozenset(environ), os.path.realpath("."))
        history = launcher.launch((path, *arguments), state).history
    last = [history.last] if history.last and history.last not in launcher.doubts else []
    chosen = _pythons(launcher, history) or last
    found = [JobProgram(start.typed, launcher.environs[start.typed], start.is_python) for start in chosen]
    return found or [JobProgram(path, environ)]


def _pythons(launcher: Launcher, history: History) -> list[Start]:
    """One that starts in a loop or under a condition counts too, unless the script chooses among several."""

    def may_have_changed(start: Start) -> bool:  # unpacking data or building a tool leaves packages alone
        doubt = launcher.doubts.get(start)
        return doubt is not None and (launcher.installs_packages or doubt == UNKNOWN_LOADER_PATH)

    pythons = [start for start in launcher.seen if start.is_python and not launcher.is_probe(start, history)]
    has_choice = len({start.typed for start in pythons if start not in history.started}) > 1
    return [s for s in pythons if (s in history.started or not has_choice) and not may_have_changed(s)]


class _LocalLauncher(Launcher):
    """Unlike an image's, these files can be run, and the environment is known."""

    def __init__(self, environ: Mapping[str, str]) -> None:
        super().__init__(DiskTree("/", Budget(_SECONDS)))
        self._given = environ
        self.environs: dict[str, dict[str, str]] = {}  # with which each program was last started

    def launch(self, words: Arguments, state: State) -> State:
        if not (words and (path := self.find(words[0], state))):
            return super().launch(words, state)
        values = {n: self._given.get(n) if value is None else value for n, value in state.environ.items()}
        environ = {name: value for name, value in values.items() if value is not None}
        if not (real := self.tree.real(path)) or not self.tree.content(real):  # a script
            if line := _EXEC_LINE.match(self.tree.settings(path)):
                return self.launch(("/bin/sh", "-c", os.fsdecode(line[1]), path, *words[1:]), state)
            if path := _behind_shim(PurePosixPath(path), environ):
                words = (path, *words[1:])
        if path:
            self.environs[path] = _as_python_sees(environ, words[1:])
        return super().launch(words, state)


def _behind_shim(script: PurePosixPath, environ: Mapping[str, str]) -> str | None:
    """pyenv and asdf choose the interpreter as they run, so it has to be asked."""
    if script.parent.name != "shims" or not (is_interpreter(script.name) or script.name in _LAUNCHERS):
        return None
    python = script if is_interpreter(script.name) else script.with_name("python")
    ending = execute(Command((str(python), "-c", "import sys; print(sys.executable)"), environ, _SECONDS))
    return last_line(ending.stdout) if ending.succeeded else None


def _as_python_sees(environ: dict[str, str], arguments: Arguments) -> dict[str, str]:
    letters = ""
    for word in arguments:
        if not (word and re.fullmatch(r"-[bBdEiIOPqsSuvx]+", word)):
            break
        letters += word
    if "E" in letters or "I" in letters:
        environ = {name: value for name, value in environ.items() if not name.startswith("PYTHON")}
    return environ | {"PYTHONNOUSERSITE": "1"} if "s" in letters or "I" in letters else environ
