"""The operator as PID 1 of namespaces of its own, with a pod's token and environment, but not its image."""

import os
import re
import shutil
import signal
import subprocess
import sys
import uuid
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException
from pathlib import Path

from gpuvet_lab import pki, state
from gpuvet_lab.api import Api, Json
from gpuvet_lab.control_plane import API_IP
from gpuvet_lab.fleet import template
from gpuvet_lab.fleet.link import Link
from gpuvet_lab.process import SCRIPTS, SYSTEM_PATH, LabError, tail, wait_for
from gpuvet_lab.sandbox import Sandbox


class Operator:
    def __init__(
        self,
        lab: Sandbox,
        api: Api,
        deployment: Json,
        number: int,
        *,
        args: Sequence[str],
        env: Mapping[str, str],
        direct: bool,
    ) -> None:
        self.name = f"{deployment['metadata']['name']}-{number}"
        subnet = f"10.{201 + number // 256}.{number % 256}"
        self.ip, self._gateway = f"{subnet}.2", f"{subnet}.1"
        self.addresses = (self.ip, self._gateway)
        """Where its requests come from, in the audit log."""
        self._lab, self._api = lab, api
        self._namespace = deployment["metadata"]["namespace"]
        spec = deployment["spec"]["template"]["spec"]
        self._account, self._container = spec["serviceAccountName"], spec["containers"][0]
        self._home = state.STATE / "operators" / self.name
        self._secrets = self._home / "serviceaccount"
        self._anchor: str | None = None
        self._cpu_seconds, self._peak_rss = 0.0, 0
        self._link: Link | None = None

        self._secrets.mkdir(parents=True)
        shutil.copyfile(pki.CA, self._secrets / "ca.crt")
        (self._secrets / "namespace").write_text(self._namespace)
        self.rotate_token()
        own = self._environment(API_IP if direct else self._gateway) | dict(env)
        self._child = self._spawn([*template.command(self._container, own), *args], own)
        pid_file = self._home / "init.pid"
        wait_for(f"the namespaces of {self.name}", lambda: pid_file.exists() or self._require_running())
        self._process = lab.process(pid_file)
        self._connect(f"pod{number}", int(pid_file.read_text()))
        if not direct:
            self._link = Link(lab, self._gateway, lambda: self.signal(signal.SIGKILL))
        assert self._child.stdin
        with self._child.stdin as go:
            go.write(b"\n")

    def _environment(self, server: str) -> dict[str, str]:
        fields = {
            "metadata.name": self.name,
            "metadata.namespace": self._namespace,
            "metadata.uid": str(uuid.uuid4()),
            "spec.nodeName": "control-plane",
            "spec.serviceAccountName": self._account,
            "status.podIP": self.ip,
        }
        return {
            "PATH": f"{Path(sys.executable).parent}:{SYSTEM_PATH}",
            "PYTHONPATH": os.environ.get("PYTHONPATH", ""),
            "HOME": str(self._home),
            "HOSTNAME": self.name,
            "KUBERNETES_SERVICE_HOST": server,
            "KUBERNETES_SERVICE_PORT": "443",
        } | template.environment(self._container, fields)

    def _spawn(self, command: list[str], env: dict[str, str]) -> subprocess.Popen[bytes]:
        # The shell's child is the new PID 1, and the shell turns a fatal signal into 128 + its number.
        isolate = ("unshare", "--pid", "--mount", "--net", "--uts", "sh", "-c", '"$@"; exit $?', "sh")
        with (self._home / "log").open("wb") as log:
            return subprocess.Popen(
                [*self._lab.entering, *isolate, "sh", SCRIPTS / "pod.sh", self._home, *command],
                env=env,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def _connect(self, link: str, pid: int) -> None:
        self._lab.ip(
            f"link add {link} type veth",
            f"link set veth0 netns {pid}",
            f"address add {self._gateway}/24 dev {link}",
            f"link set {link} up",
        )
        Sandbox(self._process, self._home).ip(
            "link set lo up",
            f"address add {self.ip}/24 dev veth0",
            "link set veth0 up",
            f"route add default via {self._gateway}",
        )

    @property
    def link(self) -> Link:
        if self._link is None:
            raise LabError(f"{self.name} was started with direct=True, so it has no link to hurt")
        return self._link

    def rotate_token(self) -> None:
        """Write a new token and revoke the old one, which the API server may still take for 10 s."""
        base = f"/api/v1/namespaces/{self._namespace}"
        # A token lasts only as long as the object that it is bound to.
        anchor = self._api.call("POST", f"{base}/secrets", {"metadata": {"generateName": "lab-token-"}})
        bound = {"apiVersion": "v1", "kind": "Secret", "name": anchor["metadata"]["name"]}
        request = {"spec": {"boundObjectRef": bound, "expirationSeconds": 86400}}
        issued = self._api.call("POST", f"{base}/serviceaccounts/{self._account}/token", request)
        state.write(self._secrets / "token", issued["status"]["token"])
        if self._anchor:
            self._api.call("DELETE", f"{base}/secrets/{self._anchor}")
        self._anchor = bound["name"]

    def signal(self, number: int) -> None:
        if self.exit_code is None:
            self._measure()
            self._process.signal(number)

    def kill(self) -> int:
        self.signal(signal.SIGKILL)
        return self.wait()

    def terminate(self) -> int:
        self.signal(signal.SIGTERM)
        return self.wait()

    def pause(self) -> None:
        self.signal(signal.SIGSTOP)

    def resume(self) -> None:
        self.signal(signal.SIGCONT)

    def wait(self, timeout: float = 60) -> int:
        wait_for(f"{self.name} to exit", lambda: self.exit_code is not None, timeout)
        return self._child.returncode

    def close(self) -> None:
        self.kill()
        if self._link:
            self._link.close()

    @property
    def exit_code(self) -> int | None:
        """None while it runs; 137 after SIGKILL, as for a container."""
        return self._child.poll()

    def log(self) -> str:
        return (self._home / "log").read_text(errors="replace")

    def get(self, path: str, port: str | int = "metrics", timeout: float = 10) -> tuple[int, str]:
        """Return the status and text of one of its pages; status 0 if nothing answers."""
        connection = HTTPConnection(self.ip, template.port(self._container, port), timeout=timeout)
        with closing(connection), suppress(OSError, HTTPException):
            self._lab.in_network(connection.connect)
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()
        return 0, ""

    def metrics(self) -> str:
        status, text = self.get("/metrics")
        if status != HTTPStatus.OK:
            raise LabError(f"/metrics of {self.name} gave {status}: {text}")
        return text

    def probe(self, kind: str) -> bool:
        """Whether the Deployment's "liveness", "readiness" or "startup" probe passes now."""
        probe = self._container[f"{kind}Probe"]
        status, _ = self.get(
            probe["httpGet"]["path"], probe["httpGet"]["port"], probe.get("timeoutSeconds", 1)
        )
        return HTTPStatus.OK <= status < HTTPStatus.BAD_REQUEST

    def wait_until_ready(self, timeout: float = 120) -> None:
        wait_for(
            f"{self.name} to be ready", lambda: self._require_running() or self.probe("readiness"), timeout
        )

    def _require_running(self) -> bool:
        if self.exit_code is not None:
            raise LabError(f"{self.name} exited with {self.exit_code}:\n{tail(self.log())}")
        return False

    @property
    def cpu_seconds(self) -> float:
        """User and system time. Once the process has ended, this and `peak_rss` give the last reading."""
        self._measure()
        return self._cpu_seconds

    @property
    def peak_rss(self) -> int:
        """In bytes."""
        self._measure()
        return self._peak_rss

    def _measure(self) -> None:
        if self.exit_code is None:
            with suppress(OSError):
                ticks = (self._process.folder / "stat").read_text().rpartition(")")[2].split()[11:15]
                self._cpu_seconds = sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")
                if peak := re.search(r"VmHWM:\s*(\d+)", (self._process.folder / "status").read_text()):
                    self._peak_rss = int(peak[1]) * 1024
