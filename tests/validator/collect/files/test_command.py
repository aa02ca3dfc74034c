"""Following an image's command through wrappers and scripts. `new` and `old` are CUDA programs."""

import io
import random

import pytest
from forge import elf, fatbin

from gpuvet.collect.files.budget import Budget
from gpuvet.collect.files.command import follow
from gpuvet.collect.files.unpacked import MemoryTree

CUDA, TOOL = elf(fatbin("sm_80"), exe=True), elf(exe=True)
TOOLS = "sh bash env tini gosu cat cp ldconfig grep id tee tail nvidia-smi python3.12 sudo uv git flock"
FILES = {
    "/app/new": CUDA,
    "/app/old": CUDA,
    **{f"/bin/{name}": TOOL for name in TOOLS.split()},
    "/bin/python3": "python3.12",
    "/venv/pyvenv.cfg": b"",
    "/venv/bin/activate": b"",
    "/venv/bin/python": "/bin/python3",
    "/venv/bin/serve": b"#!/venv/bin/python\nimport sys",
    "/conda/conda-meta/history": b"",
    "/conda/etc/profile.d/conda.sh": b"conda() { eval $CONDA_EXE; }",
    "/conda/bin/activate": b"",
    "/conda/bin/conda": TOOL,
    "/conda/envs/ml/conda-meta/history": b"",
    "/conda/envs/ml/bin/python": TOOL,
    "/conda/envs/hooked/conda-meta/history": b"",
    "/conda/envs/hooked/bin/python": TOOL,
    "/conda/envs/hooked/etc/conda/activate.d/libs.sh": b"export LD_LIBRARY_PATH=$CONDA_PREFIX/lib",
    "/app/env.sh": b"export LD_LIBRARY_PATH=/app/lib; PROGRAM=new; return; PROGRAM=old",
    "/app/inner": b'#!/usr/bin/env bash\nexec "$@"',
    "/app/itself": b"#!/bin/sh\n/app/itself",
    "/app/tool": b"#!/usr/bin/env -S python3 -u\n",
    "/app/data": b"neither",
}


def followed(words, files=None, **environ):
    tree = MemoryTree(Budget())
    for path, content in (FILES | (files or {})).items():
        folder, _, name = path.rpartition("/")
        node = (
            content if isinstance(content, str) else tree.read_member(path, len(content), io.BytesIO(content))
        )
        tree.put(tree.make_folder(folder), name, node)
    return follow(words, tree, {"PATH": "/bin", **environ}, "/")


def of_script(text, *arguments, **environ):
    return followed(["/app/start", *arguments], {"/app/start": f"#!/bin/bash\n{text}\n".encode()}, **environ)


@pytest.mark.parametrize(
    "script",
    [
        'exec "$@"',
        "exec $@",
        '"${@}" --flag',
        'exec "${@:1}"',
        'set -euo pipefail\n# a comment\necho "it\'s $(id -u)" >&2\nexec /app/new \\\n  --port "$PORT"',
        "cd /app && ./new",
        "mkdir -p /out && cd /app || exit 1; ./new; echo done",
        "/app/new 2>&1 | tee /tmp/log",
        "/app/new &\npid=$!\ntrap 'kill $pid' TERM\nwait $pid",
        "/app/new || { echo failed; exit 1; }",
        "if ! /app/new; then exit 2; fi",
        "while true; do /app/new; sleep 1; done",
        "until grep -q up /run/state; do sleep 1; done; /app/new",
        'PATH="/app:$PATH"; new',
        'DIR="$(cd "$(dirname "${BASH_SOURCE[0]}")" >/dev/null && pwd)"; exec "$DIR/new"',
        'exec `dirname "$(readlink -f "$0")"`/new',
        'exec "${0%/*}/new"',
        ': "${WHICH:=new}"; exec /app/${WHICH}',
        'COMMAND="/app/new --fast"; exec $COMMAND',
        'ARGS=(--a "$B"\n--c); ARGS+=(--d); exec /app/new "${ARGS[@]}" *.bin',
        'if [ "$(id -u)" = 0 ]; then exec gosu app "$@"; fi; exec "$@"',
        'if [ "${1#-}" != "$1" ]; then set -- /app/old "$@"; fi; exec "$@"',
        'if [ "${1:0:1}" = - ] || [ $# -eq 0 ]; then set -- /app/old; fi; exec "$@"',
        'case "$1" in *old | x) exec /app/old;; (/app/*) shift; exec /app/new "$@";; *) exit 1;; esac',
        "if [[ $MODE == tr* ]]; then exec /app/old; elif [[ -z $MODE ]]; then exec /app/new; fi",
        "if grep -q x /proc/cpuinfo; then FLAG=a; else FLAG=b; fi; /app/new $FLAG",
        "grep -q x /config || exit 1; /app/new",
        'main() { local p=$1; exec "$p"; }\nfunction unused { /app/old; }\nmain "$@"',
        "p=new; f() { local p=old; }; f; (p=old); p=old true; /app/$p",
        "cat <<-'END' > /tmp/x\n\t/app/old it's\n\tEND\n/app/new",
        "for i in 1 2; do echo $((i + (1))); done; for ((i=0; i<2; i++)); do :; done; /app/new",
        "cp /app/data /tmp/config; /app/inner /app/new",
        "bash -ec 'exec \"$0\"' /app/new",
        "exec > >(tee /tmp/log) 2>&1; exec env -u A B=c tini -g -- nice -n 5 timeout 1h /app/new",
        "/app/new; exit 0; /app/old",
        "/app/new --version; /app/new; code=$?; exit $code",
        "git rev-parse HEAD; flock -n /tmp/lock /app/new --help",
        'COMMAND="exec /app/new"; eval "$COMMAND"',
    ],
)
def test_a_program_that_is_sure_to_start(script):
    found = of_script(script, "/app/new")
    assert ([path for path in found.programs if path.startswith("/app")], found.unknown) == (
        ["/app/new"],
        None,
    )


