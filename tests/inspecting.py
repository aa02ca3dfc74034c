"""`gpuvet inspect`, run as a user runs it, but in this process."""

import json
from types import SimpleNamespace

from click.testing import CliRunner
from machines import report_of

from gpuvet.cli import gpuvet


def run(*args, env=None):
    env = {"LD_LIBRARY_PATH": None, "LD_PRELOAD": None} | (env or {})
    done = CliRunner().invoke(gpuvet, ["inspect", *map(str, args)], env=env, catch_exceptions=False)
    # A slow machine gets lines of progress.
    errors = "".join(line for line in done.stderr.splitlines(True) if not line.startswith("Reading "))
    return SimpleNamespace(returncode=done.exit_code, stdout=done.stdout, stderr=errors)


def inspect(*args, env=None):
    report = report_of(run(*args, "-o", "json", env=env))
    assert report["reason"] != "ValidatorError", report["findings"]
    return report


def refusal(*args, env=None):
    done = run(*args, env=env)
    assert (done.returncode, done.stdout) == (2, ""), done
    return done.stderr


def outcome(report):
    """The errors, and then the warnings in brackets."""
    forms = {"error": "{}", "warning": "({})"}
    return " ".join(
        forms[f["severity"]].format(f["reason"]) for f in report["findings"] if f["severity"] in forms
    )


def needs(report):
    return report["facts"]["inspection"]["inputs"][0]


def fix(report):
    [only] = {finding["fix"] for finding in report["findings"] if finding["severity"] == "error"}
    return only


def saved_report(path, driver, cuda, name, capability, brand):
    gpus = [{"index": 0, "name": name, "computeCapability": capability, "brand": brand}]
    facts = {"driverVersion": driver, "cudaVersion": cuda, "nvml": {"gpus": gpus}}
    path.write_text(json.dumps({"schema": 1, "verdict": "Passed", "facts": facts}))
    return path
