"""While the command runs, it should not be able to tell that gpuvet is there."""

import fcntl
import os
import re
import select
import shlex
import signal
import struct
import subprocess
import sys
import termios
from pathlib import Path

import pytest
from machines import fault, machine_in
from steps import run_step

from gpuvet.collect.process.streams import HEAD_BYTES, TAIL_BYTES, HeadAndTail
from gpuvet_lab.process import wait_for

# Prints the name of each signal that it gets, and exits 7 upon SIGTERM.
LISTENER = """
import signal, sys
wanted = {signal.SIGHUP, signal.SIGINT, signal.SIGUSR1, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("ready", flush=True)
while (number := signal.sigwait(wanted)) != signal.SIGTERM:
    print("got", number.name, flush=True)
sys.exit(7)
"""


def state(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except OSError:
        return None


def wait_until_gone(pid):
    wait_for(f"the end of {pid}", lambda: state(pid) in (None, "Z"), 20)


def children(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


def test_every_byte_passes_and_the_streams_stay_apart(run):
    data = bytes(range(256)) * 8192
    done = run("--", "sh", "-c", "cat; printf 'no newline' >&2", input=data)
    assert (done.returncode, done.stdout, done.stderr) == (0, data, b"no newline")


def test_output_comes_at_once(run):
    child = run.start("--", "sh", "-c", "printf 'name? '; read name; printf $name >&2; read more")
    assert child.stdout.read(100) == b"name? "
    child.stdin.write(b"me\n")
    assert child.stderr.read(100) == b"me"


def test_streams_bound_for_one_place_keep_their_order(run):
    done = run("--", "sh", "-c", "for i in $(seq 300); do echo a; echo b >&2; done", stderr=subprocess.STDOUT)
    assert done.stdout == b"a\nb\n" * 300


def test_only_the_start_and_the_end_are_kept():
    kept = HeadAndTail()
    for chunk in (b"first", *[bytes(60_000)] * 100, b"last"):
        kept.add(chunk)
    assert (kept.value()[:5], kept.value()[-4:]) == (b"first", b"last")
    assert len(kept.value()) < HEAD_BYTES + TAIL_BYTES + 10


@pytest.mark.parametrize("locale", [{}, {"LC_CTYPE": "C"}, {"LC_CTYPE": "xx_XX"}])
def test_the_environment_is_unchanged(run, locale):
    kept = {name: run.env[name] for name in ("PATH", "PYTHONPYCACHEPREFIX")}
    run.env = {"odd name": "\udcff\n", **locale, **kept}
    direct = subprocess.run(["env", "-0"], env=run.env, capture_output=True).stdout
    assert run("--", "env", "-0").stdout == direct


def test_signal_settings_and_descriptors_are_the_callers(run):
    def caller():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR2})

    with Path(os.devnull).open() as extra:
        options = {"preexec_fn": caller, "pass_fds": [extra.fileno()]}
        for words in (["grep", "^Sig[BI]", "/proc/self/status"], ["ls", "/proc/self/fd"]):
            done = run("--", *words, **options)
            assert (done.returncode, done.stdout) == (0, subprocess.check_output(words, **options))


def test_a_closed_pipe_ends_it_quietly(run):
    child = run.start("--", "yes")
    child.stdout.read(2)
    child.stdout.close()
    assert (child.wait(30), child.stderr.read()) == (141, b"")


def test_output_that_cannot_be_written_is_not_lost_in_silence(run):
    with Path("/dev/full").open("w") as full:
        done = run("--", "echo", stdout=full)
    assert (done.returncode, done.stderr.count(b"\n")) == (2, 1)
    assert b"No space left on device" in done.stderr


@pytest.mark.parametrize("redirection", ["<&- >&- 2>&-", "2>/dev/full"])
def test_the_exit_code_survives_useless_streams(run, redirection):
    done = run("--", "sh", "-c", "exit 9", before=("sh", "-c", f'exec "$@" {redirection}', "sh"))
    assert (done.returncode, run.report["run"]["exitCode"]) == (9, 9)


def test_a_daemon_that_keeps_the_pipe_neither_holds_us_up_nor_dies(run):
    os.mkfifo(run.folder / "go")
    done = run("--", "sh", "-c", "(read line <go; seq 100000 && touch survived) & echo started; exit 3")
    assert (done.returncode, done.stdout) == (3, b"started\n")
    (run.folder / "go").write_text("\n")
    wait_for("the daemon", (run.folder / "survived").exists, 20)


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_each_signal_is_forwarded_once(run, send):
    child = run.start("--hold=1h", "--", sys.executable, "-c", LISTENER)
    assert child.stdout.readline() == b"ready\n"
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGUSR1):
        send(child.pid, number)
        assert child.stdout.readline() == f"got {number.name}\n".encode()
    send(child.pid, signal.SIGTERM)
    assert (child.wait(30), child.stdout.read()) == (7, b"")


def test_a_signal_gets_through_while_nobody_reads(run):
    child = run.start("--", "sh", "-c", "echo $$ >&2; exec yes")
    pid = int(child.stderr.readline())
    child.terminate()
    wait_until_gone(pid)
    child.stdout.read()
    assert child.wait(30) == 143


