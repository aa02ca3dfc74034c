"""The confinement holds. Each test does harm only to what it started, even if the confinement does not."""

import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from gpuvet_lab import cgroups
from gpuvet_lab.cache import REPO
from gpuvet_lab.confinement import limits, namespaces
from gpuvet_lab.process import LabError, wait_for

PRELUDE = """
import json, os, signal, subprocess, sys, time
from pathlib import Path
from gpuvet_lab import cgroups
from gpuvet_lab.confinement import Limits, enter

def spaces():
    return {kind: os.readlink(f"/proc/self/ns/{kind}") for kind in ("pid", "mnt", "ipc", "uts")}

def confine(memory=128, tasks=64, writable=()):
    before = spaces()
    how = enter(Limits(memory, tasks), writable)
    assert not set(before.values()) & set(spaces().values())
    return how

def tell(*values):
    print(json.dumps(values), flush=True)
"""
WITHOUT_CGROUPS = "cgroups.hierarchies = lambda: []\n"
WAITS = "confine(); tell(); time.sleep(60)"
# For a copy of conftest.py.
SUITE = """
import os, pytest

def where():
    return "host" if os.readlink("/proc/self/ns/pid") == os.environ["OUTSIDE"] else "confined"

@pytest.fixture(scope="session")
def lab():
    yield
    assert where() == "host"

def test_plain(): print("plain:", where())
@pytest.mark.gpu
def test_gpu(lab): print("gpu:", where())
@pytest.mark.nvidia
def test_risky(): print("risky:", where())
def test_failing(): assert False
def test_last(): print("last:", where())
def test_waiting(): print("waiting", flush=True); __import__("time").sleep(60)
"""
NO_NAMESPACES = ("setpriv", "--bounding-set=-sys_admin")

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")


def start(code, *args):
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(code), *args]
    return subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, process_group=0
    )


def told(code, *args):
    with start(code, *args) as child:
        out, err = child.communicate(timeout=60)
    assert child.returncode == 0, err
    return json.loads(out)


def family(pid):
    children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
    return [pid, *(each for child in children for each in family(int(child)))]


def state(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0]
    except OSError:
        return "Z"


def our_cgroups():
    parents = cgroups.own_with(limits.CONTROLLERS, cgroups.hierarchies())
    return {group for parent in parents for group in parent.glob(f"{limits.PREFIX}*")}


@pytest.fixture(scope="module")
def holder():
    """What holds a confinement here."""
    with start("print(confine())") as child:
        how, errors = child.communicate()
    if "LabError" in errors:
        pytest.skip(f"namespaces are refused here: {errors.splitlines()[-1]}")
    assert child.returncode == 0, errors
    return how.strip()


@pytest.fixture
def with_cgroups(holder):
    if not holder.endswith("by cgroups"):
        pytest.skip(f"a confinement here is {holder}")


@pytest.fixture(params=["cgroups", "polling"])
def either_way(request, holder):
    if request.param == "polling":
        return WITHOUT_CGROUPS
    request.getfixturevalue("with_cgroups")
    return ""


def test_no_signal_reaches_a_process_outside(holder):
    # Signal 0 only asks whether a process can be reached.
    assert told("""
        outside = os.getpgrp()
        confine()
        try:
            os.kill(-1, 0)
        except ProcessLookupError:
            seen = sorted(p.name for p in Path("/proc").glob("[0-9]*"))
            tell(seen, os.getpid(), os.getpgrp(), os.getsid(0))
    """) == [["1", "2"], 2, 2, 1]


def test_only_harmless_devices_are_there_and_no_core_is_dumped(holder):
    names, cores = told("""
        import resource
        confine()
        os.openpty()
        Path("/dev/null").write_text("x")
        tell(os.listdir("/dev"), resource.getrlimit(resource.RLIMIT_CORE))
    """)
    assert set(names) == {*namespaces.DEVICES, "pts", "ptmx", "shm", "fd", "stdin", "stdout", "stderr"}
    assert cores == [0, 0]


@as_root
def test_root_can_change_neither_the_system_nor_the_kernel(holder, tmp_path):
    (tmp_path / "checkout").mkdir()
    code = """
        from gpuvet_lab.confinement import namespaces
        system = Path(sys.argv[1])
        namespaces.SYSTEM += (system,)
        os.chdir(system)
        confine(writable=[system / "checkout"])
        paths = ("/usr", "/etc", "/sys", "/proc/sys", "/dev/null", ".", "checkout")
        statuses = Path("/proc/self/status").read_text() + subprocess.getoutput("cat /proc/self/status")
        held = [int(line.split()[1], 16) for line in statuses.splitlines() if line.startswith("Cap")]
        tell([path for path in paths if not os.statvfs(path).f_flag & os.ST_RDONLY], held)
    """
    writable, held = told(code, tmp_path)
    assert writable == ["checkout"]
    assert len(held) == 10
    assert not [name for name, bit in namespaces.DROPPED.items() for mask in held if mask >> bit & 1]


