"""Quarantines, history and untested nodes, on a real API server."""

import json
from datetime import timedelta

from fleets import FAILED, comes_to, plugin, tainted, taints, values
from kube import GPUVET, eventually

from gpuvet_lab.sim import load_profile

QUARANTINES = f"{GPUVET}/gpuquarantines"


def two_gpus(driver=None, **gpus):
    more = {"driver": {"version": driver}} if driver else {}
    return load_profile("healthy", {"gpus": {"count": 2} | gpus, "container": {"cupy": "absent"}} | more)


HEALTHY, BUSY = two_gpus(), two_gpus(used_mib=72000, utilization=98)
WRONG = two_gpus(at={1: {"wrong_element": 7}})


def held(kube):
    return {each["spec"]["uuid"]: each["status"].get("node") for each in kube.get(QUARANTINES)["items"]}


def run_with(fleet, kube, **profiles):
    """Give each node its profile, and wait for the result of a run on it."""
    before = {name: kube.report(name)["state"]["lastRun"]["request"].get("nodeToken") for name in profiles}
    for name, profile in profiles.items():
        fleet.nodes[name].set_profile(profile, publish=False)
        annotations = {"gpuvet.dev/revalidate": str(len(fleet.nodes[name].pods))}
        fleet.api.call("PATCH", f"/api/v1/nodes/{name}", {"metadata": {"annotations": annotations}})
    for name, token in before.items():
        eventually(name, lambda: kube.report(name)["state"]["lastRun"]["request"].get("nodeToken") != token)  # noqa: B023
    comes_to(kube)


def test_a_fleet_remembers_its_faulty_gpus(fleet, kube):
    ecc = two_gpus(at={0: {"ecc_volatile": 1}})
    fails = load_profile("healthy", {"gpus": {"count": 2, "compute_mode": "prohibited"}})
    first = {"sum": WRONG, "swap": WRONG, "driver": two_gpus(wrong_element=7), "flap": ecc, "loaded": fails}
    nodes = {name: fleet.add_node(name, profile) for name, profile in (first | {"idle": HEALTHY}).items()}
    nodes["idle"].clock_skew = timedelta(hours=5)
    fleet.install(values(taint={"enabled": True, "budget": "100%"}, startupGrace="0s"))
    operator = fleet.start_operator()
    comes_to(kube, failed=5, passed=1)
    uuids = {name: node.gpu_uuids for name, node in nodes.items()}
    assert held(kube) == {uuids["sum"][1]: "sum", uuids["swap"][1]: "swap"} | dict.fromkeys(
        uuids["driver"], "driver"
    )
    assert "ownerReferences" not in kube.get(f"{QUARANTINES}/{uuids['sum'][1].lower()}")["metadata"]
    eventually("a taint after one wrong result", lambda: tainted(fleet) >= {"sum", "swap", "driver"})
    assert (
        f'quarantined_gpu{{node="sum",reason="WrongResult",uuid="{uuids["sum"][1]}"}} 1' in operator.metrics()
    )
    tested = kube.report("idle")
    assert tested["durationSeconds"] < 120  # though its clock is hours ahead

    # A pass clears nothing. Work on a node that has failed confirms the failure.
    run_with(fleet, kube, sum=HEALTHY, driver=HEALTHY, flap=HEALTHY, loaded=BUSY, idle=BUSY)
    eventually("the busy node's taint", lambda: tainted(fleet) == {"sum", "swap", "driver", "loaded"})
    assert (kube.labels("idle")["validated"], kube.report("idle")["testedAt"]) == ("true", tested["testedAt"])
    assert 'untested_since_timestamp_seconds{node="idle"}' in operator.metrics()
    assert "when a kernel last ran" in plugin(kube, "why", "idle").stdout

    # Nor does a reboot or registering again. The card of `swap` goes to `idle`.
    nodes["sum"].reboot()
    moved = {"swap": two_gpus(at={1: {"origin": "idle"}}), "idle": two_gpus(at={1: {"origin": "swap"}})}
    run_with(fleet, kube, driver=two_gpus("580.105.08"), flap=ecc, **moved)
    events = (
        "/api/v1/namespaces/default/events?fieldSelector=involvedObject.name=flap,reason=EccUncorrectable"
    )
    eventually("one event that counts both", lambda: [e["count"] for e in kube.get(events)["items"]] == [2])
    nodes["sum"].recreate()
    nodes["flap"].set_profile(HEALTHY, publish=False)
    nodes["flap"].recreate()
    eventually(
        "runs on both", lambda: len(nodes["sum"].pods) == 4 and kube.labels("flap").get("validated") == "true"
    )
    run_with(fleet, kube, flap=ecc)
    run_with(fleet, kube, flap=HEALTHY)
    assert held(kube) == {uuids["sum"][1]: "sum", uuids["swap"][1]: "idle", uuids["flap"][0]: "flap"}
    reasons = {name: kube.labels(name).get("reason") for name in nodes if name != "loaded"}
    assert reasons == {
        "sum": "WrongResult",
        "idle": "WrongResult",
        "flap": "EccUncorrectable",
        "swap": None,
        "driver": None,
    }
    assert tainted(fleet) == {"sum", "idle", "flap", "loaded"}

    assert uuids["flap"][0] in plugin(kube, "release", "flap").stdout
    released = json.loads(plugin(kube, "release", uuids["sum"][1], "-o", "json").stdout)["released"]
    assert released == [{"uuid": uuids["sum"][1], "node": "sum", "reason": "WrongResult"}]
    eventually("both taints to go", lambda: tainted(fleet) == {"idle", "loaded"})
    history = plugin(kube, "history", "flap", "-o", "json")
    verdicts = [each["verdict"] for each in json.loads(history.stdout)["history"]]
    assert (history.returncode, verdicts) == (0, ["Passed", "Unknown", "Failed", "Passed"])

    operator.terminate()
    assert "Kept 1 GpuQuarantine" in plugin(kube, "cleanup").stdout
    assert list(held(kube)) == [uuids["swap"][1]]
    assert (plugin(kube, "cleanup", "--quarantines").returncode, held(kube)) == (0, {})


def test_a_gpu_is_held_while_its_quarantine_cannot_be_stored(fleet, kube):
    crd = fleet.chart / "crds/gpuquarantines.yaml"
    kube.kubectl("delete", f"--filename={crd}")
    try:
        bad = fleet.add_node("bad", WRONG)
        fleet.add_node("good", HEALTHY)
        fleet.install(values(taint={"enabled": True}))
        operator = fleet.start_operator()
        comes_to(kube, failed=1, passed=1)
        run_with(fleet, kube, bad=HEALTHY)
        assert (kube.labels("bad")["reason"], taints(bad)) == ("WrongResult", [FAILED])
        assert "gpuvet_operator_quarantines_available 0" in operator.metrics()
        operator.link.refuse(403, count=2, matching="^POST .*gpuquarantines")
    finally:
        kube.kubectl("apply", "--server-side", f"--filename={crd}")
        kube.kubectl("wait", "--for=condition=Established", f"--filename={crd}")
    assert eventually("the quarantine", lambda: held(kube)) == {bad.gpu_uuids[1]: "bad"}
    assert (len(operator.link.refused), kube.labels("bad")["validated"]) == (2, "false")
