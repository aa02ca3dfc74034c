"""Follows a command through an image's files: through PATH, `#!` lines, wrappers and shells, to programs."""

import posixpath
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from gpuvet.collect.files.shell.activation import printed_hook
from gpuvet.collect.files.shell.builtins import absolute
from gpuvet.collect.files.shell.interpreter import Shell
from gpuvet.collect.files.shell.parser import BadSyntax, parse
from gpuvet.collect.files.shell.state import Arguments, History, Start, State, Value
from gpuvet.collect.files.shell.syntax import Block, CannotFollow, Node
from gpuvet.collect.files.tree import Entry, Tree
from gpuvet.collect.files.wrappers import unwrapped
from gpuvet.model.programs import Binary

MOST_STEPS, DEEPEST, LONGEST_SCRIPT = 10_000, 64, 64 << 10
_SHELLS = ("sh", "bash", "dash", "ash")
UNKNOWN_LOADER_PATH = "a change to the loader's path that gpuvet could not follow"
_PACKAGE_TOOLS = re.compile(r"pip[\d.]*|uv|poetry|conda|(micro)?mamba")
_INSTALLERS = re.compile(
    r"ldconfig|update-alternatives|apt(-get)?|dpkg|yum|dnf|rpm|c?make|ninja|nvcc|cargo|gcc|g\+\+|"
    r"tar|unzip|rsync|git"
)
_ABOUT_ITSELF = ("--version", "-V", "--help", "-h")
_ONLY_ASKS = (*_ABOUT_ITSELF, "list", "freeze", "show", "info", "rev-parse", "describe", "log", "status")
_MOST_NAMES = 64  # looked up among one program's arguments
_FILE_TOOLS = re.compile("cp|mv|ln|rm|install|tee|sed|curl|wget|aws|gsutil|patchelf")
_OF_PROGRAMS = re.compile(r"\.so\b|(^|/)(s?bin|lib(64)?|cuda[^/]*)(/|$)")


