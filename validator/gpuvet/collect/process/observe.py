"""What /proc and the cgroup show of a running command."""

import os
import re
import threading
from collections.abc import Iterator
from pathlib import Path

from gpuvet.collect.host.files import children, read_text

LIBCUDA = re.compile(r"libcuda\.so[.\d]*")
_MAPPED = re.compile(rf" (/.*/{LIBCUDA.pattern})(?: \(deleted\))?$", re.MULTILINE)
_MOST_PROCESSES = 256
_FIRST_PAUSE, _LONGEST_PAUSE = 0.001, 2.0


class LibcudaWatch(threading.Thread):
    """Polls the command's processes for a mapped libcuda, at growing intervals, until it finds one.

    It is a thread because reading the maps of a process that is stuck in the driver can block.
    """

    def __init__(self, pid: int) -> None:
        super().__init__(daemon=True)
        self.seen: tuple[str, ...] = ()
        self._pid = pid
        self._ended = threading.Event()

    def run(self) -> None:
        if os.path.realpath("/proc/self") != f"/proc/{os.getpid()}":  # another PID namespace's
            return
        pause = _FIRST_PAUSE
        while not self.seen and not self._ended.wait(pause):
            maps = (read_text(process / "maps", 16 << 20) for process in self._process_tree())
            found = (path for text in maps if "/libcuda." in text for path in _MAPPED.findall(text))
            self.seen = tuple(dict.fromkeys(found))
            pause = min(pause * 1.2, _LONGEST_PAUSE)

    def _process_tree(self) -> Iterator[Path]:
        pids = [str(self._pid)]
        for pid in pids:
            yield Path("/proc", pid)
            for thread in children(Path("/proc", pid, "task")):
                pids += read_text(thread / "children").split()[: _MOST_PROCESSES - len(pids)]

    def close(self) -> None:
        self._ended.set()
        self.join(1)


def oom_kills(root: Path = Path("/")) -> int:
    """Count the OOM killer's victims in our cgroup so far; 0 where that cannot be read."""
    top = root / "sys/fs/cgroup"
    places = []
    for line in read_text(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        # Without a cgroup namespace the path is the host's, while the container's own group is at the top.
        if "memory" in controllers.split(","):
            places += [top / "memory" / folder / "memory.oom_control" for folder in (path.lstrip("/"), "")]
        elif not controllers:
            places += [top / folder / "memory.events" for folder in (path.lstrip("/"), "")]
    counts = (re.search(r"^oom_kill (\d+)$", read_text(place), re.MULTILINE) for place in places)
    return next((int(count[1]) for count in counts if count), 0)
