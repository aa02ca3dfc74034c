"""Which of the GPU's device nodes and settings this process was given."""

import errno
import os
import re
from pathlib import Path

from gpuvet.collect.host.files import children
from gpuvet.collect.host.isolate import CallTracker
from gpuvet.model.facts import Access, GuardedNode

_NODE = re.compile(r"nvidia(ctl|-uvm|[0-9]+)|dxg|nvmap")  # the last two are WSL's and Jetson's
_CONTAINER_FILES = (".dockerenv", "run/.containerenv", ".singularity.d")
# Opening /dev/nvidiaN wakes the GPU, which can take seconds. These two are enough to see a denial.
_CHEAP_TO_OPEN = ("nvidiactl", "nvidia-uvm")


def read_access(root: Path, all_gpus_requested: bool, watch: CallTracker) -> Access:
    nodes = [path for path in children(root / "dev") if _NODE.fullmatch(path.name)]
    return Access(
        device_nodes=tuple(f"/dev/{node.name}" for node in nodes),
        denied_nodes=tuple(f"/dev/{node.name}" for node in nodes if _is_denied(node, watch)),
        guarded_nodes=tuple(filter(None, map(_guarded, nodes))),
        all_gpus_requested=all_gpus_requested,
        cuda_visible_devices=os.environ.get("CUDA_VISIBLE_DEVICES"),
        in_container="NVIDIA_VISIBLE_DEVICES" in os.environ
        or any(os.path.lexists(root / m) for m in _CONTAINER_FILES),
        driver_capabilities=os.environ.get("NVIDIA_DRIVER_CAPABILITIES"),
    )


def _guarded(node: Path) -> GuardedNode | None:
    try:
        status = node.stat()
    except OSError:
        return None
    mode = status.st_mode & 0o777
    return None if mode & 0o006 == 0o006 else GuardedNode(f"/dev/{node.name}", f"{mode:04o}", status.st_gid)


def _is_denied(node: Path, watch: CallTracker) -> bool:
    if node.name not in _CHEAP_TO_OPEN:
        return not os.access(node, os.R_OK | os.W_OK)
    try:
        with watch(f"open(/dev/{node.name})"):
            os.close(os.open(node, os.O_RDWR))
    except OSError as error:
        return error.errno in (errno.EACCES, errno.EPERM)
    return False
