"""A node's two container runtimes: runc, wrapped so that containers see the simulated machine."""

import json
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from gpuvet_lab import state
from gpuvet_lab.image import base_root
from gpuvet_lab.sim import Machine
from gpuvet_lab.tools import cluster_program, debian_program

HANDLERS = ("runc", "nvidia")
KERNEL_PATHS = ("proc/driver", "proc/modules", "sys/bus/pci/devices", "sys/module", "sys/devices/system/node")


def wrapper(home: Path, handler: str) -> Path:
    return home / f"runtime-{handler}"


def write_wrappers(home: Path) -> None:
    for handler in HANDLERS:
        edit = [sys.executable, "-IS", Path(__file__).with_name("oci.py"), home / "plan.json", handler]
        wrapper(home, handler).write_text(
            "#!/bin/sh\n"
            f'case " $* " in *" create "*) {shlex.join(map(str, edit))} "$@" || exit ;; esac\n'
            f'exec {shlex.quote(str(cluster_program("runc")))} "$@"\n'
        )
        wrapper(home, handler).chmod(0o755)


def kernel_mounts(machine_root: Path, host_root: Path = Path("/")) -> list[str]:
    """Return the paths to cover with the machine's. Nothing can be created in /proc or /sys to mount on."""
    paths = [path for path in KERNEL_PATHS if (machine_root / path).exists()]
    if "sys/bus/pci/devices" in paths and not (host_root / "sys/bus/pci/devices").exists():
        paths.append("sys/bus")
    return [path for path in paths if (host_root / path).exists()]


def write_plan(home: Path, machine: Machine, allotments: Sequence[Machine]) -> None:
    """Give containers created from now on this machine. Each hook gets the root folder as its last word.

    `allotments` are the machine as it is for a container that requests one GPU, two, and so on.
    """
    binds = {path: machine.root / path for path in kernel_mounts(machine.root)}
    binds["proc/sys/kernel/random/boot_id"] = home / "boot_id"
    # A hook, because runc refuses mounts inside /proc. busybox has mount built in and starts fastest.
    script = "\n".join(
        f'mount -n -o bind {shlex.quote(str(source))} "$0"/{path}' for path, source in binds.items()
    )
    shell = [str(debian_program("busybox")), "sh", "-ec"]
    plan = {
        "kernel": [*shell, script],
        "refusing_hook": [*shell, 'printf "%s\\n" "$0" >&2; exit 1'],
        # Hooks run before the root turns read-only. This ldconfig is static, so it suits any image.
        "ldconfig": [str(base_root() / "usr/sbin/ldconfig"), "-r"],
        **_injection(machine),
        "allotments": [_injection(each) for each in allotments],
    }
    state.write(home / "plan.json", json.dumps(plan))


def _injection(machine: Machine) -> dict[str, object]:
    return {
        "refusal": machine.refusal,
        "refused_by_runtime": machine.refused_by_runtime,
        "env": machine.env,
        "mounts": [
            {
                "type": "bind",
                "source": str(source),
                "destination": str(target),
                "options": ["rbind", "rprivate", "rw" if Path(target).is_relative_to("/dev") else "ro"],
            }
            for target, source in sorted(machine.mounts.items())
        ],
    }
