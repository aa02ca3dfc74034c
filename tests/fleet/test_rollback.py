"""A later version's report, on a real API server with this version's CRD."""

from fleets import comes_to
from kube import GPUVET, eventually
from world import later_status


def test_a_later_versions_report_is_not_pruned_refused_or_erased(fleet, kube):
    fleet.add_node("a")
    first = fleet.start_operator()
    comes_to(kube, passed=1)
    first.kill()
    ours, later = kube.report("a"), later_status()
    later["state"] = ours["state"] | {"lastRun": ours["state"]["lastRun"] | {"verdict": "Failed"}}
    later["gpus"][0]["count"] = ours["gpus"][0]["count"]
    later["measuredAt"] = ours["measuredAt"]
    fleet.api.call("PATCH", f"{GPUVET}/gpunodereports/a", {"status": None})
    fleet.api.call("PATCH", f"{GPUVET}/gpunodereports/a", {"status": later})
    assert kube.report("a") == later

    kube.kubectl("delete", "lease", "gpuvet-operator", "--namespace=gpuvet")
    fleet.nodes["a"].hold()
    fleet.start_operator()
    kube.wait_for_verdict("a", "false", "WarpCoreBreach")
    # No workload is listed, so its result goes, and that write must keep the rest.
    eventually("a write", lambda: not kube.report("a")["workloads"])
    assert kube.report("a") == later | {"workloads": []}
    fleet.nodes["a"].release()
    kube.revalidate("node/a")
    assert kube.wait_for_verdict("a", "true")["timeline"] == later["timeline"]
