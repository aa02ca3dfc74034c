import os
import signal
import tempfile
from itertools import zip_longest
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
# These need the machine's GPU, or make namespaces and cgroups of their own. All others are confined.
ON_THE_HOST = ("gpu", "cluster", "lab")
# These send signals, mount, trace or unpack bombs, so root never runs them unconfined unless it asks to.
# Nor does it run those marked `nvidia`: NVIDIA's libraries make device nodes and load modules.
RISKY = (
    *("portable", "lab/test_confinement.py", "validator/pod/workload", "validator/cli/run"),
    *("validator/collect/host/test_isolate.py", "validator/cli/inspect/test_hostile.py"),
    "validator/collect/files/test_fuzz.py",
)
REFUSAL = pytest.StashKey[str]()


def pytest_addoption(parser):
    parser.addoption("--kubeconfig", help="run the tests marked `cluster` on this cluster, not on the lab")
    parser.addoption("--image", help="with --kubeconfig: the gpuvet image there, as REPOSITORY:TAG")
    parser.addoption(
        "--memory-cap", type=int, metavar="MIB", help="the memory that the confined tests may take"
    )
    parser.addoption("--unconfined", action="store_true", help="run every test directly on this machine")


def pytest_configure(config):
    # A shell's background job ignores these, and so would every command that a test interrupts.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGQUIT, signal.SIG_DFL)
    if bool(config.getoption("--kubeconfig")) != bool(config.getoption("--image")):
        raise pytest.UsageError("--kubeconfig and --image go together")
    if (cap := config.getoption("--memory-cap")) is not None and cap <= 0:
        raise pytest.UsageError(f"--memory-cap must be a positive number of MiB, not {cap}")


def pytest_collection_modifyitems(items):
    # Only one lab runs at a time, and the end-to-end tests keep theirs until they are all done.
    # The very last of them uninstall the release.
    items.sort(
        key=lambda item: (item.path.is_relative_to(TESTS / "e2e"), item.path.name == "test_release.py")
    )


def is_on_the_host(item):
    return any(map(item.get_closest_marker, ON_THE_HOST))


def is_risky(item):
    return item.get_closest_marker("nvidia") or any(item.path.is_relative_to(TESTS / name) for name in RISKY)


def pytest_runtestloop(session):
    """Run the tests that need the host, and then the rest: there is no way back out of the confinement."""
    option = session.config.option
    confined = [item for item in session.items if not is_on_the_host(item)]
    stops_early = option.collectonly or (session.testsfailed and not option.continue_on_collection_errors)
    if stops_early or option.unconfined or not confined:
        return None  # pytest's own loop
    run_in_turn(session, list(filter(is_on_the_host, session.items)))
    confine(session.config)
    run_in_turn(session, confined)
    return True


def run_in_turn(session, items):
    # With no test to follow, the last one tears down every fixture.
    for item, following in zip_longest(items, items[1:]):
        item.config.hook.pytest_runtest_protocol(item=item, nextitem=following)
        if session.shouldfail:
            raise session.Failed(session.shouldfail)
        if session.shouldstop:
            raise session.Interrupted(session.shouldstop)


def confine(config):
    from gpuvet_lab import confinement
    from gpuvet_lab.cache import CACHE, REPO
    from gpuvet_lab.process import LabError

    limits = confinement.Limits(config.getoption("--memory-cap") or confinement.default_memory())
    writable = (REPO, CACHE, Path.home(), Path(config.option.basetemp or tempfile.gettempdir()))
    try:
        how = confinement.enter(limits, writable)
    except LabError as error:
        config.stash[REFUSAL] = str(error)
        how = f"NOT CONFINED, and with no cap on memory: {error}"
    if terminal := config.pluginmanager.get_plugin("terminalreporter"):
        terminal.write_line(f"The tests run {how}.", yellow=REFUSAL in config.stash)


def cannot_run(item, reason):
    if os.environ.get("CI") == "true":
        pytest.fail(f"CI must run {item.name}, but {reason}", pytrace=False)
    pytest.skip(f"{item.name}: {reason}")


def pytest_runtest_setup(item):
    if REFUSAL in item.config.stash and os.geteuid() == 0 and is_risky(item):
        cannot_run(item, "root runs it unconfined only with --unconfined")
    external = item.config.getoption("--kubeconfig")
    if item.get_closest_marker("lab") and external:
        pytest.skip("needs the lab's simulated drivers, and --kubeconfig names another cluster")
    if item.get_closest_marker("lab") or (item.get_closest_marker("cluster") and not external):
        from gpuvet_lab.cluster import why_unavailable

        if reason := why_unavailable():
            cannot_run(item, f"kubelets cannot run here: {reason}")
