"""The few API calls the lab makes itself. Starting kubectl for each poll would starve a small machine."""

import json
import ssl
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPException, HTTPSConnection
from typing import Any

import yaml

from gpuvet_lab import pki, state
from gpuvet_lab.process import LabError

ADMIN = state.PKI / "admin"
Json = dict[str, Any]


class Api:
    def __init__(self) -> None:
        server = yaml.safe_load(state.KUBECONFIG.read_text())["clusters"][0]["cluster"]["server"]
        self._address = server.removeprefix("https://")
        self._tls = ssl.create_default_context(cafile=pki.CA)
        self._tls.load_cert_chain(ADMIN.with_suffix(".crt"), ADMIN.with_suffix(".key"))

    def _request(self, method: str, path: str, body: Json | None = None) -> tuple[int, bytes]:
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        with closing(HTTPSConnection(self._address, context=self._tls, timeout=30)) as connection:
            connection.request(method, path, json.dumps(body) if body else None, {"Content-Type": kind})
            response = connection.getresponse()
            return response.status, response.read()

    def answers(self, path: str) -> bool:
        """Whether the path exists. A server that is still starting counts as no."""
        try:
            return self._request("GET", path)[0] == HTTPStatus.OK
        except (OSError, HTTPException):
            return False

    def call(self, method: str, path: str, body: Json | None = None) -> Json:
        """Return the reply; reading or deleting what does not exist gives an empty one."""
        try:
            status, reply = self._request(method, path, body)
        except (OSError, HTTPException) as error:
            raise LabError(f"the lab's API server does not answer: {error}") from error
        if status == HTTPStatus.NOT_FOUND and method in ("GET", "DELETE"):
            return {}
        if status >= HTTPStatus.BAD_REQUEST:
            raise LabError(f"{method} {path} gave {status}: {reply.decode()}")
        return dict(json.loads(reply))

    def get(self, path: str) -> Json:
        return self.call("GET", path)
