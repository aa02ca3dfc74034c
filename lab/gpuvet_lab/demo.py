"""The demo: five nodes' verdicts from a real cluster, or from `gpuvet check` where none can run."""

import tempfile
from pathlib import Path

from rich.console import Console

from gpuvet.cli.render import print_findings
from gpuvet.model.report import Finding
from gpuvet_lab.cache import step
from gpuvet_lab.cluster import DEMO_NODES, Lab, why_unavailable
from gpuvet_lab.process import LabError, wait_for
from gpuvet_lab.sim import load_profile, materialize

API = "/apis/gpuvet.dev/v1alpha1"
VERDICT_EXIT_CODES = (0, 1, 3)


def run_demo() -> None:
    if reason := why_unavailable():
        print(f"No cluster can run here: {reason}.")
        print("These are the same nodes through `gpuvet check`, which runs the same probes and rules.")
        show_checks()
        return
    with Lab.start(DEMO_NODES) as lab:
        lab.install_chart()
        _wait_for_verdicts(lab)
        _show_verdicts(lab)
    print("\nThe lab has been removed. `make lab-up` starts one that stays.")


def _heading(text: str) -> None:
    Console().print(f"\n{text}", style="bold", highlight=False, markup=False)


def _wait_for_verdicts(lab: Lab) -> None:
    gpu_nodes = sum(1 for profile in DEMO_NODES.values() if load_profile(profile).gpu_capacity)

    def settled() -> bool:
        nodes = lab.api.get(f"{API}/gpuvalidations/default").get("status", {}).get("nodes", {})
        return bool(nodes.get("total") == gpu_nodes and nodes.get("pending") == 0)

    with step("Waiting for the verdicts"), lab.explaining():
        wait_for("the verdicts", settled, timeout=180)


def _show_verdicts(lab: Lab) -> None:
    for kind in ("gpuvalidations", "gpunodereports"):
        _heading(f"$ kubectl get {kind}")
        print(lab.kubectl("get", kind), end="")
    for report in lab.api.get(f"{API}/gpunodereports")["items"]:
        if findings := report.get("status", {}).get("findings"):
            _heading(f"Node {report['metadata']['name']}")
            print_findings([Finding.from_json(finding) for finding in findings])


def show_checks() -> None:
    with tempfile.TemporaryDirectory(prefix="gpuvet-demo-") as scratch:
        for node, name in DEMO_NODES.items():
            profile = load_profile(name)
            if not profile.gpu_capacity:
                _heading(f"Node {node}")
                print("No GPU, so the operator leaves it alone.")
                continue
            machine = materialize(profile, Path(scratch, node))
            labels = [f"--label={key}={value}" for key, value in profile.node_labels.items()]
            done = machine.run_check(*labels)
            if done.returncode not in VERDICT_EXIT_CODES or not done.stdout:
                raise LabError(f"`gpuvet check` exited with {done.returncode} on {node}:\n{done.stderr}")
            _heading(f"Node {node}")
            # Show each path as a container would see it, without the scratch folder.
            output = done.stdout
            for inside, on_host in machine.mounts.items():
                output = output.replace(str(on_host), inside)
            print(output, end="")
