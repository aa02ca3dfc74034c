"""The device plugin's count and DRA's slices, on a real API server."""

import time

from fleets import comes_to
from kube import eventually

from gpuvet_lab.sim import load_profile

WARNED = ["GpuNotAllocatable"]


def profile(gpus=None, **node):
    return load_profile("healthy", {"gpus": {"count": 2} | (gpus or {}), "node": node})


def reasons(kube, node):
    return [found["reason"] for found in kube.report(node)["findings"]]


def is_timed(kube, node):
    """Whether the operator has seen that pods cannot get the node's GPUs, and waits to report it."""
    return "unallocatableSince" in kube.report(node)["state"]


def test_gpus_that_pods_cannot_get_are_reported_within_two_minutes(fleet, kube):
    short, moved = fleet.add_node("short", profile()), fleet.add_node("moved", profile())
    bare = fleet.add_node("bare", profile(dra=True))
    operator = fleet.start_operator()
    comes_to(kube, passed=3)
    start = time.monotonic()
    short.set_profile(profile(gpu_allocatable=1))
    moved.set_profile(profile(dra=True))
    bare.set_profile(profile(gpu_capacity=0))
    for node in ("short", "bare"):
        eventually(f"a warning on {node}", lambda node=node: reasons(kube, node) == WARNED, 120)
        print(f"{node}: {time.monotonic() - start:.0f} s")
    comes_to(kube, passed=3)
    assert (len(short.pods), reasons(kube, "moved"), is_timed(kube, "moved")) == (2, [], False)
    assert 'node="short",reason="GpuNotAllocatable",severity="warning"} 1' in operator.metrics()

    short.set_profile(profile())
    bare.set_profile(profile(dra=True))
    eventually("both to clear", lambda: reasons(kube, "short") == reasons(kube, "bare") == [])


def test_an_absent_dra_api_offers_nothing_and_a_forbidden_one_leaves_it_open(fleet, kube):
    def hand_over(leader, status, matching):
        standby = fleet.start_operator()
        standby.link.refuse(status, matching=matching)
        leader.terminate()
        return standby

    def timed(*nodes):
        eventually(
            f"only {nodes} to be timed", lambda: {n for n in fleet.nodes if is_timed(kube, n)} == set(nodes)
        )

    fleet.add_node("dra", profile(dra=True))
    fleet.add_node("bare", profile(gpu_capacity=0))
    operator = fleet.start_operator()
    comes_to(kube, passed=2)
    timed("bare")
    operator = hand_over(operator, 403, "/resourceslices")
    timed()
    assert "Cannot follow ResourceSlices" in operator.log()
    operator = hand_over(operator, 404, "/apis/resource.k8s.io")
    timed("bare", "dra")
    operator.link.restore()
    timed("bare")
