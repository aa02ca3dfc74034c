"""One control plane with simulated kubelets for all of this folder. See docs/develop/lab.md."""

from pathlib import Path

import pytest
from kube import Kube

from gpuvet_lab.fleet import Fleet
from gpuvet_lab.process import tail

HERE = Path(__file__).parent
RUNNING = pytest.StashKey[Fleet]()


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(HERE) and "fleet" in item.fixturenames:
            item.add_marker(pytest.mark.lab)


def stop(config):
    if fleet := config.stash.get(RUNNING, None):
        del config.stash[RUNNING]
        fleet.__exit__()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_teardown(item, nextitem):
    # Only one lab runs at a time. With no __init__.py here, a package's fixture would last the whole run.
    try:
        return (yield)
    finally:
        if not (nextitem and nextitem.path.is_relative_to(HERE)):
            stop(item.config)


def pytest_unconfigure(config):
    stop(config)


@pytest.fixture
def fleet(request):
    """A cluster with the CRDs, a scheduler and the RuntimeClass, and no node, chart or operator."""
    stash = request.config.stash
    if RUNNING not in stash:
        stash[RUNNING] = Fleet(scheduler=True)
    fleet = stash[RUNNING]
    yield fleet
    for operator in fleet.operators:  # pytest shows this if the test failed
        print(f"--- {operator.name}, exit code {operator.exit_code}\n{tail(operator.log(), 60)}")
    try:
        fleet.reset()
    except BaseException:
        stop(request.config)  # the next test gets a new one
        raise


@pytest.fixture
def kube(fleet, tmp_path):
    return Kube(fleet.kubeconfig, None, tmp_path)