@pytest.mark.parametrize(
    ("script", "why"),
    [
        ("if nvidia-smi | grep -q H100; then exec /app/new; fi; exec /app/old", "may not start /app/new"),
        ("grep -q x /config && exec /app/new; exec /app/old", "may not start /app/new"),
        ("/app/new || /app/old", "may go on without it"),
        ("/app/new || true", "may go on without it"),
        ("[ -f /volume/flag ] && exec /app/old; exec /app/new", "may not start"),
        ('[ -z "$HOSTNAME" ] && exec /app/new; exec /app/old', "may not start"),
        ("case $(id -u) in 0) /app/new;; esac", "may not start"),
        ("for f in /in/*; do /app/new $f; done", "may not start"),
        ("version=$(/app/new --version); tail -f /dev/null", "may not start"),
        ("p=new; while read line; do p=old; done; /app/$p", "known only at run time"),
        ("exec $(cat /which)", "known only at run time"),
        ("export LD_LIBRARY_PATH=$(cat /paths); /app/new", "a change to the loader's path"),
        ("if grep x /y; then export LD_PRELOAD=/z; fi; /app/new", "a change to the loader's path"),
        ("export $(cat /app/data); /app/new", "variables whose names are not known"),
        ("echo /app/lib > /etc/ld.so.conf.d/app.conf; /app/new", "the loader's settings"),
        ("ldconfig /app/lib; /app/new", "after ldconfig"),
        ("cp /app/old /app/new; /app/new", "after cp"),
        ("python3 -m pip install torch; LD_LIBRARY_PATH=/x /app/new", "after pip"),
        ('eval "$(cat /setup)"; /app/new', "uses eval"),
        ("/app/new; if [ $? -ne 0 ]; then exec /app/old; fi", "may go on without it"),
        ("case 5 in [[:digit:]]) /app/new;; *) /app/old;; esac", "may not start"),
        ("python3 prepare.py; uv run train.py", "`uv run` choose"),
        (". /volume/env; /app/new", "reads /volume/env"),
        ("source /conda/bin/activate hooked; python", "a change to the loader's path"),
        ("source /conda/bin/activate absent; python", "conda environment that was not found"),
        ('[ -n "$MODEL" ] || exit 1; /app/new', "ends with an error"),
        ("bash -lc /app/new", "profile"),
        ("BASH_ENV=/etc/bashrc bash -c /app/new", "reads /etc/bashrc"),
        ("exec bash", "waits for input"),
        ("tini --new-option /app/new", "an option that gpuvet does not know"),
        ("/volume/program", "/volume/program, which was not found"),
        ("/app/data", "neither ELF nor a script"),
        ("/app/new 'unclosed", "could not parse line 2 of /app/start"),
        ("/app/itself", "too deeply nested"),
        ("f() { f; f; }; f", "too deeply nested"),
        ("true && " * 5000 + "/app/new", "too deeply nested"),
        ("$(" * 5000, "could not parse"),
        ("A=x; " + "A=$A$A; " * 100 + "$A", "known only at run time"),
    ],
    ids=lambda text: text[:60],
)
def test_a_doubt_is_named_and_no_cuda_program_is_taken_as_started(script, why):
    found = of_script(script)
    assert why in found.unknown
    assert not [path for path in found.programs if path.startswith(("/app", "/conda"))]