@as_root
def test_a_mount_stays_inside_even_where_the_hosts_are_shared(holder, tmp_path):
    inside = PRELUDE + "confine(); subprocess.run(['mount', '-t', 'tmpfs', 'inner', sys.argv[1]], check=True)"
    script = 'mount -t tmpfs outer "$1"; mount --make-shared "$1"; "$2" -c "$3" "$1"; cat /proc/mounts'
    mounts = subprocess.check_output(
        ["unshare", "--mount", "sh", "-ec", script, "sh", tmp_path, sys.executable, inside], text=True
    )
    assert [line.split()[0] for line in mounts.splitlines() if str(tmp_path) in line] == ["outer"]


def test_a_process_that_passes_the_cap_on_memory_is_killed(either_way):
    code = """
        confine(memory=128)
        def takes(mib, seconds):
            script = f"import time; kept = b'x' * ({mib} << 20); time.sleep({seconds})"
            return subprocess.run([sys.executable, "-c", script]).returncode
        tell(takes(32, 0.3), takes(256, 30))
    """
    assert told(either_way + textwrap.dedent(code)) == [0, -signal.SIGKILL]


def test_the_number_of_processes_is_capped(either_way):
    code = """
        confine(tasks=8)
        for _ in range(16):
            subprocess.Popen(["sleep", "30"])
        time.sleep(30)
    """
    with start(either_way + textwrap.dedent(code)) as child:
        errors = child.communicate()[1]
    assert child.returncode != 0
    assert ("more than 8 processes" if either_way else "BlockingIOError") in errors


@pytest.mark.parametrize(("ending", "code"), [("sys.exit(7)", 7), ("os.kill(os.getpid(), 9)", 137)])
def test_the_caller_ends_as_the_program_did_and_daemons_end_with_it(holder, ending, code):
    with start(f"confine(); subprocess.Popen(['sleep', '100'], start_new_session=True); {ending}") as child:
        errors = child.communicate(timeout=60)[1]  # the daemon holds these pipes
    assert child.returncode == code
    assert ("its cap of 128 MiB" in errors) == (code == 137)


def test_ctrl_z_and_fg_reach_the_program(holder):
    with start(WAITS) as child:
        child.stdout.readline()
        ends = child.pid, family(child.pid)[-1]
        for number, wanted in ((signal.SIGTSTP, "T"), (signal.SIGCONT, "S")):
            os.killpg(child.pid, number)
            wait_for(number.name, lambda wanted=wanted: set(map(state, ends)) == {wanted}, 30)
        child.terminate()
    assert child.returncode == 128 + signal.SIGTERM


@pytest.mark.parametrize("victim", range(4), ids=["the caller", "the keeper", "PID 1", "the program"])
def test_nothing_is_left_whichever_process_is_killed(with_cgroups, victim):
    with start(WAITS) as child:
        child.stdout.readline()
        processes = family(child.pid)
        groups = cgroups_of(processes[-1])
        os.killpg(processes[victim], signal.SIGKILL)
        child.communicate(timeout=60)
    wait_for("all four to end", lambda: set(map(state, processes)) == {"Z"}, 30)
    assert not groups & our_cgroups()


def cgroups_of(pid):
    groups = {group for group in our_cgroups() if str(pid) in (group / "cgroup.procs").read_text().split()}
    assert groups
    return groups


def test_the_next_run_removes_what_a_kill_of_all_left_but_nothing_in_use(with_cgroups):
    with start(WAITS) as killed, start(WAITS) as living:
        killed.stdout.readline()
        living.stdout.readline()
        processes = family(killed.pid)
        left, in_use = cgroups_of(processes[-1]), cgroups_of(family(living.pid)[-1])
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid in reversed(processes[:3]):
                os.kill(pid, number)
        wait_for("all four to end", lambda: set(map(state, processes)) == {"Z"}, 30)
        told("confine(); tell()")
        remaining = our_cgroups()
        living.terminate()
    assert (left | in_use) & remaining == in_use


