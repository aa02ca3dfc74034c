"""The diagnosis of a failure, and where it goes."""

import errno
import json
import re
import subprocess
import sys

import pytest
from machines import machine_in, reasons
from steps import run_step

from gpuvet.collect.process.observe import oom_kills
from gpuvet.collect.process.program import missing_path, refusal
from gpuvet.collect.process.trace import Trace
from gpuvet.diagnose.command import read_output
from gpuvet.model.process import Ending, FailedOpen
from gpuvet.model.reasons import Verdict
from gpuvet.model.report import Report
from gpuvet.model.symptoms import LogFacts
from gpuvet.model.termination import read_message
from gpuvet.rules.process import diagnose
from gpuvet_lab import nvidia

# Fails in silence, some time after it has opened the library that it is given.
# Fails once gpuvet's thread that looks for a libcuda has seen one, and so ended.
OPENS = """
import ctypes, os, sys, time
threads = lambda: set(os.listdir(f"/proc/{os.getppid()}/task"))
before, deadline = threads(), time.monotonic() + 20
ctypes.CDLL(sys.argv[1])
while before <= threads() and time.monotonic() < deadline:
    time.sleep(0.01)
sys.exit(1)
"""


@pytest.fixture
def no_gpu(run):
    """A machine whose own fault must not be blamed for everything."""
    return machine_in(run.folder, "cpu-only")


def test_a_segfault(run, no_gpu):
    run.compile("app", "int main(int count, char **words) { return *(volatile int *)words[count]; }")
    done = run("--", "./app", machine=no_gpu)

    assert (done.returncode, reasons(run.report)) == (139, ["Crashed", "NoGpuFound"])
    assert run.report["run"]["signal"] == "SIGSEGV"
    assert b"./app died of SIGSEGV, a segfault" in done.stderr
    assert done.stdout == b""


@pytest.mark.parametrize("end", ["", "\n"])
def test_a_programs_own_failure_gets_one_line(run, end):
    done = run("--", "sh", "-c", f"printf 'no such file{end}' >&2; exit 2")
    assert (
        done.stderr
        == b"no such file\ngpuvet: sh exited with code 2 (CommandFailed). Nothing points to a GPU.\n"
    )


def test_the_last_advice_is_for_the_cause(run):
    done = run("--", "sh", "-c", "echo 'CUDA driver is a stub library'; kill -SEGV $$")
    cause, crash = run.report["findings"]
    assert done.stderr.decode().splitlines()[-2:] == [f"  Fix: {cause['fix']}", "gpuvet: Failed: StubLibcuda"]
    assert crash["fix"].startswith("Fix StubLibcuda first")


def test_a_silent_program_is_not_said_to_have_output():
    assert run_step(["false"]).findings[0].fix.startswith("It printed nothing")


def test_a_missing_library(run, no_gpu):
    library = run.compile("libgone.so", "int f(void) { return 0; }", "-shared", "-Wl,-soname,libgone.so")
    run.compile("app", "int f(void); int main(void) { return f(); }", library)
    library.unlink()
    done = run("--load-test", "--", "./app", machine=no_gpu)

    assert (done.returncode, run.report["reason"]) == (127, "MissingLibrary")
    assert "libgone.so" in run.cause["message"]
    assert run.report["run"]["loadTest"] == "failed"


def test_a_newer_glibc(run, no_gpu):
    program = run.compile("app", "int main(void) { return 0; }")
    run.file(
        "app",
        re.sub(
            rb"GLIBC_2\.(2\.5|17)\0", lambda m: b"GLIBC_2.99".ljust(len(m[0]), b"\0"), program.read_bytes()
        ),
    )
    done = run("--", "./app", machine=no_gpu)

    assert (done.returncode, run.report["reason"]) == (1, "GlibcTooOld")
    assert "2.99" in run.cause["message"]