class Launcher:
    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.seen: dict[Start, dict[str, Value]] = {}  # on any way through the scripts, with its variables
        self.doubts: dict[Start, str] = {}  # why the loader may not do as it would with the image's files
        self.absent: list[str] = []  # commands that the image lacks
        self.handed: dict[str, Start] = {}  # files named in the arguments of a program, which may start them
        self.installs_packages = False
        self.reads_status = False  # a script has `$?`, so it may go on after a program has failed
        self._working: set[Start] = set()
        self._steps = self._depth = 0

    def is_probe(self, start: Start, history: History) -> bool:
        """Whether a script starts it only on the way to another, for its version, `python -c` or pip."""
        return start not in self._working and start != history.last

    @contextmanager
    def step(self) -> Iterator[None]:
        self.tree.budget.tick()
        self._steps, self._depth = self._steps + 1, self._depth + 1
        if self._steps > MOST_STEPS or self._depth > DEEPEST:
            raise CannotFollow("its command's scripts are too long or too deeply nested")
        yield
        self._depth -= 1

    def find(self, name: Value, state: State) -> Value:
        """Return the file of this name, with its links unresolved."""
        path = "" if name and "/" in name else state.get("PATH")
        if not name or path is None:
            return None
        for folder in path.split(":"):
            self.tree.budget.lookup()
            if not (place := absolute(posixpath.join(folder, name), state)):
                return None
            if (real := self.tree.real(place)) and self.tree.entry(real) is Entry.FILE:
                return place if ".." in place else posixpath.normpath(place)
        return None

    def script(self, path: Value) -> Node:
        text = self.tree.settings(path) if path else b""
        if not text or len(text) > LONGEST_SCRIPT or b"\0" in text:
            raise CannotFollow(f"its command reads {path or 'a script'}, which gpuvet could not")
        return self.parsed(text.decode(errors="surrogateescape"), path or "")

    def parsed(self, text: str, name: str) -> Node:
        self.reads_status |= "$?" in text
        try:
            return parse(text)
        except BadSyntax as line:
            raise CannotFollow(f"gpuvet could not parse line {line} of {name}") from None

    def launch(self, words: Arguments, state: State) -> State:
        if not words:  # a wrapper with nothing to start
            return state.printing(None)
        if (word := words[0]) is None:
            raise CannotFollow("its command starts a program whose name is known only at run time")
        with self.step():
            name, path = posixpath.basename(word), self.find(word, state)
            if hook := printed_hook(path or "", words[1:]):
                return state.printing(hook)
            real = path and self.tree.real(path)
            is_elf = bool(real and self.tree.content(real))
            own = self._started(real, path, state) if real and path and is_elf else state
            if inner := unwrapped(name, words[1:], own, self.tree):
                return state.after(self.launch(*inner))
            if name in _SHELLS:
                return state.after(self._shell(name, words[1:], own))
            if path and not is_elf:
                own = self._interpreted(path, words[1:], own)
            elif not path:
                self.absent.append(word)
                own = replace(own, history=replace(own.history, last=None))
            elif start := own.history.last:
                self._note_arguments(start, words[1:], own)
            tool, arguments = ("pip", words[3:]) if words[1:3] == ("-m", "pip") else (name, words[1:])
            if self._changes_programs(tool, arguments, state):
                self.installs_packages |= _PACKAGE_TOOLS.fullmatch(tool) is not None
                own = replace(own, history=replace(own.history, changed_by=tool))
            return state.after(own if path and not is_elf else own.printing(None).ending(None))

    def _started(self, real: str, typed: str, state: State) -> State:
        environ, history = state.environ, state.history
        library_path, preload = (environ.get(name, "") for name in ("LD_LIBRARY_PATH", "LD_PRELOAD"))
        # An empty entry, as `LD_LIBRARY_PATH=/x:$LD_LIBRARY_PATH` often leaves, is the current folder.
        relative = (
            any(not entry.startswith("/") for entry in library_path.split(":")) if library_path else False
        )
        start = Start(real, typed, library_path or "", preload or "", (relative and state.cwd) or "/")
        self.seen[start] = environ
        if library_path is None or preload is None or (relative and not state.cwd):
            self.doubts[start] = UNKNOWN_LOADER_PATH
        elif history.changed_by:
            self.doubts[start] = f"{history.changed_by}, which may change what it loads"
        started = tuple(dict.fromkeys((*history.started, start)))
        return replace(state, history=replace(history, started=started, last=start))

    def _note_arguments(self, start: Start, arguments: Arguments, state: State) -> None:
        first, *_ = *arguments[arguments[:1] == ("-m",) :], ""
        is_chore = first == "-c" or _PACKAGE_TOOLS.fullmatch(posixpath.basename(first or ""))
        if first not in _ABOUT_ITSELF and not (start.is_python and is_chore):
            self._working.add(start)
        for name in re.findall(r"[\w./+-]+", " ".join(filter(None, arguments)))[:_MOST_NAMES]:
            if path := self.find(name, state):
                self.handed[path] = start

    def _changes_programs(self, name: str, arguments: Arguments, state: State) -> bool:
        if _FILE_TOOLS.fullmatch(name):
            places = (self.tree.real(place) for word in arguments if (place := absolute(word, state)))
            return any(word is None or _OF_PROGRAMS.search(word) for word in arguments) or any(
                isinstance(self.tree.content(real), Binary)
                for real in places
                if real and self.tree.entry(real) is Entry.FILE
            )
        only_asks = bool(arguments) and arguments[0] in _ONLY_ASKS
        return bool(_INSTALLERS.fullmatch(name) or _PACKAGE_TOOLS.fullmatch(name)) and not only_asks

    def _interpreted(self, path: str, arguments: Arguments, state: State) -> State:
        line = self.tree.settings(path)[:256].partition(b"\n")[0].decode(errors="surrogateescape")
        interpreter = line.removeprefix("#!").split(None, 1) if line.startswith("#!") else []
        if not interpreter and not path.endswith(".sh"):
            raise CannotFollow(
                f"its command starts {path}, which is neither ELF nor a script that gpuvet can read"
            )
        return self.launch((*map(str.strip, interpreter or ["sh"]), path, *arguments), state)

    def _shell(self, name: str, arguments: Arguments, parent: State) -> State:
        left, letters = list(arguments), ""
        while left and (option := left[0]) and option[0] in "-+":
            del left[0]
            if option in ("-", "--"):
                break
            letters += option if option[1:2] != "-" else "l" * (option == "--login")
            left = left[option[-1] in "oO" and option[1] != "-" :]
        environ = parent.environ
        state = State(
            environ, frozenset(environ), parent.cwd, export_all="a" in letters, history=parent.history
        )
        if not left or "s" in letters:
            raise CannotFollow("its command is a shell that waits for input")
        if {"l", "i"} & set(letters):
            raise CannotFollow("its command is a shell that reads the user's profile first")
        if "c" not in letters:
            path = absolute(left[0], state)
            script, own, rest = self.script(path), left[0], left[1:]
        elif left[0] is None or len(left[0]) > LONGEST_SCRIPT:
            raise CannotFollow(f"its command gives {name} a script that gpuvet could not read")
        else:
            script, own, rest = self.parsed(left[0], f"`{name} -c`"), (*left, name)[1], left[2:]
        if name == "bash" and state.get("BASH_ENV") != "":
            script = Block((parse('. "$BASH_ENV"'), script))
        return Shell(self).run(
            script, replace(state, script=own or "", source=own or "", arguments=tuple(rest))
        )