@as_root
def test_another_user_is_confined_too_and_gains_nothing(holder):
    code = """
        import ctypes
        os.chdir("/")
        os.setgid(1234)
        os.setuid(1234)
        ctypes.CDLL(None).prctl(4, 1)  # dumpable again, as after an exec
        how = confine()
        tell(how, os.getuid(), os.getgid(), Path("/proc/self/status").read_text())
    """
    # The kernel gives a user a new /proc only where the old one has nothing mounted over it.
    unshare = ("unshare", "--pid", "--kill-child", "--mount-proc")
    done = subprocess.run(
        [*unshare, sys.executable, "-c", PRELUDE + textwrap.dedent(code)], capture_output=True, text=True
    )
    if "user namespace" in done.stderr:
        pytest.skip("this machine gives users no namespaces")
    assert done.stderr == ""
    how, user, group, status = json.loads(done.stdout)
    assert "by polling, since no cgroup can be made" in how
    assert (user, group) == (1234, 1234)
    assert "CapPrm:\t0000000000000000" in status


@pytest.mark.parametrize(
    ("files", "wanted"),
    [
        (("memory.limit_in_bytes",), ["2097152"]),
        (("memory.limit_in_bytes", "memory.memsw.limit_in_bytes"), ["2097152", "2097152"]),
        (("memory.max", "memory.swap.max", "pids.max"), ["2097152", "0", "5"]),
    ],
)
def test_limits_are_written_for_either_version_of_cgroups(tmp_path, files, wanted):
    for name in files:
        (tmp_path / name).touch()
    limits.Limits(2, 5).write(tmp_path)
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == dict(
        zip(files, wanted, strict=True)
    )


@pytest.fixture
def suite(tmp_path, holder):
    """Starts pytest on a few tests under this project's conftest.py."""
    shutil.copy(REPO / "tests/conftest.py", tmp_path)
    (tmp_path / "pytest.ini").write_text("[pytest]\nmarkers =\n gpu\n nvidia\n")
    (tmp_path / "test_few.py").write_text(SUITE)

    def start_pytest(*args, before=(), ci=""):
        env = {"OUTSIDE": str(Path("/proc/self/ns/pid").readlink()), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        return subprocess.Popen(
            [*before, sys.executable, "-m", "pytest", "-qsra", "--tb=line", *args],
            cwd=tmp_path,
            env=os.environ | env | {"CI": ci},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            process_group=0,
        )

    return start_pytest


def ended(child):
    return child.communicate(timeout=60)[0], child.returncode


def test_pytest_confines_all_but_the_tests_that_need_the_host(suite):
    out, code = ended(suite("-k", "not waiting", "-x", "--memory-cap=300"))
    for words in ("gpu: host", "plain: confined", "risky: confined", "300 MiB", "1 failed, 3 passed"):
        assert words in out
    assert "last:" not in out
    assert code == pytest.ExitCode.TESTS_FAILED


def test_ctrl_c_interrupts_pytest_once(suite):
    child = suite("-k", "waiting")
    assert "waiting\n" in child.stdout
    os.killpg(child.pid, signal.SIGINT)
    out, code = ended(child)
    assert (out.count("!!! KeyboardInterrupt !!!"), code) == (1, pytest.ExitCode.INTERRUPTED)


@as_root
@pytest.mark.parametrize(
    ("option", "ci", "said"),
    [
        ("-q", "", ("NOT CONFINED", "cannot create a PID namespace", "SKIPPED", "only with --unconfined")),
        ("-q", "true", ("CI must run test_risky",)),
        ("--unconfined", "true", ("risky: host",)),
    ],
)
def test_where_namespaces_are_refused_root_runs_risky_tests_only_on_request(suite, option, ci, said):
    out, _ = ended(suite(option, "-k", "plain or risky", before=NO_NAMESPACES, ci=ci))
    assert not [words for words in ("plain: host", *said) if words not in out], out
    assert ("risky: host" in out) == (option == "--unconfined")


def test_v2_takes_only_the_callers_own_cgroup(tmp_path):
    own = tmp_path / "login.scope"
    own.mkdir()
    found = [cgroups.Hierarchy("cgroup2", "rw", tmp_path, own)]
    (tmp_path / "cgroup.subtree_control").write_text("cpu memory pids")
    (own / "cgroup.subtree_control").write_text("pids")
    with pytest.raises(LabError, match=r"does not delegate memory$"):
        cgroups.own_with(limits.CONTROLLERS, found)

    (own / "cgroup.subtree_control").write_text("memory pids")
    assert cgroups.own_with(limits.CONTROLLERS, found) == [own]
