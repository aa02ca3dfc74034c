import itertools
import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace

import pytest
from machines import EXIT_CODES, machine_in

from gpuvet.model.termination import log_line, read_log, read_message
from gpuvet_lab import small_images
from gpuvet_lab.cache import REPO
from gpuvet_lab.debian import is_debian

USER = 65532
ENTER = """
cd "$1"
mount --bind -o ro "$2" .gpuvet
mount --bind /dev/null dev/null
mount -t proc none proc
if [ -d volume ]; then mount --bind volume volume; fi
shift 2
exec "$@"
"""


@pytest.fixture(scope="session")
def portable(tmp_path_factory):
    if os.geteuid() or subprocess.run(["unshare", "--mount", "--pid", "--fork", "true"]).returncode:
        pytest.skip("needs root, and mount and PID namespaces")
    if not is_debian():
        pytest.skip("the images' glibc can be fetched only on Debian")
    folder = tmp_path_factory.mktemp("workloads") / "portable"
    subprocess.run([sys.executable, REPO / "portable/build.py", "--unpacked", folder], check=True)
    return folder


@pytest.fixture(scope="session")
def bare(portable):
    return small_images.bare()


@dataclass
class Result:
    verdict: str
    findings: list
    log: str
    contexts: list  # the index of the GPU of each context that was made

    @property
    def headline(self):
        return self.verdict if self.verdict == "Passed" else f"{self.verdict}: {self.cause.reason}"

    @property
    def cause(self):
        return self.findings[0]

    @property
    def step(self):
        return next((f.evidence["step"] for f in self.findings if "step" in f.evidence), None)

    @property
    def told(self):
        return [f"{f.severity} {f.reason}" for f in self.findings if "basis" not in f.evidence]

    @property
    def basis(self):
        (found,) = (f for f in self.findings if "basis" in f.evidence)
        return found.message

    @property
    def tail(self):
        return [line[2:] for line in self.log.splitlines() if line.startswith("| ")]


class Container:
    """An image's root on a simulated node, as NVIDIA's runtime and the operator's pod would set it up."""

    def __init__(self, folder, portable, image, node):
        self.root, self._portable, self._image = folder / "root", portable, image
        machine = machine_in(folder, **node)
        image.unpack(self.root)
        for target, source in machine.mounts.items():
            (self.root / target[1:]).parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir():
                shutil.copytree(source, self.root / target[1:], symlinks=True)
            else:
                shutil.copy(source, self.root / target[1:])
        shutil.copytree(machine.root, self.root / "machine", symlinks=True)
        calls = self.root / machine.call_log.relative_to("/")
        self._machine = replace(machine, call_log=calls)
        for name in (".gpuvet", "proc", "etc", "dev", "scratch", calls.parent):
            (self.root / name).mkdir(parents=True, exist_ok=True)
        for name in ("dev/null", "dev/termination-log", calls):
            (self.root / name).touch()
        for name in ("scratch", "dev/termination-log", calls):
            (self.root / name).chmod(0o777)
        subprocess.run(["/sbin/ldconfig", "-r", self.root], check=True, capture_output=True)

    def start(self, *args, env=None):
        """Run the probe as PID 1, offline and not as root."""
        outside = ("unshare", "--mount", "--net", "--pid", "--kill-child", "sh", "-ec", ENTER, "sh")
        entries = [
            f"{name}={value}" for name, value in {"HOME": "/", **self._image.env, **(env or {})}.items()
        ]
        inside = (shutil.which("unshare"), f"--root={self.root}", f"--setuid={USER}", f"--setgid={USER}")
        probe = ("/.gpuvet/gpuvet", "-m", "pod.workload", "--scratch=/scratch", "--root=/machine", *args)
        command = [*outside, self.root, self._portable, "env", "-i", *entries, *inside, *probe]
        return subprocess.run(command, capture_output=True, text=True, timeout=60)

    def record(self, covers, *command):
        """Start the command as the second run's other container does, and return the plan for the probe."""
        recorder = self._portable / "bin/recorder"
        cover = "".join(f"mount --bind {recorder} .{path}\n" for path in covers["files"])
        script = f'cd {self.root}\n{cover}mount --bind scratch .gpuvet-scratch\nexec "$@"'
        inside = ("unshare", f"--root={self.root}", f"--setuid={USER}", f"--setgid={USER}")
        (self.root / ".gpuvet-scratch").mkdir(exist_ok=True)
        outside = ("unshare", "--mount", "--net", "sh", "-ec", script, "sh")
        done = subprocess.run([*outside, *inside, *command], capture_output=True, timeout=60)
        assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")
        return {"record": "/scratch/command"}

    def validate(self, *args, env=None, last_timeout=20, steps=None, **plan):
        """Return the result, holding it to what the operator relies on."""
        plan["steps"] = [
            {"name": name, "command": words.split() if isinstance(words, str) else words, "timeout": 20}
            for name, words in (steps or {}).items()
        ]
        for last in plan["steps"][-1:]:
            last["timeout"] = last_timeout
        done = self.start(f"--plan={json.dumps({'seconds': 30} | plan)}", *args, env=env)
        assert not [line for line in done.stderr.splitlines() if "cannot be preloaded" not in line]
        report, digest = read_message((self.root / "dev/termination-log").read_text())
        report = read_log(done.stdout, digest) if digest else report
        assert done.stdout.splitlines()[-1] == log_line(report)
        assert done.returncode == EXIT_CODES[report.verdict]
        assert (report.verdict == "Failed") == any(f.severity == "error" for f in report.findings)
        assert (report.verdict == "Passed") == any("basis" in f.evidence for f in report.findings)
        contexts = [call.gpu for call in self._machine.calls() if call.kind == "context"]
        self._machine.call_log.write_text("")
        return Result(report.verdict, report.findings, done.stdout, contexts)


@pytest.fixture
def container(tmp_path, portable, bare):
    """Make a container of an image, on a node that is `healthy` but for these changes."""
    folders = (tmp_path / str(number) for number in itertools.count())
    umask = os.umask(0o022)
    yield lambda image=bare, **node: Container(next(folders), portable, image, node)
    os.umask(umask)
