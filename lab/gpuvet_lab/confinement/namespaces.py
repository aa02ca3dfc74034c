"""What a confined program sees of the host, and what root may still do there.

This guards against accidents. It does not hold a program that means to get out.
"""

import ctypes
import os
import resource
from collections.abc import Sequence
from pathlib import Path

_NEW_MOUNTS, _NEW_UTS, _NEW_IPC, _NEW_USER, _NEW_PID = 0x20000, 0x4000000, 0x8000000, 0x10000000, 0x20000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _PRIVATE = 1, 0x20, 0x1000, 0x4000, 0x40000
_PR_CAPBSET_DROP = 24
_CAPABILITIES_V3 = 0x20080522

DEVICES = ("null", "zero", "full", "random", "urandom", "tty")
SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", "/boot", "/opt", "/var/lib"),
    *("/sys", "/proc/sys", "/proc/sysrq-trigger", "/proc/bus", "/proc/irq"),
)
# No namespace holds these back. NVIDIA's libcuda uses the first two when root calls cuInit.
DROPPED = {
    "mknod": 27,
    "sys_module": 16,
    "sys_rawio": 17,
    "sys_boot": 22,
    "sys_time": 25,
    "sys_tty_config": 26,
}

_libc = ctypes.CDLL(None, use_errno=True)


def _check(result: int, what: str) -> None:
    if result:
        raise OSError(ctypes.get_errno(), f"cannot {what}: {os.strerror(ctypes.get_errno())}")


def unshare_pids() -> None:
    """Make the next child PID 1 of a new namespace. A user other than root keeps the same ids there."""
    user, group = os.geteuid(), os.getegid()
    if user:
        _check(_libc.unshare(_NEW_USER), "create a user namespace")
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    _check(_libc.unshare(_NEW_PID), "create a PID namespace")


def seal(writable: Sequence[Path]) -> None:
    """As the new PID 1, part from the host. `writable` stays so even inside a system folder."""
    _check(_libc.unshare(_NEW_MOUNTS | _NEW_UTS | _NEW_IPC), "create a mount namespace")
    _mount("none", "/", flags=_RECURSIVE | _PRIVATE)
    _mount("proc", "/proc", "proc")
    _replace_dev()
    if os.geteuid() == 0:
        _protect_system(writable)
    _drop_capabilities()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _mount(source: str | Path, target: str | Path, kind: str = "", flags: int = 0, options: str = "") -> None:
    words = map(os.fsencode, (source, target, kind))
    _check(_libc.mount(*words, ctypes.c_ulong(flags), options.encode()), f"mount {target}")


def _bind_read_only(source: str | Path, target: str | Path) -> None:
    _mount(source, target, flags=_BIND | _RECURSIVE)
    # In a user namespace, the kernel refuses a remount that would clear one of these.
    kept = os.statvfs(target).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
    _mount("none", target, flags=_REMOUNT | _BIND | _READ_ONLY | kept)


def _replace_dev() -> None:
    dev = Path("/dev")
    descriptor = os.open(dev, os.O_PATH)
    covered = Path(f"/proc/self/fd/{descriptor}")
    _mount("tmpfs", dev, "tmpfs", options="mode=755,size=1m")
    for name in DEVICES:
        (dev / name).touch()
        _bind_read_only(covered / name, dev / name)  # it still takes writes, but no chmod
    for name in ("pts", "shm"):
        (dev / name).mkdir()
    _mount("devpts", dev / "pts", "devpts", options="newinstance,ptmxmode=666")
    _mount(covered / "shm", dev / "shm", flags=_BIND | _RECURSIVE)  # TMPDIR may be there
    os.close(descriptor)
    links = {"ptmx": "pts/ptmx", "fd": "/proc/self/fd", "stdin": "fd/0", "stdout": "fd/1", "stderr": "fd/2"}
    for name, target in links.items():
        (dev / name).symlink_to(target)


def _protect_system(writable: Sequence[Path]) -> None:
    system = [path for path in map(Path, SYSTEM) if path.exists() and not path.is_symlink()]
    for folder in sorted({path.resolve() for path in writable if path.exists()}):
        if any(map(folder.is_relative_to, system)):
            _mount(folder, folder, flags=_BIND | _RECURSIVE)
    for path in system:
        _bind_read_only(path, path)
    os.chdir(Path.cwd())  # onto the new mounts


def _drop_capabilities() -> None:
    for name, number in DROPPED.items():
        _check(_libc.prctl(_PR_CAPBSET_DROP, ctypes.c_ulong(number)), f"drop CAP_{name.upper()}")
    # Another user has every capability in the new user namespace, and should have none.
    kept = 0 if os.geteuid() else ~sum(1 << number for number in DROPPED.values())
    header = (ctypes.c_uint32 * 2)(_CAPABILITIES_V3, 0)
    sets = (ctypes.c_uint32 * 6)()  # the low halves of three sets, then their high halves
    _check(_libc.capget(header, sets), "read the capabilities")
    for index in range(len(sets)):
        sets[index] &= kept >> 32 * (index // 3)
    _check(_libc.capset(header, sets), "drop capabilities")
