"""Anyone with the right may edit a report. No edit stops the node's plan, the status or the metrics."""

import copy
import functools
import operator
from datetime import timedelta

import pytest
from world import World

from gpuvet_operator.api.node import Node
from gpuvet_operator.controller.metrics import FleetCollector
from gpuvet_operator.fleet.ownership import fleets
from gpuvet_operator.fleet.status import validation_status

GONE = object()
BY_TYPE = {str: ["", "9999-12-31T23:59:59Z"], int: [-5, 2**62], list: [[], [1]], dict: [{}, "x"], bool: []}


def edits(data, path=()):
    for key, value in data.items() if isinstance(data, dict) else enumerate(data[:2]):
        yield from (((*path, key), new) for new in (GONE, *BY_TYPE[type(value)]))
        if isinstance(value, dict | list) and key not in ("facts", "request", "gpuResults"):
            yield from edits(value, (*path, key))


@pytest.mark.parametrize("runs", [["mislabelled", "all busy"], ["ecc", "wrong-result"]], ids=str)
def test_no_edit_raises_and_the_next_run_mends_the_report(measured, runs):
    original = World()
    original.labels["nvidia.com/cuda.driver-version.full"] = "470.57.02"
    for name in runs:
        original.run(measured(name))
    original.request().set_states([{"waiting": {"reason": "ErrImagePull"}}])
    original.settle().status["facts"] = {}
    failures = []
    for path, value in edits(original.status):
        world = copy.copy(original)
        world.node, world.status = copy.deepcopy((original.node, original.status))
        world.quarantines = dict(original.quarantines)
        parent = functools.reduce(operator.getitem, path[:-1], world.status)
        parent.pop(path[-1]) if value is GONE else parent.__setitem__(path[-1], value)
        try:
            node = Node.from_json(world.node)
            known = fleets([world.job], [node], {node.name: world.record})
            validation_status(known[0], world.now)
            FleetCollector(known.copy).text()
            world.now += timedelta(hours=1)
            assert world.settle().pod, "no run follows"
            assert world.verdict_labels[0] == "false" or not original.quarantines
        except Exception as error:
            failures.append((path, value, error))
    assert not failures


def test_a_pass_whose_run_is_edited_to_a_failure_is_run_again(world, measured):
    world.run(measured("healthy")).status["state"]["lastRun"]["verdict"] = "Failed"
    assert world.settle().verdict_labels == ("false", "ValidatorError")
    assert world.run(measured("healthy")).verdict_labels == ("true", None)
