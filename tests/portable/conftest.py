import os
import shutil
import subprocess
import sys

import pytest

from gpuvet_lab.cache import REPO
from gpuvet_lab.debian import is_debian, unpacked
from gpuvet_lab.sim.build import zig_cc

NOBODY = 65534

# Stands in for the user's program: there is no shell in the root.
PROGRAM = r"""
#include <stdio.h>
#include <string.h>
#include <unistd.h>
int main(int count, char **words, char **environment) {
    if (!strcmp(words[1], "crash")) return *(volatile int *)words[count];
    if (!strcmp(words[1], "ids")) printf("%d %d\n", getppid(), getuid());
    if (!strcmp(words[1], "env")) for (; *environment; environment++) printf("%s%c", *environment, 0);
    return 0;
}
"""

# Mounts the root read-only, with /proc and a few devices, and then the folders that the test asks for.
ENTER = """
root=$1; mounts=$2; shift 2
mount --bind -o ro "$root" "$root"
for node in null urandom; do mount --bind /dev/$node "$root/dev/$node"; done
cd "$root"
eval "$mounts"
exec "$@"
"""


def build(target, *options):
    subprocess.run([sys.executable, REPO / "portable/build.py", target, *options], check=True)
    return target


@pytest.fixture(scope="session")
def one_file(tmp_path_factory):
    return build(tmp_path_factory.mktemp("portable") / "gpuvet")


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return build(tmp_path_factory.mktemp("portable") / "folder", "--unpacked")


@pytest.fixture(scope="session")
def bare_root(tmp_path_factory, one_file, folder):
    """Debian's libc6 and nothing else: no Python, no shell, no tar, no libz."""
    if os.geteuid() or subprocess.run(["unshare", "--mount", "--pid", "--fork", "true"]).returncode:
        pytest.skip("needs root, and mount and PID namespaces")
    if not is_debian():
        pytest.skip("the root's glibc can be fetched only on Debian")
    root = tmp_path_factory.mktemp("bare") / "root"
    shutil.copytree(unpacked("glibc", ["libc6"]), root, symlinks=True, ignore=shutil.ignore_patterns("gconv"))
    for name in ("lib", "lib64"):
        (root / name).symlink_to(f"usr/{name}")
    for name in ("dev", "proc", "tmp", "scratch", "machine", "home"):
        (root / name).mkdir()
    for name in ("null", "urandom"):
        (root / "dev" / name).touch()
    shutil.copy(one_file, root / "gpuvet")
    shutil.copytree(folder, root / "opt/copy")
    source = root.with_name("app.c")
    source.write_text(PROGRAM)
    zig_cc("-o", root / "app", source)
    for path in (root, *root.rglob("*")):
        if not path.is_symlink():
            path.chmod(path.stat().st_mode | 0o055 if path.stat().st_mode & 0o100 else 0o644)
    return root


@pytest.fixture
def contained(bare_root):
    """Run a command there offline, as PID 1 and as nobody, with exactly this environment."""

    def run(*words, env=None, mounts=("-t tmpfs none tmp",), proc=True, input=None):
        script = "".join(f"mount {mount}\n" for mount in (*mounts, *["-t proc none proc"] * proc))
        outside = (
            "unshare",
            "--mount",
            "--net",
            "--pid",
            "--kill-child",
            "sh",
            "-ec",
            ENTER,
            "sh",
            bare_root,
            script,
        )
        entries = [f"{name}={value}" for name, value in (env or {}).items()]
        inside = (shutil.which("unshare"), f"--root={bare_root}", f"--setuid={NOBODY}", f"--setgid={NOBODY}")
        command = [*outside, "env", "-i", *entries, *inside, *words]
        return subprocess.run(
            command, input=input, capture_output=True, text=True, errors="surrogateescape", timeout=60
        )

    return run
