"""Edits a container's OCI spec just before runc creates it, as NVIDIA's runtime does.

Usage: oci.py PLAN HANDLER RUNC-ARGUMENTS... This runs at every container start and counts towards
pod latency, so it imports next to nothing; runtime.py works out the plan beforehand.
"""

# ruff: noqa: PTH123 (importing pathlib would take longer than all the rest)
from __future__ import annotations

import _socket
import json
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

PODS_PORT = 10255  # the kubelet's read-only port, in the node's own network


class Refused(Exception):
    """NVIDIA's runtime gives up before it has run runc."""


def requested_gpus(container: dict[str, Any]) -> int:
    return int(container.get("resources", {}).get("limits", {}).get("nvidia.com/gpu", 0))


def _is_sandbox(spec: dict[str, Any]) -> bool:
    return bool(spec.get("annotations", {}).get("io.kubernetes.cri.container-type") == "sandbox")


def _request(annotations: dict[str, str]) -> int:
    """How many GPUs this container requests. An OCI spec does not say, so the kubelet is asked."""
    kubelet = _socket.socket()
    kubelet.settimeout(30)
    kubelet.connect(("127.0.0.1", PODS_PORT))
    kubelet.sendall(b"GET /pods HTTP/1.0\r\n\r\n")
    reply = b"".join(iter(lambda: kubelet.recv(1 << 16), b""))
    kubelet.close()
    for pod in json.loads(reply.partition(b"\r\n\r\n")[2])["items"] or []:
        if pod["metadata"]["uid"] == annotations["io.kubernetes.cri.sandbox-uid"]:
            for container in pod["spec"].get("initContainers", []) + pod["spec"]["containers"]:
                if container["name"] == annotations["io.kubernetes.cri.container-name"]:
                    return requested_gpus(container)
    return 0


def edit(spec: dict[str, Any], plan: dict[str, Any], handler: str, rootfs: str, request: int = 0) -> None:
    if _is_sandbox(spec):
        return

    def add_hook(stage: str, command: list[str]) -> None:
        hooks = spec.setdefault("hooks", {}).setdefault(stage, [])
        hooks.append({"path": command[0], "args": [*command, rootfs]})

    add_hook("createContainer", plan["kernel"])
    env = dict(entry.partition("=")[::2] for entry in spec["process"].get("env", []))
    if request:  # a device plugin's answer, which holds under any handler and whatever the variable says
        plan = plan | plan["allotments"][min(request, len(plan["allotments"])) - 1]
    elif handler != "nvidia" or env.get("NVIDIA_VISIBLE_DEVICES", "") in ("", "void"):
        return
    if plan["refused_by_runtime"]:
        raise Refused(plan["refusal"])
    if plan["refusal"]:
        add_hook("prestart", [*plan["refusing_hook"], plan["refusal"]])
        return
    spec["mounts"] += plan["mounts"]
    spec["process"]["env"] = [f"{name}={value}" for name, value in (env | plan["env"]).items()]
    add_hook("createContainer", plan["ldconfig"])


def _main(plan_path: str, handler: str, *runc_arguments: str) -> None:
    bundle = runc_arguments[runc_arguments.index("--bundle") + 1]
    with open(plan_path) as plan_file, open(f"{bundle}/config.json", "r+") as file:
        spec, plan = json.load(file), json.load(plan_file)
        request = _request(spec["annotations"]) if plan["allotments"] and not _is_sandbox(spec) else 0
        try:
            edit(spec, plan, handler, f"{bundle}/rootfs", request)
        except Refused as refusal:
            # containerd takes a runtime's error from the last line of this log.
            with open(runc_arguments[runc_arguments.index("--log") + 1], "a") as log:
                log.write(json.dumps({"level": "error", "msg": str(refusal)}) + "\n")
            sys.exit(1)
        file.seek(0)
        file.write(json.dumps(spec))
        file.truncate()


if __name__ == "__main__":
    _main(*sys.argv[1:])
