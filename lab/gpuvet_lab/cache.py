"""Where the lab keeps what is slow to download or build, and how an entry is made exactly once."""

import fcntl
import hashlib
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

REPO = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("GPUVET_LAB_CACHE") or REPO / ".cache").resolve()


@contextmanager
def step(what: str) -> Iterator[None]:
    """Show a long step and its duration on stderr."""
    print(f"==> {what} ...", file=sys.stderr, flush=True)
    started = time.monotonic()
    yield
    print(f"    done in {time.monotonic() - started:.0f} s", file=sys.stderr, flush=True)


def cached(name: str, inputs: str, what: str, build: Callable[[Path], None]) -> Path:
    """Return the folder that `build` fills for these inputs, building it unless a finished one exists."""
    folder = CACHE / f"{name}-{hashlib.sha256(inputs.encode()).hexdigest()[:12]}"
    finished = folder.with_name(folder.name + ".done")
    CACHE.mkdir(parents=True, exist_ok=True)
    with folder.with_name(folder.name + ".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (finished.exists() and folder.is_dir()):
            # Built in place, because conda prefixes and virtual environments cannot be moved.
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            with step(what):
                build(folder)
            finished.touch()
    return folder