@pytest.mark.parametrize(
    ("number", "script"), [(15, "sleep 100 & echo $!; wait"), (9, "echo $$; exec sleep 100")]
)
def test_nothing_is_left_running(run, number, script):
    child = run.start("--", "sh", "-c", script)
    pid = int(child.stdout.readline())
    child.send_signal(number)
    wait_until_gone(pid)


def test_a_signal_during_the_checks_stops_the_run(run):
    machine = machine_in(run.folder, gpus={"count": 1}, **fault("cuInit", "hang"))
    child = run.start("--", "echo", "ran", machine=machine)
    wait_for("the checks", lambda: children(child.pid), 30)
    child.terminate()
    assert (child.wait(30), child.stdout.read()) == (143, b"")


def test_as_pid_1_it_reaps_orphans_and_forwards_signals(run, as_pid_1):
    script = "(sleep 100 &); echo $PPID; exec sleep 100"
    child = run.start("--", "sh", "-c", script, before=as_pid_1)
    assert child.stdout.readline() == b"1\n"
    (init,) = children(child.pid)
    _, orphan = sorted(children(init))
    os.kill(orphan, signal.SIGKILL)
    wait_for("the orphan to be reaped", lambda: state(orphan) is None, 20)
    os.kill(init, signal.SIGTERM)
    assert child.wait(30) == 143


def test_a_step_that_hangs_ends_with_its_whole_group(tmp_path):
    script = f"trap '' TERM; sleep 100 & echo $! >{tmp_path}/pid; yes"
    report = run_step(["sh", "-c", script], timeout=2)
    assert report.reason == "Timeout"
    wait_until_gone(int((tmp_path / "pid").read_text()))


def test_a_step_prints_nothing_and_needs_neither_click_nor_rich():
    code = """
import sys
from steps import run_step
assert run_step(["sh", "-c", "echo $A; echo $A >&2; [ $A = 1 ]"], env={"A": "1"}).verdict == "Passed"
assert run_step(["sh", "-c", "echo oh; exit 3"]).findings[0].message.endswith("code 3. Its last line: oh")
assert not {"click", "rich"} & sys.modules.keys()
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, cwd=Path(__file__).parents[3])
    assert (done.returncode, done.stdout, done.stderr) == (0, b"", b"")


class Terminal:
    """An interactive shell on a terminal, with someone typing."""

    def __init__(self, run):
        self.run, self.seen = run, b""
        self.end, theirs = os.openpty()
        self.resize(24, 80)
        shell = subprocess.Popen(
            ["bash", "--norc", "--noediting", "+o", "history"],
            **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
            env=run.env | {"PS1": "prompt> "},
            cwd=run.folder,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )
        run.started.append(shell)
        os.close(theirs)
        self.expect("prompt> ")

    def resize(self, rows, columns):
        fcntl.ioctl(self.end, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self.end, keys.encode())

    def start(self, program, redirection=""):
        self.run.file("program.py", program)
        self.type(f"{shlex.join(self.run.words('--', sys.executable, 'program.py'))} {redirection}\n")

    def expect(self, pattern):
        """Return what was shown before the pattern."""
        while not (found := re.search(pattern.encode(), self.seen)):
            assert select.select([self.end], [], [], 20)[0], f"no {pattern!r} in {self.seen}"
            self.seen += os.read(self.end, 4096)
        before, self.seen = self.seen[: found.start()], self.seen[found.end() :]
        return before


@pytest.fixture
def terminal(run):
    opened = Terminal(run)
    yield opened
    os.close(opened.end)


def test_a_terminal_works_for_prompts_single_keys_and_resizing(terminal):
    settings = termios.tcgetattr(terminal.end)
    terminal.start("""
import getpass, os, signal, sys, tty
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGWINCH})
print("terminals", [os.isatty(n) for n in range(3)], *os.get_terminal_size())
while os.get_terminal_size().lines == 24:
    signal.sigwait({signal.SIGWINCH})
print("size", *os.get_terminal_size())
print("length", len(getpass.getpass()))
tty.setcbreak(1)  # as curses does
print("press")
sys.exit(f"key {os.read(0, 1)}")
""")
    terminal.expect(r"terminals \[True, True, True\] 80 24\r+\n")
    terminal.resize(50, 132)
    terminal.expect("size 132 50\r+\nPassword: ")
    terminal.type("hunter2\r")
    assert b"hunter2" not in terminal.expect("length 7\r\npress")
    terminal.type("q")
    terminal.expect("(?s)CommandFailed.*prompt> ")
    assert "key b'q'" in terminal.run.report["run"]["stdoutTail"]
    assert termios.tcgetattr(terminal.end) == settings


@pytest.mark.parametrize("redirection", ["", "</dev/null", "2>errors"])
def test_ctrl_c_arrives_once_and_ctrl_z_suspends(terminal, redirection):
    terminal.start("import os; print('pid', os.getpid(), os.isatty(1))" + LISTENER, redirection)
    pid = int(terminal.expect(" True\r+\nready").split()[-1])
    terminal.type("\x03")
    terminal.expect("got SIGINT")
    terminal.type("\x1a")
    before = terminal.expect("Stopped")
    wait_for("the command to stop", lambda: state(pid) == "T", 20)
    terminal.type("fg; echo code $?\n")
    wait_for("the command to go on", lambda: state(pid) != "T", 20)
    os.kill(pid, signal.SIGTERM)
    assert b"got SIGINT" not in before + terminal.expect("code 7")
