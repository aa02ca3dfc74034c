"""Makes .venv from the lock file. It needs only Python 3.11 or newer."""

import importlib.util
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

REPO = Path(__file__).resolve().parents[1]
VENV, LOCK = REPO / ".venv", REPO / "requirements/dev.txt"
PYTHON = VENV / "bin/python"


def run(*command: str | Path) -> None:
    if status := subprocess.run(command, cwd=REPO, check=False).returncode:
        sys.exit(status)


def pip_wheel(scratch: Path) -> Path:
    """Find a pip to run straight from its wheel. Debian's Python comes without one."""
    if spec := importlib.util.find_spec("ensurepip"):
        folders = (Path(spec.origin or "").parent / "_bundled", *Path("/usr/share").glob("python*-wheels"))
        if wheels := [wheel for folder in folders for wheel in folder.glob("pip-*.whl")]:
            return wheels[0]
    sys.path.insert(0, str(REPO / "lab"))
    from gpuvet_lab.debian import is_debian, unpack

    if not is_debian():
        sys.exit("This Python has no ensurepip. Install your distribution's python3-venv package.")
    unpack(["python3-pip-whl"], scratch, dependencies=False)
    return next(scratch.rglob("pip-*.whl"))


def main() -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit(
            f"gpuvet needs Python 3.11 or newer, and {sys.executable} is older. Try make PYTHON=python3.12."
        )
    print("==> Installing the Python packages into .venv ...", file=sys.stderr, flush=True)
    if not PYTHON.exists():
        venv.create(VENV, symlinks=True)
    if not (VENV / "bin/uv").exists():
        pinned = next(line for line in LOCK.read_text().splitlines() if line.startswith("uv=="))
        with tempfile.TemporaryDirectory() as scratch:
            run(PYTHON, pip_wheel(Path(scratch)) / "pip", "install", "--quiet", pinned)
    install = (VENV / "bin/uv", "pip", "install", "--python", PYTHON, "--compile-bytecode")
    run(*install, "--quiet", "--requirement", LOCK)
    run(*install, "--quiet", "--no-deps", "--no-build-isolation", "--editable", ".", "--editable", "lab")


if __name__ == "__main__":
    main()
