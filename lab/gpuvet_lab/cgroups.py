"""The lab's own cgroups, under v1, the hybrid layout or v2."""

import errno
from collections.abc import Set
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gpuvet_lab.process import LabError, wait_for

MOUNTS = Path("/sys/fs/cgroup")
NEEDED = {"cpu", "memory", "pids"}
# Where a node's daemons live: under v2, a cgroup that has children cannot hold processes.
DAEMONS = "system"


@dataclass(frozen=True)
class Hierarchy:
    kind: str
    options: str
    mount: Path
    own: Path
    """The caller's cgroup."""


def parse_hierarchies(mountinfo: str, membership: str) -> list[Hierarchy]:
    """Join the text of /proc/self/mountinfo and /proc/self/cgroup."""
    groups = [line.split(":", 2)[1:] for line in membership.splitlines()]
    found = {}
    for line in mountinfo.splitlines():
        fields = line.split()
        root, mount, kind, flags = fields[3], Path(fields[4]), fields[-3], fields[-1].split(",")
        if kind not in ("cgroup", "cgroup2") or not mount.is_relative_to(MOUNTS):
            continue
        for names, path in groups:
            matches = not names if kind == "cgroup2" else names.split(",")[0] in flags
            if matches and Path(path).is_relative_to(root):
                found[mount] = Hierarchy(kind, names or "rw", mount, mount / Path(path).relative_to(root))
    return list(found.values())


def hierarchies() -> list[Hierarchy]:
    return parse_hierarchies(Path("/proc/self/mountinfo").read_text(), Path("/proc/self/cgroup").read_text())


def parents(found: list[Hierarchy]) -> list[Path]:
    """Return where the lab makes its cgroup in each hierarchy."""
    if [hierarchy.kind for hierarchy in found] == ["cgroup2"]:
        return [_delegating_ancestor(found[0])]
    if missing := NEEDED - {name for hierarchy in found for name in hierarchy.options.split(",")}:
        raise LabError(f"no cgroup hierarchy is mounted for {', '.join(sorted(missing))}")
    return [hierarchy.own for hierarchy in found]


def own_with(controllers: Set[str], found: list[Hierarchy]) -> list[Path]:
    """Return the caller's own cgroups whose children would have these controllers."""
    groups, missing = [], set(controllers)
    for hierarchy in found:
        is_v2 = hierarchy.kind == "cgroup2"
        offered = _words(hierarchy.own / "cgroup.subtree_control") if is_v2 else hierarchy.options.split(",")
        if missing.intersection(offered):
            groups.append(hierarchy.own)
            missing.difference_update(offered)
    if missing:
        raise LabError(f"this process's cgroup does not delegate {' or '.join(sorted(missing))}")
    return groups


def _delegating_ancestor(unified: Hierarchy) -> Path:
    # The caller's own cgroup holds processes, so it cannot pass controllers down. Enabling them
    # further up would change the host, so take the nearest cgroup that already does.
    for group in (unified.own, *unified.own.parents):
        if group.is_relative_to(unified.mount) and NEEDED.issubset(_words(group / "cgroup.subtree_control")):
            return group
    raise LabError(
        "no cgroup above this process delegates the cpu, memory and pids controllers; "
        "run the command under `systemd-run --scope --property=Delegate=yes`"
    )


def _words(file: Path) -> list[str]:
    return file.read_text().split()


def create(group: Path) -> None:
    group.mkdir()
    if not (group / "cgroup.controllers").exists():
        # A v1 cpuset starts empty, and takes no process until it is filled.
        for name in ("cpuset.cpus", "cpuset.mems"):
            if (group / name).exists():
                (group / name).write_text((group.parent / name).read_text())


def delegate(group: Path) -> None:
    """Pass every v2 controller on to the children of a cgroup that holds no process."""
    available = group / "cgroup.controllers"
    if available.exists() and (names := _words(available)):
        (group / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in names))


def move_to_daemons(group: Path) -> None:
    create(group / DAEMONS)
    for pid in _words(group / "cgroup.procs"):
        with suppress(ProcessLookupError):  # it has ended since it was listed
            (group / DAEMONS / "cgroup.procs").write_text(pid)
    delegate(group)


def remove(group: Path) -> None:
    """Remove a cgroup and those below it, waiting for their dying processes to go."""

    def removed(folder: Path) -> bool:
        try:
            if not all(removed(child) for child in folder.iterdir() if child.is_dir()):
                return False
            folder.rmdir()
        except OSError as error:
            if error.errno not in (errno.EBUSY, errno.ENOENT):
                raise
            return error.errno == errno.ENOENT
        return True

    wait_for(f"the processes in {group} to end", lambda: removed(group), timeout=30)
