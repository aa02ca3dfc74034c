"""The pod's user is often not the one that the image was built for."""

import contextlib
import os
import posixpath
import pwd
from collections.abc import Iterable, Mapping
from pathlib import Path


def user_site_bases(environ: Mapping[str, str]) -> list[str]:
    """Where `pip install --user` may have put packages. Without the image's USER, only PATH may tell."""
    folders = (folder.rstrip("/") for folder in os.get_exec_path(environ))
    on_path = (posixpath.dirname(folder) for folder in folders if folder.endswith("/.local/bin"))
    bases = [environ.get("PYTHONUSERBASE") or f"{environ.get('HOME', '')}/.local", *on_path]
    return [base for base in bases if os.path.isdir(f"{base}/lib")]  # noqa: PTH112 (Path raises if denied)


def step_environment(environ: Mapping[str, str], scratch: Path) -> dict[str, str]:
    """Programs expect a name, a home and a place for temporary files."""
    env = {}
    for name, usual, own in (("HOME", "", scratch / "home"), ("TMPDIR", "/tmp", scratch / "tmp")):
        if not os.access(environ.get(name) or usual, os.W_OK | os.X_OK):
            own.mkdir(exist_ok=True)
            env[name] = str(own)
    if "HOME" in env and (bases := user_site_bases(environ)):
        env["PYTHONUSERBASE"] = bases[0]
    try:
        pwd.getpwuid(os.getuid())
    except KeyError:  # Python's getpass.getuser, which torch calls, then needs the variable
        env["USER"] = environ.get("USER") or "gpuvet"
    return env


def denied_path(environ: Mapping[str, str], commands: Iterable[str]) -> str | None:
    """Return a place where the image looks for programs or libraries, and this user may not."""
    lists = (environ.get(name, "") for name in ("PATH", "LD_LIBRARY_PATH", "PYTHONPATH", "HOME"))
    folders = [
        *(folder for each in lists for folder in each.split(os.pathsep) if folder),
        os.path.realpath("."),
    ]
    # A virtual environment's python is a link, often into /root.
    programs = [posixpath.join(folder, name) for name in commands for folder in os.get_exec_path(environ)]
    for path in (*(f"{folder}/." for folder in folders), *programs):
        with contextlib.suppress(OSError):
            try:
                os.stat(path)  # noqa: PTH116 (Path would drop the dot, which tests permission to enter)
            except PermissionError:
                return path.removesuffix("/.")
    return None