@pytest.mark.parametrize(
    ("script", "reason", "said"),
    [
        ("kill -ILL $$", "Crashed", "an illegal instruction"),
        ("kill -BUS $$", "Crashed", "/dev/shm"),
        ("kill -ABRT $$", "Crashed", "an abort"),
        ("sh -c 'kill -SEGV $$'; exit $?", "Crashed", "code 139, a shell's word for SIGSEGV"),
        ("kill -KILL $$", "CommandFailed", "SIGKILL, sent from outside"),
        ("kill -40 $$", "CommandFailed", "signal 40"),
        (
            r"printf '1\n\033[31mno such model\033[0m\n'; exit 3",
            "CommandFailed",
            "Its last line: no such model",
        ),
        ("echo 'CUDA error: out of memory'; kill -ABRT $$", "OutOfMemory", "out of memory"),
        ("echo 'CUDA driver is a stub library'; seq 500000; exit 1", "StubLibcuda", "stub library"),
    ],
)
def test_the_ending_in_words(script, reason, said):
    report = run_step(["sh", "-c", f"ulimit -c 0; {script}"])
    assert report.reason == reason
    assert said in report.findings[0].message


@pytest.mark.parametrize(("code", "number"), [(137, 9), (137, None), (1, None)])
def test_the_oom_killer(code, number):
    report = diagnose("app", Ending(code, number, oom_kills=1), Report(Verdict.UNKNOWN), LogFacts())
    assert report.reason == "OutOfMemory"
    assert "memory limit" in report.findings[0].fix


