"""Probes run in children of a fresh interpreter, since pytest's own process may hold threads."""

import json
import subprocess
import sys
import textwrap
from contextlib import ExitStack
from types import SimpleNamespace

from gpuvet.collect.host import isolate

PRELUDE = """
import json, os, signal, threading, time
from gpuvet.model.codec import encode
from gpuvet.collect.host.isolate import Probe, run

def results(jobs, timeout=60):
    probes = [Probe(job) for job in jobs]
    run(probes, timeout)
    print(json.dumps([encode(probe.result) for probe in probes]))

def hang(watch):
    with watch("cuStuck"):
        threading.Event().wait()
"""


def results(code):
    done = subprocess.run(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(code)], capture_output=True, check=True
    )
    assert done.stderr == b""
    return json.loads(done.stdout)


def test_a_large_answer_arrives_whole_and_noise_does_not():
    answer = results(
        "results([lambda watch: (os.write(1, b'noise'), os.write(2, b'noise'), 'x' * 10**6)[2]])"
    )
    assert answer == ["x" * 10**6]


def test_each_way_of_dying_is_told_apart():
    raised, exited, killed = results("""
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        results([lambda w: 1 / 0, lambda w: os._exit(7), lambda w: os.kill(os.getpid(), signal.SIGKILL)])
    """)
    assert raised == {"kind": "crashed", "detail": "ZeroDivisionError: division by zero"}
    assert exited["detail"] == "ended without an answer (exit code 7)"
    assert killed["detail"].startswith("died of signal 9")


def test_running_out_of_time_in_many_short_calls_is_no_hang():
    (result,) = results("""
        def starved(watch):
            while True:
                with watch("cuQuick"):
                    pass
        results([starved], timeout=2)
    """)
    assert result["kind"] == "slow"


def test_a_call_caught_half_written_is_no_hang():
    (result,) = results("""
        def caught(watch):
            with watch("cuQuick"):
                watch._memory[:8] = bytes(8)  # its start is cleared, and its name not yet
                threading.Event().wait()
        results([caught], timeout=1)
    """)
    assert result["kind"] == "slow"


def test_a_parent_held_up_as_it_looks_does_not_lengthen_the_call(monkeypatch):
    watch, clock = isolate.CallTracker(), SimpleNamespace(monotonic=lambda: 100.0)
    monkeypatch.setattr(isolate, "time", clock)
    with ExitStack() as call:
        call.enter_context(watch("cuQuick"))

        def held_up():
            call.close()
            return 160.0

        clock.monotonic = held_up
        assert watch.current()[0] is None


def test_a_call_that_waits_for_a_starved_cpu_is_no_hang():
    found = results("""
        def spin(watch):
            os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
            with watch("cuHeavy"):
                while True:
                    pass
        results([spin] * 6, timeout=2)
    """)
    assert {result["kind"] for result in found} == {"slow"}


def test_eight_run_at_once_and_hung_ones_keep_their_places():
    found = results("results([hang] * 20, timeout=2)")
    assert [result["kind"] for result in found] == ["hung"] * 8 + ["slow"] * 12
    assert found[-1]["detail"].startswith("not started")


def test_places_are_reused():
    assert results("results([hang] + [lambda w, n=n: n for n in range(30)], timeout=2)")[1:] == list(
        range(30)
    )
