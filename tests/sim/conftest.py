import json
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from gpuvet_lab.nvidia import private_dev
from gpuvet_lab.sim import load_profile, materialize


@pytest.fixture
def simulated(tmp_path_factory):
    def make(name="healthy", **overrides):
        return materialize(load_profile(name, overrides), tmp_path_factory.mktemp("machine"))

    return make


@pytest.fixture
def client():
    """The command that evaluates a snippet with the names of client.py and pynvml."""
    return lambda snippet: [
        sys.executable,
        str(Path(__file__).with_name("client.py")),
        textwrap.dedent(snippet),
    ]


@pytest.fixture
def ask(client):
    """Evaluate a snippet on a simulated machine."""

    def evaluate(machine, snippet, **env):
        result = machine.run(*client(snippet), env=env)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return evaluate


@pytest.fixture
def ask_real(client):
    """Evaluate a snippet where NVIDIA's real libraries may load."""

    def evaluate(snippet, **env):
        settings = [f"{name}={value}" for name, value in env.items()]
        return json.loads(subprocess.check_output(private_dev(["env", *settings, *client(snippet)])))

    return evaluate
