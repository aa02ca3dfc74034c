"""The folder that describes the running lab, and the lock that lets only one run."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gpuvet_lab import cgroups
from gpuvet_lab.cache import REPO

STATE = REPO / ".lab"
KEEPER_PID = STATE / "keeper.pid"
INIT_PID = STATE / "init.pid"
CGROUPS = STATE / "cgroups"
KUBECONFIG = STATE / "kubeconfig"
PKI = STATE / "pki"
LOGS = STATE / "logs"
NODES = STATE / "nodes"
READY = STATE / "ready"
CGROUP_PREFIX = "gpuvet-lab-"


@contextmanager
def try_lock() -> Iterator[int | None]:
    """Yield the lock's descriptor, or None if a lab holds it. A child that inherits it keeps it held."""
    # The checkout's folder is locked, so there is no lock file to leave behind or to go stale.
    descriptor = os.open(REPO, os.O_RDONLY | os.O_DIRECTORY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            locked = True
        except BlockingIOError:
            locked = False
        yield descriptor if locked else None
    finally:
        os.close(descriptor)


def is_running() -> bool:
    with try_lock() as lock:
        return lock is None


def write(path: Path, text: str) -> None:
    """Write a file that another process may be waiting for: it appears whole."""
    partial = path.with_name(path.name + ".new")
    partial.write_text(text)
    partial.replace(path)


def lab_cgroups() -> list[Path]:
    return [Path(line) for line in CGROUPS.read_text().splitlines()] if CGROUPS.exists() else []


def clear() -> None:
    """Remove what outlives the lab's processes. The caller holds the lock."""
    for group in lab_cgroups():
        if group.is_relative_to(cgroups.MOUNTS) and group.name.startswith(CGROUP_PREFIX):
            cgroups.remove(group)
    if STATE.exists():
        shutil.rmtree(STATE)
