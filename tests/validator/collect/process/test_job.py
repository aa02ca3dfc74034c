import shutil
import sys
from pathlib import Path

import pytest

from gpuvet.collect.process.job import programs_of
from gpuvet.collect.process.program import locate

SCRIPTS = {
    "venv/bin/torchrun": "#!{here}/venv/bin/python\nimport torch\n",
    "venv/bin/accelerate": "#!/bin/sh\n'''exec' \"{here}/venv/bin/python\" \"$0\" \"$@\"\n' '''\nf(a)\n",
    "train.py": "#!/usr/bin/env python\n",
    "unbuffered.py": "#!/usr/bin/env -S PYTHONPATH=/b python -u\n",
    "job.sh": '#!/bin/sh\nset -e\nexport PYTHONPATH=/b\npython train.py "$@"\necho done\n',
    "shims/python": "#!/bin/sh\necho {here}/venv/bin/python\n",
}


@pytest.fixture
def programs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in SCRIPTS.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text.format(here=tmp_path))
        (tmp_path / name).chmod(0o755)
    (tmp_path / "venv/bin/python").symlink_to(sys.executable)
    (tmp_path / "other").mkdir()
    (tmp_path / "other/python").symlink_to(sys.executable)
    environ = {"PATH": f"{tmp_path}/venv/bin:/usr/bin:/bin", "PYTHONPATH": "/a"}
    return lambda name, *arguments: programs_of(locate(name, environ).path, arguments, environ)


@pytest.mark.parametrize(
    ("argv", "python_path"),
    [
        (("python", "train.py"), "/a"),
        (("venv/bin/python", "-u", "-I", "train.py"), None),
        (("torchrun", "train.py"), "/a"),
        (("accelerate", "launch"), "/a"),
        (("./train.py",), "/a"),
        (("./unbuffered.py",), "/b"),
        (("env", "PYTHONPATH=/b", "timeout", "5", "python"), "/b"),
        (("sh", "-c", "cd / && exec python train.py"), "/a"),
        (("./job.sh",), "/b"),
        (("sh", "-c", "for seed in 1 2; do python train.py $seed; done"), "/a"),
        (("sh", "-c", "python train.py || echo failed"), "/a"),
        (("sh", "-c", "tar xf data.tar; python -m pip list; python train.py"), "/a"),
        (("sh", "-c", "python train.py; $(cat next)"), "/a"),
        (("sh", "-c", "other/python -c 'print(1)'; python train.py"), "/a"),
        (("shims/python", "train.py"), "/a"),
    ],
)
def test_the_interpreter_is_found_with_its_link_unresolved(programs, tmp_path, argv, python_path):
    (found,) = programs(*argv)
    assert (found.path, found.is_python) == (f"{tmp_path}/venv/bin/python", True)
    assert found.environ.get("PYTHONPATH") == python_path


@pytest.mark.parametrize(
    ("argv", "name"),
    [
        (("cat", "python"), "cat"),
        (("env", "A=1", "cat"), "cat"),
        (("sh", "-c", "$(cat which) train.py"), "sh"),
        (("sh", "-c", "python -m pip install torch; python train.py"), "sh"),
        (("sh", "-c", "other/python -m pip install torch; python train.py"), "sh"),
        (("sh", "-c", "python train.py || other/python train.py"), "sh"),
    ],
)
def test_any_other_command_stands_for_its_last_program_or_for_itself(programs, argv, name):
    (found,) = programs(*argv)
    assert Path(found.path).samefile(shutil.which(name))
    assert not found.is_python
