"""The archive's `__main__.py`: unpacks it, runs the suite and cleans up.

An old Python must be able to parse this file, so that it can say that it is too old.
"""

import os
import signal
import stat
import sys
import tempfile
import zipfile
from pathlib import Path

_OLDEST_PYTHON = (3, 11)


def _suits(place: Path) -> bool:
    """Programs must run from there, and the pod's user must be able to get there."""
    if not os.access(place, os.W_OK) or os.statvfs(place).f_flag & os.ST_NOEXEC:
        return False
    return all(folder.stat().st_mode & stat.S_IXOTH for folder in (place, *place.parents))


def launch() -> int:
    if sys.version_info < _OLDEST_PYTHON:
        sys.stderr.write("The hardware suite needs Python 3.11 or newer.\n")
        return 2
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it is ignored, every command seems to exit with 0
    os.umask(0o022)
    places = (Path(name).resolve() for name in (tempfile.gettempdir(), "/tmp", "/var/tmp", "/dev/shm"))
    place = next(filter(_suits, places), None)
    with tempfile.TemporaryDirectory(prefix="gpuvet-hardware-", dir=place) as name:
        folder = Path(name).resolve()
        with zipfile.ZipFile(Path(__file__).parent) as archive:
            archive.extractall(folder)
        for path in (folder, *folder.glob("programs/*")):
            path.chmod(0o755)
        sys.path.insert(0, str(folder / "lib"))
        from gpuvet_lab.hardware.suite.main import main

        return main(folder)


if __name__ == "__main__":
    sys.exit(launch())
