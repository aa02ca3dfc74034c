import gzip
import json
import lzma
import os
import subprocess
import sys

import pytest
from click.testing import CliRunner
from machines import report_of
from validator.collect.logs.logs import ERROR_804, smi

from gpuvet.cli import gpuvet
from gpuvet.model.reasons import Reason
from gpuvet.nvidia.codes import CUDA_WORDING


def invoke(*args):
    return CliRunner().invoke(gpuvet, ["explain", *map(str, args)])


def piped(text, *args, **env):
    command = [sys.executable, "-m", "gpuvet", "explain", *args]
    return subprocess.run(command, input=text, capture_output=True, text=True, env=os.environ | env)


def test_a_recognised_failure_exits_1_from_a_pipe_a_file_gzip_or_the_command_line(tmp_path):
    text = ERROR_804 + smi()
    expected = report_of(piped(text, "-o", "json"))
    assert expected["reason"] == "ForwardCompatUnsupported"
    (tmp_path / "log").write_text(text)
    (tmp_path / "log.gz").write_bytes(gzip.compress(text.encode()))
    for source in (tmp_path / "log", tmp_path / "log.gz", text):
        done = invoke(source, "-o", "json")
        assert (done.exit_code, json.loads(done.stdout)) == (1, expected)


def test_no_failure_exits_3_and_says_so():
    done = piped("all is well\n", "-")
    assert done.returncode == 3
    assert done.stdout.startswith("No GPU failure was recognised")


def test_the_logs_text_is_never_markup_or_an_escape():
    text = "[/bold][link=x]\x1b]0;title\x07\x1b[2J\x9b31m\x1bc\u202e\x08 $(id) CUDA error: out of memory\n"
    done = piped(text + smi(gpu="A[red]\x07 B"), FORCE_COLOR="1", TERM="xterm", COLUMNS="200")
    assert done.returncode == 1
    assert "[/bold][link=x]" in done.stdout
    assert "A[red]" in done.stdout
    assert not [
        bad for bad in ("\x1b]", "\x1b[2J", "\x1bc", "\x9b", "\u202e", "\x07", "\x08") if bad in done.stdout
    ]


def test_a_path_from_the_log_brings_no_shell_syntax_into_a_fix():
    done = invoke(
        "CUDA error 34 with /tmp/`id`;$(id)/stubs/libcuda.so LD_LIBRARY_PATH=$(id)/stubs", "-o", "json"
    )
    assert "id" not in json.loads(done.stdout)["findings"][0]["fix"]


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (None, "is no file"),
        ("folder", "Is a directory"),
        (gzip.compress(b"x" * 1000)[:-12], "ended before"),
        (lzma.compress(b"x"), "packed with xz"),
    ],
    ids=["missing", "folder", "cut gzip", "xz"],
)
def test_unreadable_input_exits_2_and_says_why(tmp_path, content, complaint):
    path = tmp_path / "my log"
    if content == "folder":
        path.mkdir()
    elif content:
        path.write_bytes(content)
    done = invoke(path)
    assert (done.exit_code, done.stdout) == (2, "")
    assert complaint in done.stderr


def test_a_mistyped_option_or_reason_exits_2():
    assert "No such option" in invoke("--ouput").stderr
    done = invoke("StubLibCude")
    assert done.exit_code == 2
    assert "Did you mean StubLibcuda?" in done.stderr


def test_a_bug_of_ours_does_not_exit_1(monkeypatch):
    monkeypatch.setattr("gpuvet.rules.logs.diagnosis.arguments_for", lambda *_: 1 / 0)
    done = invoke(os.devnull)
    assert done.exit_code == 3
    assert "ValidatorError" in done.stdout


@pytest.mark.parametrize(
    ("word", "reason"),
    [
        ("804", "ForwardCompatUnsupported"),
        ("StubLibcuda", "StubLibcuda"),
        ("stublibcuda", "StubLibcuda"),
        ("-1", "StubLibcuda"),
        ("cudaErrorSystemNotReady", "FabricNotReady"),
        ("NVML_ERROR_GPU_IS_LOST", "GpuLost"),
    ],
)
def test_a_code_or_reason_prints_the_catalogues_entry(word, reason):
    done, entry = invoke(word), Reason(reason).entry
    assert done.exit_code == 0
    assert all(part in done.stdout for part in (reason, entry.meaning, entry.fix))
    assert json.loads(invoke(word, "-o", "json").stdout)["entries"][0]["causes"][0]["reason"] == reason


def test_every_reason_and_code_has_an_entry():
    assert {invoke(word).exit_code for word in (*Reason, *CUDA_WORDING)} == {0}


def test_a_file_is_read_before_its_name_is_looked_up(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "804").write_text("nothing")
    assert invoke("804").exit_code == 3


@pytest.mark.parametrize("output", ["text", "json"])
def test_a_quoted_line_loses_its_secrets_even_where_it_is_cut(output):
    line = f"--token {'s3cret' * 40} CUDA error: out of memory {'x' * 100} https://me:{'s3cret' * 9}@host/"
    done = invoke(line, "-o", output)
    assert (done.exit_code, "s3cret" in done.stdout) == (1, False)
    assert "--token [removed] CUDA error: out of memory" in done.stdout
