"""A cap on memory and processes: by cgroups below the caller's own, or else by watching /proc."""

import fcntl
import os
import secrets
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from gpuvet_lab import cgroups
from gpuvet_lab.process import LabError

PREFIX = "confined-gpuvet-"
CONTROLLERS = frozenset({"memory", "pids"})
# The file that is locked while a cgroup is in use. A confinement inside it locks the folder itself.
_IN_USE = "cgroup.procs"
_PAGE = os.sysconf("SC_PAGE_SIZE")


def default_memory() -> int:
    """Return 4096 MiB, or half of a smaller machine's memory."""
    return min(4096, os.sysconf("SC_PHYS_PAGES") * _PAGE // 2 >> 20)


@dataclass(frozen=True)
class Limits:
    memory_mib: int
    tasks: int = 4096
    """Processes and their threads."""

    def __str__(self) -> str:
        return f"{self.memory_mib} MiB and {self.tasks} processes"

    def write(self, group: Path) -> None:
        """Fill whichever of these files the cgroup has: that depends on its version, controllers and swap."""
        size = self.memory_mib << 20
        v1 = {"memory.limit_in_bytes": size, "memory.memsw.limit_in_bytes": size}
        v2 = {"memory.max": size, "memory.swap.max": 0}
        for name, value in (v1 | v2 | {"pids.max": self.tasks}).items():
            if (group / name).exists():
                (group / name).write_text(str(value))


class Cgroups:
    """The cgroups of one confinement. Each is locked while in use, which tells it from a leftover."""

    def __init__(self, limits: Limits) -> None:
        self.refusal: str | None = None
        self._locks: dict[Path, int] = {}
        name = PREFIX + secrets.token_hex(4)  # a pid is not unique across namespaces
        try:
            for parent in cgroups.own_with(CONTROLLERS, cgroups.hierarchies()):
                with _locked(parent):
                    _remove_leftovers(parent)
                    cgroups.create(parent / name)
                    self._locks[parent / name] = _lock(parent / name / _IN_USE)
                limits.write(parent / name)
        except (LabError, OSError) as error:
            self.refusal = str(error)
            self.remove()

    def join(self) -> None:
        for group in self._locks:
            (group / "cgroup.procs").write_text("0")

    def remove(self) -> None:
        while self._locks:
            group, lock = self._locks.popitem()
            cgroups.remove(group)
            os.close(lock)


def _lock(path: Path, flags: int = 0) -> int:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


@contextmanager
def _locked(path: Path, flags: int = 0) -> Iterator[None]:
    descriptor = _lock(path, flags)
    try:
        yield
    finally:
        os.close(descriptor)


def _remove_leftovers(parent: Path) -> None:
    for group in parent.glob(f"{PREFIX}*"):
        with suppress(BlockingIOError, FileNotFoundError), _locked(group / _IN_USE, fcntl.LOCK_NB):
            cgroups.remove(group)


def enforce(limits: Limits) -> str | None:
    """As PID 1, do a cgroup's job from one look at /proc. Return what was killed and why, if anything."""
    assert os.getpid() == 1, "anywhere else, this would kill the host's processes"
    sizes, tasks = {}, 0
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # it has ended since it was listed
            resident, of_files = map(int, (process / "statm").read_text().split()[1:3])
            tasks += (process / "task").stat().st_nlink - 2
            sizes[int(process.name)] = (resident - of_files) * _PAGE
    del sizes[1]
    with suppress(ProcessLookupError):
        if tasks > limits.tasks:
            os.kill(-1, signal.SIGKILL)
            return f"all were killed, since there were more than {limits.tasks} processes"
        if sum(sizes.values()) > limits.memory_mib << 20:
            os.kill(max(sizes, key=sizes.__getitem__), signal.SIGKILL)
            return f"the largest process was killed, since all took more than {limits.memory_mib} MiB"
    return None
