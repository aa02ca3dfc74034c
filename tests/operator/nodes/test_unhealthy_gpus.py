"""Whether earlier results still count for busy GPUs once the device plugin has marked one unhealthy."""

import pytest
from world import World

PASSED, BUSY = ("true", None), ("unknown", "GpuBusy")


@pytest.fixture
def passed(measured):
    return World().offer(8, 8).run(measured("healthy"))


def test_a_pass_on_older_results_is_withdrawn_until_a_kernel_has_run(passed, measured):
    passed.offer(7, 8).run(measured("all busy"))
    assert (passed.wake_at - passed.now).total_seconds() == 30
    assert (passed.wait(seconds=30).verdict_labels, passed.reasons[-1]) == (BUSY, "GpuNotAllocatable")
    assert (passed.status["gpusTested"], passed.status["gpusTotal"]) == (0, 8)
    assert passed.wait(seconds=1).pod is not None
    assert passed.run(measured("all busy")).verdict_labels == BUSY
    assert passed.offer(8, 8).run(measured("all busy")).verdict_labels == BUSY
    assert passed.run(measured("healthy")).run(measured("all busy")).verdict_labels == PASSED


def test_a_run_that_ends_after_the_grace_reuses_no_older_pass(passed, measured):
    assert passed.offer(7, 8).wait(seconds=40).run(measured("all busy")).verdict_labels == BUSY


def test_results_from_after_the_drop_count_until_the_count_falls_again(passed, measured):
    passed.offer(7, 8).run(measured("GPU 5 busy")).wait(seconds=30)
    assert (passed.verdict_labels, passed.status["gpusTested"]) == (BUSY, 7)
    assert (
        passed.run(measured("only GPU 5 idle")).wait(minutes=5).run(measured("all busy")).verdict_labels
        == PASSED
    )
    assert passed.offer(6, 8).run(measured("all busy")).wait(seconds=30).verdict_labels == BUSY


def test_a_pod_from_before_the_drop_proves_nothing(passed, measured):
    passed.request().offer(7, 8).run(measured("healthy"))
    assert passed.run(measured("all busy")).wait(seconds=30).verdict_labels == BUSY


def test_a_first_pass_with_a_gpu_already_unhealthy_counts(measured):
    world = World().offer(7, 8).run(measured("healthy")).wait(minutes=5)
    assert world.run(measured("all busy")).verdict_labels == PASSED


def test_a_flapping_count_costs_no_pass(passed, measured):
    for allocatable in (7, 8) * 20:
        if passed.offer(allocatable, 8).pod:
            passed.run(measured("all busy"))
        assert passed.wait(seconds=20).verdict_labels == PASSED


@pytest.mark.parametrize("allocatable", [8, 7])
def test_a_plugin_restart_costs_no_pass(measured, allocatable):
    world = World().offer(allocatable, 8).run(measured("healthy")).wait(minutes=1)
    assert world.offer(0, 8).run(measured("all busy")).wait(minutes=3).verdict_labels == PASSED
    assert world.offer(allocatable, 8).run(measured("all busy")).wait(minutes=3).verdict_labels == PASSED


def test_an_earlier_failure_is_kept(passed, measured):
    passed.run(measured("wrong-result")).offer(7, 8).run(measured("all busy")).wait(seconds=30)
    assert (
        passed.verdict_labels == passed.run(measured("all busy")).verdict_labels == ("false", "WrongResult")
    )
