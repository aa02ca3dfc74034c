"""Learning an image's ENTRYPOINT and CMD, which Kubernetes tells to nobody but the process that it starts.

Whatever the kernel starts, it enters either a loader or a static program. A container of the image that has
portable/recorder.c mounted over each of those can be given no command of ours, and runs none of the image's.
"""

import os
import posixpath
import re
import time
from collections.abc import Iterator
from pathlib import Path

from gpuvet.collect.files.binaries.elf import NotAProgram
from gpuvet.collect.files.tree import Entry, within
from gpuvet.model.covers import MOST_PATHS, Covers
from gpuvet.model.programs import Binary
from gpuvet.pod.workload.own_files import OwnFiles

_WAIT_SECONDS, _POLL_SECONDS = 3.0, 0.02  # the kubelet has started the recorder before us
_LONGEST_RECORD = 1 << 20
# The runtime, the driver or gpuvet mounts these, and no program of the image lies beneath them.
_NOT_OVER_A_PROGRAM = re.compile(
    r"/(proc|sys|dev|\.gpuvet[^/]*)(/.*)?|/etc/(hosts|hostname|resolv\.conf)|/run/\.containerenv"
)
_OF_THE_DRIVER = re.compile(r"nvidia|\.so\b")


def recorded_command(record: Path) -> tuple[str, ...] | None:
    until = time.monotonic() + _WAIT_SECONDS
    while not record.exists():
        if time.monotonic() > until:
            return None
        time.sleep(_POLL_SECONDS)
    with record.open("rb") as file:
        return tuple(map(os.fsdecode, file.read(_LONGEST_RECORD).split(b"\0")[:-1]))


def covers_for(tree: OwnFiles) -> Covers | None:
    """Return None if some of the image's code could still run."""
    # What lies beneath a volume cannot be seen from here, so it is hidden there too.
    mounts = sorted(mount for mount in tree.mounts if not _NOT_OVER_A_PROGRAM.fullmatch(mount))
    outer = [mount for mount in mounts if not any(within(mount, m) for m in mounts if m != mount)]
    folders = [mount for mount in outer if tree.entry(mount) is Entry.FOLDER]
    files = {mount for mount in outer if mount not in folders and not _OF_THE_DRIVER.search(mount)}
    try:
        for path in _ways_in(tree):
            files.add(path)
            if len(files) > MOST_PATHS:
                return None
    except OSError:  # a folder that may be entered, but not listed
        return None
    visible = (path for path in files if not any(within(path, folder) for folder in folders))
    covers = Covers(tuple(sorted(visible)), tuple(folders))
    return covers if covers.usable else None


def _ways_in(tree: OwnFiles) -> Iterator[str]:
    """Yield each loader, and each file that this user may run and that needs none."""
    folders = ["/"]
    while folders:
        folder = folders.pop()
        for name, entry in tree.children(folder):
            path = posixpath.join(folder, name)
            if not isinstance(entry, Entry) or not os.access(path, os.X_OK):
                continue
            if entry is Entry.FOLDER:
                folders.append(path)
            elif way := _way_into(path, tree):
                yield way


def _way_into(path: str, tree: OwnFiles) -> str | None:
    content = tree.content(path)
    if not isinstance(content, Binary):  # a script leads to one of the others; an unreadable file may not
        return None if content is None or isinstance(content, NotAProgram) else path
    if content.interpreter:
        return tree.real(posixpath.join(os.path.realpath("."), content.interpreter))
    is_library = not content.executable and (content.needed or ".so" in posixpath.basename(path))
    return None if is_library else path
