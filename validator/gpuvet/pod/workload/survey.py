"""Reads all of the image's own files, and judges them as `gpuvet inspect` judges an image."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

from gpuvet.collect.files.budget import Budget, OutOfTime, UnreadableInput
from gpuvet.collect.files.command import Followed, follow
from gpuvet.collect.files.loader import Loader
from gpuvet.collect.files.scanner import Scanner
from gpuvet.diagnose.programs import this_machine
from gpuvet.model.facts import Facts
from gpuvet.model.programs import Kind, OwnLibcuda, Program
from gpuvet.model.reasons import Reason
from gpuvet.pod.workload.own_files import OwnFiles
from gpuvet.pod.workload.recording import covers_for
from gpuvet.rules.workload_files import Survey, command_matters, judge_files, unfinished

# Every distribution closes some folders here, and keeps no application in them.
_OF_THE_SYSTEM = re.compile(r"/(etc|run|var/(cache|log|spool|lib/(apt|private))|lost\+found)(/|$)")


def survey(
    command: Sequence[str] | None, facts: Facts, environ: Mapping[str, str], seconds: float, *, may_ask: bool
) -> Survey:
    """With `may_ask`, the result has covers if the verdict could turn on the command, which is not known."""
    try:
        tree, machine = OwnFiles(Budget(seconds)), this_machine(facts)
        followed = _followed(command, tree, environ)
        program, closed = _read(followed, tree)
        found = judge_files(program, machine, closed)
        if not may_ask:
            return found
        if not command_matters(program, found.report, machine):
            return replace(found, unknown_command=None)
        why = "it cannot be started without running some of its code"
        return replace(found, covers=covers_for(tree), unknown_command=why)
    except OutOfTime as error:
        return unfinished(Reason.TIMEOUT, str(error))
    except UnreadableInput as error:
        return unfinished(Reason.UNREADABLE_FILE, str(error))


def _followed(command: Sequence[str] | None, tree: OwnFiles, environ: Mapping[str, str]) -> Followed:
    cwd = os.path.realpath(".")
    if command is None:
        return Followed(environ, cwd, unknown="its command was not recorded")
    # The home folder is that of our pod's user, who may not be the image's.
    followed = follow(command, tree, {name: value for name, value in environ.items() if name != "HOME"}, cwd)
    if mounted := next(filter(tree.is_mounted, (*followed.programs, *followed.pythons)), None):
        return Followed(environ, cwd, unknown=f"its command starts {mounted}, which is not its own file")
    return followed


def _read(followed: Followed, tree: OwnFiles) -> tuple[Program, list[str]]:
    """Also return the places that are closed to this user."""
    scanner = Scanner("The image", Kind.IMAGE, Loader(tree, followed.environ, followed.cwd))
    program = scanner.of_tree(followed.programs, followed.pythons)
    denied = {path for path, _ in program.unreadable if not os.access(path, os.R_OK)} - {
        *program.unread_starts
    }
    return replace(
        program,
        libcuda=tuple(filter(_is_the_images, program.libcuda)),
        unreadable=tuple(item for item in program.unreadable if item[0] not in denied),
        unknown_command=followed.unknown,
        installs_packages=followed.installs_packages,
    ), sorted(path for path in denied if not _OF_THE_SYSTEM.match(path))


def _is_the_images(own: OwnLibcuda) -> bool:
    """The driver's libcuda is in the root by now, and the runtime has enabled a compat one if it meant to."""
    return own.on_path and (own.stub or own.file.note is not None or "compat" in own.file.real_path)
