"""Runs the packed suite on a simulated machine."""

import contextlib
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from gpuvet_lab.sim import Machine, materialize
from gpuvet_lab.sim.profile import Profile

# One GPU, as most rented machines have, and a compat library for that step to find.
REHEARSAL = {"gpus": {"count": 1}, "container": {"unused": ["compat"]}}


@contextlib.contextmanager
def open_machine(profile: Profile) -> Iterator[Machine]:
    """Make a machine that the pod's user can reach, which TMPDIR and pytest's folders need not allow."""
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:
        yield materialize(profile, folder)


def rehearse(archive: Path, machine: Machine, *args: str) -> subprocess.CompletedProcess[str]:
    # The Python behind the virtual environment, so that whatever the archive lacks is missed.
    python = str(Path(sys.executable).resolve())
    return machine.run(python, str(archive), f"--root={machine.root}", *args)
