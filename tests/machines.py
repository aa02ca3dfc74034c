"""Simulated machines, and what `gpuvet check` makes of them."""

import json

from gpuvet_lab.sim import load_profile, materialize

EXIT_CODES = {"Passed": 0, "Failed": 1, "Unknown": 3}


def machine_in(folder, base="healthy", **overrides):
    return materialize(load_profile(base, overrides), folder / "machine")


def report_of(done):
    """Parse a run's JSON, holding it to what every report must satisfy."""
    assert done.stderr == ""
    report = json.loads(done.stdout)
    assert done.returncode == EXIT_CODES[report["verdict"]]
    assert report["schema"] == 1
    assert report["reason"] == (None if report["verdict"] == "Passed" else report["findings"][0]["reason"])
    assert report["blame"] == (report["reason"] and report["findings"][0]["blame"])
    assert (report["verdict"] == "Failed") == any(f["severity"] == "error" for f in report["findings"])
    for finding in report["findings"]:
        assert finding.keys() == {"check", "reason", "severity", "message", "fix", "evidence", "blame"}
        assert finding["message"]
        assert finding["fix"]
    return report


def check(machine, *args, env=None):
    return report_of(machine.run_check("-o", "json", *args, env=env))


def fault(function, action, **more):
    return {"faults": [{"function": function, "action": action, **more}]}


def reasons(report):
    return [finding["reason"] for finding in report["findings"]]
