"""status.history and status.testedAt."""

from world import START

from gpuvet_operator.nodes.timeline import untested_since


def changes(world):
    return [(each["verdict"], each.get("reason")) for each in world.status["history"]]


def test_the_history_has_the_last_20_changes_newest_first(world, measured):
    world.run(measured("healthy")).wait(minutes=1).run(measured("healthy"))
    assert world.status["history"] == [{"at": "2030-01-01T00:00:00Z", "verdict": "Passed"}]
    world.reboot().run(measured("stub"), "libcuda").run(measured("ecc"), "libcuda")
    failures = [("Failed", "EccUncorrectable"), ("Failed", "StubLibcuda")]
    assert changes(world) == [*failures, ("Unknown", "Stale"), ("Passed", None)]
    for _ in range(10):
        world.run(measured("healthy")).run(measured("stub"), "libcuda")
    assert changes(world) == [("Failed", "StubLibcuda"), ("Passed", None)] * 10


def test_a_report_from_before_both_fields_is_left_alone_and_then_carried_on(world, measured):
    world.run(measured("healthy"))
    del world.status["history"], world.status["testedAt"]
    assert not world.writes()
    world.wait(minutes=1).run(measured("all busy"))
    assert world.status["testedAt"] == world.status["history"][0]["at"] == "2030-01-01T00:00:00Z"


def test_a_busy_node_keeps_the_time_when_a_kernel_last_ran(world, measured):
    assert untested_since(world.run(measured("healthy")).record) is None
    world.wait(minutes=1).run(measured("all busy"))
    assert (world.status["testedAt"], world.status["measuredAt"]) == (
        "2030-01-01T00:00:00Z",
        "2030-01-01T00:01:00Z",
    )
    assert untested_since(world.reboot().run(measured("all busy")).record) == START
    assert world.run(measured("only GPU 5 idle")).status["testedAt"] == "2030-01-01T00:01:00Z"


def test_a_node_that_was_never_idle_is_untested_since_its_first_run(world, measured):
    world.run(measured("all busy")).wait(seconds=10).run(measured("all busy"))
    assert ("testedAt" in world.status, untested_since(world.record)) == (False, START)
