"""Whether this machine can run kubelets."""

import os
import shutil
import sys
from pathlib import Path

from gpuvet_lab import cgroups
from gpuvet_lab.cache import CACHE, REPO
from gpuvet_lab.debian import is_debian
from gpuvet_lab.process import SYSTEM_PATH, LabError, run

NODE_PRIVATE = ("/run", "/var/lib", "/var/log")


def why_unavailable() -> str | None:
    """Return why the lab cannot run here, or None if it can."""
    if sys.platform != "linux":
        return "kubelets need Linux"
    if os.geteuid() != 0:
        return "kubelets need root"
    if not is_debian():
        return "the lab takes containerd and etcd from Debian, and this host is not Debian"
    for program in ("unshare", "nsenter", "setpriv", "setsid", "mount", "apt-get"):
        if not shutil.which(program, path=SYSTEM_PATH):
            return f"{program} is not installed"
    for path in (REPO, CACHE, Path(sys.executable).resolve()):
        for folder in NODE_PRIVATE:
            if path.is_relative_to(folder):
                return f"each node has its own {folder}, which would hide {path}"
    try:
        namespaces = ("--pid", "--fork", "--mount-proc", "--net", "--uts", "--ipc", "--cgroup")
        run("unshare", *namespaces, "true", env={"PATH": SYSTEM_PATH})
    except LabError as error:
        return f"this process may not create namespaces ({str(error).splitlines()[-1]})"
    try:
        for parent in cgroups.parents(cgroups.hierarchies()):
            if not os.access(parent, os.W_OK):
                return f"the cgroup {parent} is read-only"
    except LabError as error:
        return str(error)
    if not Path("/dev/kmsg").exists():
        return "the kubelet needs /dev/kmsg"
    return None
