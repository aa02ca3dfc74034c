"""The image's own files, as seen from inside its container: the root, without what is mounted on it."""

import os
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

from gpuvet.collect.files.budget import Budget
from gpuvet.collect.files.tree import DiskTree, Entry, within

# containerd fills a VOLUME of the image with the image's files.
_VOLUME_OF_THE_IMAGE = re.compile(rb"/io\.containerd\.grpc\.v1\.cri/containers/\w+/volumes/")


def mount_points() -> frozenset[str]:
    rows = (line.split(b" ") for line in Path("/proc/self/mountinfo").read_bytes().split(b"\n") if line)
    escaped = (row[4] for row in rows if not _VOLUME_OF_THE_IMAGE.search(row[3]))
    points = (re.sub(rb"\\([0-7]{3})", lambda code: bytes([int(code[1], 8)]), each) for each in escaped)
    return frozenset(map(os.fsdecode, points)) - {"/"}


class OwnFiles(DiskTree):
    """Listings leave out volumes, the driver and our probe. The loader still finds their files by name."""

    def __init__(self, budget: Budget) -> None:
        super().__init__("/", budget)
        self.mounts = mount_points()

    def children(self, folder: str) -> Iterator[tuple[str, Entry | str | None]]:
        listed = super().children(folder)
        return ((name, entry) for name, entry in listed if posixpath.join(folder, name) not in self.mounts)

    def is_mounted(self, path: str) -> bool:
        return any(within(path, mount) for mount in self.mounts)
