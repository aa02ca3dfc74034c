"""What `gpuvet run` finds before the command starts."""

import platform
import shutil
from pathlib import Path

import pytest
from machines import machine_in, reasons
from steps import run_step

TRUE = Path(shutil.which("true")).read_bytes()
OTHER_CPU = TRUE[:18] + (b"\x16\0" if platform.machine() != "s390x" else b"\x3e\0") + TRUE[20:]


def test_a_missing_path_lists_what_is_there(run):
    (run.folder / "data/train").mkdir(parents=True)
    run.file("data/notes\x1b[31m", "")
    (run.folder / "link").symlink_to("gone")
    paths = ("--require-path=data", "--require-path=data/model/weights", "--require-path=link")
    done = run(*paths, "--", "echo", "ran")

    assert (done.returncode, done.stdout) == (1, b"")
    assert reasons(run.report) == ["MissingPath", "MissingPath"]
    assert (
        f"data/model/weights does not exist. {run.folder}/data holds notes [31m, train/.".encode()
        in done.stderr
    )
    assert b"is a link to gone" in done.stderr
    assert run.report["run"]["started"] is False


@pytest.mark.parametrize(
    ("content", "mode", "code", "reason", "said"),
    [
        (b"#!/bin/sh\n", 0o644, 126, "NotExecutable", "chmod +x"),
        (b"#!/bin/sh\r\n", 0o755, 126, "NotExecutable", "Windows line endings"),
        (b"\xef\xbb\xbf#!/bin/sh\n", 0o755, 126, "NotExecutable", "byte order mark"),
        (b"#!/no/python3 -u\n", 0o755, 127, "MissingPath", "its interpreter /no/python3 does not exist"),
        (b"echo\n", 0o755, 126, "NotExecutable", "no #! line"),
        (b"", 0o755, 126, "NotExecutable", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", 0o755, 126, "NotExecutable", "git lfs pull"),
        (b"\xcf\xfa\xed\xfe", 0o755, 126, "WrongArchitecture", "macOS"),
        pytest.param(OTHER_CPU, 0o755, 126, "WrongArchitecture", "is built for", id="other CPU"),
        pytest.param(TRUE[:40], 0o755, 126, "NotExecutable", "cut short", id="truncated"),
        pytest.param(TRUE[:1000], 0o755, 126, "NotExecutable", "cut short", id="headers only"),
        pytest.param(TRUE[: len(TRUE) // 2], 0o755, 126, "NotExecutable", "cut short", id="half"),
        pytest.param(
            TRUE.replace(b"ld-linux", b"ld-other"), 0o755, 127, "MissingLibrary", "ld-other", id="loader"
        ),
    ],
)
def test_why_a_file_does_not_start(run, content, mode, code, reason, said):
    program = run.file("app", content, mode)
    (found,) = run_step([str(program)]).findings
    assert (found.reason, found.evidence["exitCode"]) == (reason, code)
    assert said in found.message + found.fix


@pytest.mark.parametrize("wrapper", [("env",), ("sh", "-c")])
def test_a_program_that_is_cut_short_has_not_crashed_behind_a_wrapper_either(run, wrapper):
    program = run.file("app", TRUE[:2000])
    (found,) = run_step([*wrapper, str(program)]).findings
    assert (found.reason, found.evidence["path"]) == ("NotExecutable", str(program))


@pytest.mark.parametrize(
    ("word", "code", "said"),
    [("absent", 127, "in no folder of PATH"), ("app", 127, "run it as ./app"), ("/", 126, "is a folder")],
)
def test_it_exits_as_a_shell_would(run, word, code, said):
    run.file("app", "#!/bin/sh\n")
    done = run("--", word)
    assert done.returncode == code
    assert said.encode() in done.stderr


def test_a_program_that_lacks_only_its_section_headers_runs(run):
    assert run_step([str(run.file("true", TRUE[:-100]))]).verdict == "Passed"


def test_chmod_applies_the_fix(run):
    program = run.file("app", "#!/bin/sh\necho ran\n", 0o640)
    assert run("--", "./app").returncode == 126
    assert program.stat().st_mode & 0o777 == 0o640

    done = run("--chmod", "--", "./app")
    assert (done.returncode, done.stdout, program.stat().st_mode & 0o777) == (0, b"ran\n", 0o750)


def test_on_a_healthy_machine_it_adds_not_a_byte(run):
    machine = machine_in(run.folder, gpus={"count": 1})
    for program in ("echo", run.file("script", '#!/bin/sh\necho "$@"')):
        done = run("--strict", "--", program, "--strict", machine=machine)
        assert (done.returncode, done.stdout, done.stderr) == (0, b"--strict\n", b"")
    assert (run.report["verdict"], run.report["run"]["preflight"]) == ("Passed", "Passed")
    assert any(call.kind == "launch" for call in machine.calls())


def test_a_gpu_finding_is_printed_and_stops_only_a_strict_run(run):
    machine = machine_in(run.folder, "forward-compat")
    done = run("--", "echo", "ran", machine=machine)
    assert (done.returncode, done.stdout) == (0, b"ran\n")
    assert b"ForwardCompatUnsupported" in done.stderr
    assert (run.report["verdict"], run.report["run"]["preflight"]) == ("Passed", "Failed")

    done = run("--strict", "--", "echo", "ran", machine=machine)
    assert (done.returncode, done.stdout, run.report["reason"]) == (1, b"", "ForwardCompatUnsupported")
    assert b"ForwardCompatUnsupported" in done.stderr


def test_the_check_sees_the_env_files_loader_path(run):
    machine = machine_in(run.folder, gpus={"count": 1})
    run.file(".env", f"LD_LIBRARY_PATH={machine.host_env['LD_LIBRARY_PATH']}\nPYTHONHOME=/nowhere")
    done = run("--strict", "--env-file=.env", "--", "true", machine=machine, env={"LD_LIBRARY_PATH": ""})
    assert (done.returncode, done.stderr) == (0, b"")


def test_the_check_sees_what_the_command_sets_on_its_way(run):
    machine = machine_in(run.folder, gpus={"count": 1})
    script = f"LD_LIBRARY_PATH={machine.host_env['LD_LIBRARY_PATH']} cat /dev/null"
    done = run("--strict", "--", "sh", "-c", script, machine=machine, env={"LD_LIBRARY_PATH": ""})
    assert (done.returncode, done.stderr) == (0, b"")


def test_the_program_is_inspected(run):
    library = run.compile("libgone.so", "int f(void) { return 0; }", "-shared", "-Wl,-soname,libgone.so")
    run.compile("app", "int f(void); int main(void) { return f(); }", library)
    library.unlink()
    done = run("--strict", "--", "./app", machine=machine_in(run.folder, gpus={"count": 1}))
    assert (done.returncode, run.cause["check"], run.cause["reason"]) == (1, "program", "MissingLibrary")


@pytest.mark.parametrize(
    ("on_help", "outcome", "said"),
    [("exit 2", "loaded", b"a failure to run"), ("kill -ILL $$", "failed", b"a failure to load")],
)
def test_the_load_test_tells_loading_from_running(run, on_help, outcome, said):
    run.file("app", f'#!/bin/sh\necho "$@" | tee -a calls\n[ "$1" = --help ] && {on_help}\nkill -ILL $$\n')
    done = run("--load-test", "--", "./app", "train")

    assert (done.returncode, done.stdout, run.report["run"]["loadTest"]) == (132, b"train\n", outcome)
    assert said in done.stderr
    assert (run.folder / "calls").read_text() == "--help\ntrain\n"


def test_a_failed_load_test_stops_a_strict_run(run):
    run.file("app", "#!/bin/sh\necho ran\nkill -SEGV $$\n")
    done = run("--load-test", "--strict", "--", "./app")
    assert (done.returncode, done.stdout, run.report["reason"]) == (1, b"", "Crashed")


@pytest.mark.parametrize(
    "option",
    ["--hold=soon", "--hold=-1", "--hold=99d", "--report=no/r.json", "--report=.", "--log-dir=/dev/null/x"],
)
def test_a_bad_option_is_refused_before_the_run(run, option):
    done = run(option, "--", "echo", "ran")
    assert (done.returncode, done.stdout) == (2, b"")
    assert option.partition("=")[0].encode() in done.stderr
