"""What a validator pod's init containers give on a profile, found by running them once on the simulator."""

import hashlib
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from gpuvet_lab.api import Json
from gpuvet_lab.oci import requested_gpus
from gpuvet_lab.sim import Machine, Profile, materialize

_MODULE = "gpuvet.pod.stage"
_CREATE_FAILED = "failed to create containerd task: failed to create shim task: OCI runtime create failed: "
_MESSAGES_LIMIT, _MESSAGE_LIMIT = 12 * 1024, 4096  # the kubelet's, for a pod and for a container


@dataclass(frozen=True)
class Exit:
    code: int
    reason: str
    message: str = ""
    log: str = ""


Exits = dict[str, Exit]  # by container, up to the first that failed


def is_validator(pod: Json) -> bool:
    return any(_MODULE in each.get("command", []) for each in pod["spec"].get("initContainers", []))


def on_node(exits: Exits, profile: Profile, node: str) -> Exits:
    """Put the node's own UUIDs into a recording, since running the stages for each node would take hours."""
    pairs = list(zip(profile.uuids, profile.on_node(node).uuids, strict=True))

    def renamed(text: str) -> str:
        for recorded, own in pairs:
            text = text.replace(recorded[4:], own[4:])  # a Jetson leaves out "GPU-"
        return text

    def of_this_node(how: Exit) -> Exit:
        message, log = renamed(how.message), renamed(how.log)
        for before, after in zip(how.log.splitlines(), log.splitlines(), strict=True):
            message = message.replace(_digest(before), _digest(after))
        return replace(how, message=message, log=log)

    return {container: of_this_node(how) for container, how in exits.items()}


def _digest(line: str) -> str:
    """How a shortened termination message names the line of the log that has the whole report."""
    return hashlib.sha256(line.encode()).hexdigest()[:16]


class Recordings:
    def __init__(self) -> None:
        self._pool = ThreadPoolExecutor(8)
        self._made: dict[tuple[str, str], Future[Exits]] = {}

    def get(self, profile: Profile, spec: Json) -> Future[Exits]:
        inputs = [
            [each.get(field) for field in ("name", "command", "args", "env", "resources")]
            for each in spec["initContainers"]
        ]
        key = profile.model_dump_json(), json.dumps([inputs, spec.get("runtimeClassName")])
        if key not in self._made:
            self._made[key] = self._pool.submit(_record, profile, spec)
        return self._made[key]

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)


def _record(profile: Profile, spec: Json) -> Exits:
    limit = min(_MESSAGE_LIMIT, _MESSAGES_LIMIT // len(spec["initContainers"] + spec["containers"]))
    exits: Exits = {}
    with tempfile.TemporaryDirectory() as folder:
        for container in spec["initContainers"]:
            env = {each["name"]: each.get("value", "") for each in container.get("env", [])}
            count = requested_gpus(container)
            asked = "runtimeClassName" in spec and env.get("NVIDIA_VISIBLE_DEVICES", "") not in ("", "void")
            machine = materialize(profile.allotted(count) if count else profile, Path(folder, "machine"))
            if (count or asked) and machine.refusal:
                cause = _CREATE_FAILED + machine.refusal
                result = Exit(128, "StartError", cause)
            elif _MODULE in container.get("command", []):
                env |= machine.host_env if count or asked else {}
                result = _run(container, env, machine, Path(folder), limit)
            else:
                result = Exit(0, "Completed")
            exits[container["name"]] = result
            if result.code:
                break
    return exits


def _run(container: Json, env: dict[str, str], machine: Machine, folder: Path, limit: int) -> Exit:
    message = folder / "message"
    message.write_text("")
    words = [word.replace("$$", "$") for word in container["command"][1:] + container.get("args", [])]
    # The last of a repeated option wins.
    places = (f"--facts={folder}/facts.json", f"--message={message}", f"--root={machine.root}")
    path = os.pathsep.join(filter(None, (env.get("PYTHONPATH"), os.environ.get("PYTHONPATH"))))
    done = subprocess.run(
        [sys.executable, *words, *places],
        env=env | {"HOME": str(folder), "PYTHONPATH": path},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    code = done.returncode if done.returncode >= 0 else 128 - done.returncode
    text = message.read_text()
    if code and not text and container.get("terminationMessagePolicy") == "FallbackToLogsOnError":
        text = done.stdout[-2048:]
    return Exit(code, "Error" if code else "Completed", text[-limit:], done.stdout)