@pytest.mark.parametrize(
    ("line", "file"),
    [
        ("0::/", "memory.events"),
        ("0::/pods/a", "pods/a/memory.events"),
        ("4:memory:/pods/a\n0::/", "memory/pods/a/memory.oom_control"),
        ("4:memory:/the/hosts/path", "memory/memory.oom_control"),
    ],
)
def test_oom_kills_are_read_from_either_kind_of_cgroup(tmp_path, line, file):
    files = {"proc/self/cgroup": line, f"sys/fs/cgroup/{file}": "oom_kill_disable 0\noom 5\noom_kill 2\n"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    assert oom_kills(tmp_path) == 2


def test_a_kill_that_the_cgroup_counts_is_the_oom_killers(run, as_pid_1):
    events = "/sys/fs/cgroup/memory.events"
    made_up = f'mount -t tmpfs none /sys/fs/cgroup; echo oom_kill 4 >{events}; exec "$@"'
    before = (*as_pid_1, "sh", "-ec", made_up, "sh")
    for count, reason in ((4, "CommandFailed"), (5, "OutOfMemory")):
        done = run("--", "sh", "-c", f"echo oom_kill {count} >{events}; kill -KILL $$", before=before)
        assert (done.returncode, run.report["reason"]) == (137, reason)
    assert b"from the kernel's OOM killer" in done.stderr


def test_live_facts_settle_a_line_with_several_causes(run):
    script = "echo 'RuntimeError: No CUDA GPUs are available' >&2; exit 1"
    run("--", "sh", "-c", script, machine=machine_in(run.folder, "not-injected"))
    assert run.report["reason"] == "GpuNotInjected"


def test_a_broken_machine_is_the_cause_only_for_a_program_that_uses_cuda(run):
    machine = machine_in(run.folder, "forward-compat")
    run("--", "false", machine=machine)
    assert reasons(run.report)[:2] == ["CommandFailed", "ForwardCompatUnsupported"]

    done = run("--", sys.executable, "-c", OPENS, "libcuda.so.1", machine=machine)
    assert reasons(run.report)[:2] == ["ForwardCompatUnsupported", "CommandFailed"]
    (loaded,) = run.report["run"]["libcuda"]
    assert "/compat/libcuda.so." in loaded
    assert f"libcuda       {loaded}".encode() in done.stderr


@pytest.mark.nvidia
def test_a_stub_under_the_other_name_is_the_cause_once_it_is_opened(run):
    machine = machine_in(run.folder, gpus={"count": 1})
    env = {"LD_LIBRARY_PATH": f"{nvidia.stub_libcuda().parent}:{machine.host_env['LD_LIBRARY_PATH']}"}
    for name, reason in (("libcuda.so.1", "CommandFailed"), ("libcuda.so", "StubLibcuda")):
        run("--", sys.executable, "-c", OPENS, name, machine=machine, env=env)
        assert run.report["reason"] == reason


@pytest.mark.nvidia
def test_a_trace_shows_failed_opens_the_libcuda_and_the_last_calls(run, with_strace):
    source = """
#include <dlfcn.h>
#include <fcntl.h>
#include <stdio.h>
int main(int count, char **words) {
    dlopen(words[1], RTLD_NOW);
    dlopen("libabsent.so.3", RTLD_NOW);
    open("/dev/absent0", O_RDONLY);
    fputs("data\\n", stderr);
    return *(volatile int *)words[count];
}"""
    run.compile("app", source, "-ldl")
    stub = nvidia.stub_libcuda()
    done = run("--trace", "--log-dir=logs", "--", "./app", stub, env=with_strace | {"LD_LIBRARY_PATH": "/no"})

    record = run.report["run"]
    assert (done.returncode, reasons(run.report)) == (139, ["StubLibcuda", "Crashed"])
    assert [failed["path"] for failed in record["failedOpens"]] == ["libabsent.so.3", "/dev/absent0"]
    assert record["libcuda"] == [str(stub.resolve())]
    assert (len(record["lastCalls"]), record["stderrTail"]) == (20, "data\n")
    assert "killed by SIGSEGV" in record["lastCalls"][-1]
    assert b"failed opens  libabsent.so.3 (ENOENT)" in done.stderr
    whole = next(run.folder.glob("logs/*trace.log")).read_text()
    assert 'execve("./app"' in whole
    assert '"data' not in whole


@pytest.mark.nvidia
def test_a_traced_command_keeps_its_signals_and_exit_codes(run, with_strace):
    child = run.start(
        "--trace", "--", "sh", "-c", "trap 'exit 7' TERM; sleep 100 & echo; wait", env=with_strace
    )
    child.stdout.readline()
    child.terminate()
    assert child.wait(30) == 7

    run.file("app", "#!/bin/sh\r\n")
    assert run("--trace", "--", "./app", env=with_strace).returncode == 126


@pytest.mark.nvidia
def test_a_trace_that_is_not_permitted_says_so(run, with_strace):
    # A process has one tracer at most, so the kernel refuses the inner strace.
    done = run(
        "--trace",
        "--",
        "echo",
        "ran",
        env=with_strace,
        before=("strace", "-f", "--seccomp-bpf", "-etrace=kill", "-o/dev/null"),
    )
    assert (done.returncode, done.stdout) == (0, b"ran\n")
    assert b"strace is not permitted here" in done.stderr


def test_a_missing_strace_says_so(run):
    done = run("--trace", "--", "/bin/sh", "-c", "exit 5", env={"PATH": "/nowhere"})
    assert done.returncode == 5
    assert "strace is not installed" in run.report["run"]["notes"][0]
    assert b"strace is not installed" in done.stderr


def test_a_trace_is_read_across_threads_and_chunks():
    text = b"""\
7 openat(AT_FDCWD, "/dev/nvidiactl", O_RDWR <unfinished ...>
8 openat(AT_FDCWD, "/a/libm.so.6", O_RDONLY) = -1 ENOENT (No such file or directory)
7 <... openat resumed>)     = -1 EPERM (Operation not permitted)
8 openat(AT_FDCWD, "/b/libm.so.6", O_RDONLY) = 3
8 open("/caf\\303\\251/libx.so", O_RDONLY) = -1 EACCES (Permission denied)
8 openat(AT_FDCWD, "/etc/absent", O_RDONLY) = -1 ENOENT (No such file or directory)
"""
    trace = Trace()
    for at in range(0, len(text), 7):
        trace.add(text[at : at + 7])
    assert trace.failed_opens == (
        FailedOpen("/dev/nvidiactl", "EPERM"),
        FailedOpen("/café/libx.so", "EACCES"),
    )


def test_the_termination_log_gets_a_failure_and_is_never_made(run):
    log = run.folder / "termination-log"
    run("--", "false")
    assert not log.exists()
    log.touch()
    run("--", "true")
    assert log.read_text() == ""
    run("--", "sh", "-c", "yes é | head -n 9999 | tr -d '\n'; kill -SEGV $$")
    assert read_message(log.read_text())[0].reason == "Crashed"
    assert log.stat().st_size <= 4096


def test_the_commands_own_termination_message_is_not_lost(run):
    done = run("--", "sh", "-c", "echo no shard 7 >termination-log; exit 1")
    assert b"no shard 7" in done.stderr


def test_json_goes_to_stderr(run):
    done = run("-o", "json", "--", "sh", "-c", "echo out; exit 3")
    assert (done.returncode, done.stdout, json.loads(done.stderr)) == (3, b"out\n", run.report)


def test_the_log_folder_keeps_all_of_every_run(run):
    for _ in range(2):
        done = run("--log-dir=new/logs", "--", "sh", "-c", "seq 300000; echo oh >&2; exit 1")
    assert [file.read_bytes() for file in run.folder.glob("new/logs/*-stdout.log")] == [done.stdout] * 2
    assert [file.read_bytes() for file in run.folder.glob("new/logs/*-stderr.log")] == [b"oh\n"] * 2
    assert run.report["run"]["stdoutTail"].split() == [str(n) for n in range(299951, 300001)]


def test_a_full_disk_does_not_stop_the_command(run):
    limited = ("sh", "-c", 'ulimit -f 100; exec "$@"', "sh")
    done = run("--log-dir=logs", "--", "seq", "100000", before=limited)
    assert (done.returncode, done.stdout) == (0, subprocess.check_output(["seq", "100000"]))
    assert b"stdout.log is incomplete: File too large" in done.stderr


def test_hold_keeps_only_a_failure_alive(run):
    assert run("--hold=1h", "--", "true").returncode == 0
    assert run("--hold=10ms", "--", "sh", "-c", "exit 4").returncode == 4

    child = run.start("--hold=1h30m", "--", "sh", "-c", "exit 5")
    assert any(b"Staying alive for 5400 s" in line for line in iter(child.stderr.readline, b""))
    assert run.report["run"]["exitCode"] == 5
    with pytest.raises(subprocess.TimeoutExpired):
        child.wait(0.3)
    child.terminate()
    assert child.wait(30) == 5


@pytest.mark.parametrize(
    ("said", "reason"),
    [("CUDA not available, using CPU", "CommandFailed"), ("CUDA not available", "GpuNotInjected")],
)
def test_a_program_that_went_on_without_the_gpu_did_not_fail_for_lack_of_it(said, reason):
    ending = Ending(1, stderr=f"{said}\nKeyError: 'x'\n".encode())
    report = diagnose("app", ending, Report(Verdict.UNKNOWN), read_output(ending))
    assert report.reason == reason
    assert "GpuNotInjected" in [found.reason for found in report.findings]


def test_a_required_path_is_missing_from_a_deleted_folder(tmp_path, monkeypatch):
    (gone := tmp_path / "gone").mkdir()
    monkeypatch.chdir(gone)
    gone.rmdir()
    assert "the current folder has been deleted" in missing_path("model").message


def test_a_sound_program_that_cannot_start_is_not_told_to_chmod():
    assert refusal(sys.executable, errno.E2BIG).fix.startswith("Shorten its arguments")
