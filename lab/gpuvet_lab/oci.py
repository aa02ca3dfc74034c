"""Edits a container's OCI spec just before runc creates it, as NVIDIA's runtime does.

Usage: oci.py PLAN HANDLER RUNC-ARGUMENTS... This runs at every container start and counts towards
pod latency, so it imports next to nothing; runtime.py works out the plan beforehand.
"""

# ruff: noqa: PTH123 (importing pathlib would take longer than all the rest)
from __future__ import annotations

import json
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def edit(spec: dict[str, Any], plan: dict[str, Any], handler: str, rootfs: str) -> None:
    if spec.get("annotations", {}).get("io.kubernetes.cri.container-type") == "sandbox":
        return

    def add_hook(stage: str, command: list[str]) -> None:
        hooks = spec.setdefault("hooks", {}).setdefault(stage, [])
        hooks.append({"path": command[0], "args": [*command, rootfs]})

    add_hook("createContainer", plan["kernel"])
    env = dict(entry.partition("=")[::2] for entry in spec["process"].get("env", []))
    if handler != "nvidia" or env.get("NVIDIA_VISIBLE_DEVICES", "") in ("", "void"):
        return
    if plan["refuse"]:
        add_hook("prestart", plan["refuse"])
        return
    spec["mounts"] += plan["mounts"]
    spec["process"]["env"] = [f"{name}={value}" for name, value in (env | plan["env"]).items()]
    add_hook("createContainer", plan["ldconfig"])


def _main(plan_path: str, handler: str, *runc_arguments: str) -> None:
    bundle = runc_arguments[runc_arguments.index("--bundle") + 1]
    with open(plan_path) as plan, open(f"{bundle}/config.json", "r+") as file:
        spec = json.load(file)
        edit(spec, json.load(plan), handler, f"{bundle}/rootfs")
        file.seek(0)
        file.write(json.dumps(spec))
        file.truncate()


if __name__ == "__main__":
    _main(*sys.argv[1:])