@pytest.mark.parametrize(
    ("other", "why"),
    [
        ("if grep -q x /y; then /app/old; fi", "may not start /app/old"),
        ("/app/old --version", "may go on without it"),
        ("python3 -c 'print(1)'", "may go on without it"),
        ("sudo -u app /app/old", "gives /app/old to sudo"),
        ("sudo /venv/bin/serve", "gives /venv/bin/serve to sudo"),
        ("sudo sh -c 'cd /; /venv/bin/python x.py'", "gives /venv/bin/python to sudo"),
    ],
)
def test_a_sure_program_stands_beside_a_doubt(other, why):
    found = of_script(f"{other}; exec /app/new")
    assert found.programs == ("/app/new",)
    assert why in found.unknown


@pytest.mark.parametrize(
    ("script", "path"),
    [("export PYTHONPATH=/a:$PYTHONPATH", "/a:/b"), ("unset PYTHONPATH", None), ("PYTHONPATH=$(id)", "/b")],
)
def test_pythons_path_is_the_one_that_it_gets(script, path):
    assert of_script(f"{script}; python3 /app/tool", PYTHONPATH="/b").environ.get("PYTHONPATH") == path


@pytest.mark.parametrize(
    ("script", "image", "path"),
    [
        ("export LD_LIBRARY_PATH=/a:$LD_LIBRARY_PATH; /app/new", "/b", "/a:/b"),
        ("export LD_LIBRARY_PATH=/a${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}; /app/new", None, "/a"),
        ("LD_LIBRARY_PATH=/a; /app/new", "/b", "/a"),
        ("LD_LIBRARY_PATH=/a; /app/new", None, ""),  # it is not exported
        ("set -a; LD_LIBRARY_PATH=/a; set +a; /app/new", None, "/a"),
        ("LD_LIBRARY_PATH=/a /app/new", "/b", "/a"),
        ("LD_LIBRARY_PATH=/a cat; /app/new", "/b", "/b"),
        ("env LD_LIBRARY_PATH=/a /app/inner /app/new", "/b", "/a"),
        ("env -i /app/new", "/b", ""),
        ("unset LD_LIBRARY_PATH; /app/new", "/b", ""),
        ("[ -f /app/env.sh ] && . /app/env.sh; /app/$PROGRAM", None, "/app/lib"),
    ],
)
def test_the_loaders_path_is_the_one_that_the_program_gets(script, image, path):
    found = of_script(script, **{"LD_LIBRARY_PATH": image} if image else {})
    assert (found.programs, found.environ["LD_LIBRARY_PATH"], found.unknown) == (("/app/new",), path, None)


def test_a_relative_path_is_from_the_folder_in_which_the_program_starts():
    assert of_script("cd /app; LD_LIBRARY_PATH=lib ./new").cwd == "/app"


@pytest.mark.parametrize(
    ("script", "python"),
    [
        ("python3 -m train", "/bin/python3"),
        ("/app/tool", "/bin/python3"),
        ("/venv/bin/serve", "/venv/bin/python"),
        ("source venv/bin/activate && python train.py", "/venv/bin/python"),
        (". /conda/etc/profile.d/conda.sh; conda activate ml; python", "/conda/envs/ml/bin/python"),
        (
            'eval "$(/conda/bin/conda shell.bash hook)"; conda activate ml; python',
            "/conda/envs/ml/bin/python",
        ),
        ("PATH=/conda/bin:$PATH conda run --no-capture-output -n ml python", "/conda/envs/ml/bin/python"),
    ],
)
def test_a_python_is_named_as_it_was_typed(script, python):
    found = of_script(script)
    assert (found.pythons, found.unknown) == ((python,), None)


def test_no_text_breaks_the_reader():
    pieces = [
        *"\"'`$(){}[]<>|&;\\\n#=* -!@:%1",
        "${",
        "<<",
        " if ",
        " then ",
        " fi ",
        " case ",
        " in ",
        " esac ",
    ]
    pieces += [
        " for ",
        " while ",
        " do ",
        " done ",
        "exec ",
        "/app/new",
        "env ",
        "set ",
        "sh -c ",
        "export ",
        "A",
    ]
    chance = random.Random(1)
    for _ in range(500):
        found = of_script("".join(chance.choices(pieces, k=chance.randint(1, 8))), "a")
        assert found.programs or found.unknown
