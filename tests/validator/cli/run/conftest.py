import contextlib
import json
import os
import signal
import subprocess
import sys

import pytest

from gpuvet_lab.conda import conda_prefix
from gpuvet_lab.sim.build import zig_cc


@pytest.fixture(scope="session")
def bytecode(tmp_path_factory):
    """Spares each start the compiling of a checkout that keeps no bytecode."""
    return {"PYTHONPYCACHEPREFIX": str(tmp_path_factory.mktemp("bytecode")), "PYTHONDONTWRITEBYTECODE": ""}


class Runner:
    """`gpuvet run` in a folder of its own, with no terminal. It checks the machine only if given one."""

    def __init__(self, folder, env):
        self.folder, self.env, self.started = folder, env, []

    def words(self, *args, machine=None):
        check = f"--root={machine.root}" if machine else "--no-check"
        files = (f"--report={self.folder}/report.json", f"--termination-log={self.folder}/termination-log")
        return [sys.executable, "-m", "gpuvet", "run", check, *files, *map(str, args)]

    def start(self, *args, machine=None, env=None, before=(), **options):
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        options = {**streams, "start_new_session": True, "bufsize": 0, **options}
        env = self.env | (machine.host_env if machine else {}) | (env or {})
        words = [*before, *self.words(*args, machine=machine)]
        self.started.append(subprocess.Popen(words, cwd=self.folder, env=env, **options))
        return self.started[-1]

    def __call__(self, *args, input=None, **options):
        child = self.start(*args, **options)
        out, err = child.communicate(input, timeout=60)
        return subprocess.CompletedProcess(args, child.returncode, out, err)

    @property
    def report(self):
        report = json.loads((self.folder / "report.json").read_text())
        assert (report["verdict"] == "Failed") == any(f["severity"] == "error" for f in report["findings"])
        return report

    @property
    def cause(self):
        return self.report["findings"][0]

    def file(self, name, content, mode=0o755):
        path = self.folder / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        path.chmod(mode)
        return path

    def compile(self, name, source, *flags):
        zig_cc("-o", self.folder / name, self.file(f"{name}.c", source), *flags)
        return self.folder / name


@pytest.fixture
def run(tmp_path, bytecode):
    env = {name: value for name, value in os.environ.items() if not name.startswith("CUDA_")}
    runner = Runner(tmp_path, env | bytecode)
    yield runner
    for child in runner.started:
        with child, contextlib.suppress(ProcessLookupError):
            if child.poll() is None:
                os.killpg(child.pid, signal.SIGKILL)


@pytest.fixture(scope="session")
def with_strace():
    folder = conda_prefix("strace", ["strace"]) / "bin"
    if subprocess.run([folder / "strace", "true"], capture_output=True).returncode:
        pytest.skip("ptrace is not permitted here")
    return {"PATH": f"{folder}:{os.environ['PATH']}"}


@pytest.fixture(scope="session")
def as_pid_1():
    words = ("unshare", "--pid", "--kill-child", "--mount-proc")
    if subprocess.run([*words, "true"], capture_output=True).returncode:
        pytest.skip("needs root and PID namespaces")
    return words
