"""An image in a registry, through the ORAS client and with Docker's or Podman's stored credentials."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, cast

import oras.auth
import oras.defaults
import oras.provider
import oras.utils
import requests
import urllib3

from gpuvet.collect.files.budget import Budget, UnreadableInput
from gpuvet.collect.files.image import Manifest, parse, read_image
from gpuvet.collect.files.references import Reference
from gpuvet.model.programs import Program

SILENCE_SECONDS = 30
_MANIFESTS = (
    "application/vnd.oci.image.index.v1+json",
    "application/vnd.oci.image.manifest.v1+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
)
_LOOPBACK = re.compile(r"(localhost|127\.\d+\.\d+\.\d+|\[::1\])(:\d+)?")
_HUB = oras.defaults.registry
_HUB_API = _HUB.default_v2_registry["host"]
_HUB_NAMES = (None, _HUB.index_name, _HUB.index_hostname, _HUB_API)


def read_registry(name: str, reference: Reference, cpu: str | None, budget: Budget) -> Program:
    try:
        client = _Client(reference, budget)
        with client.manifest(reference.digest or reference.tag) as file:
            manifest = parse(Manifest, file, "manifest", reference.digest)
        return read_image(name, manifest, client.manifest, client.blob, cpu, budget)
    except (requests.RequestException, urllib3.exceptions.HTTPError) as error:
        # These wrap the cause in layers, and may quote a signed URL.
        cause: BaseException = error
        while cause.__context__ or cause.__cause__:
            cause = cause.__cause__ or cast(BaseException, cause.__context__)
        why = re.sub(r"\?\S+", "", str(cause))
        raise UnreadableInput(
            f"there is no such file, and its registry did not answer in full: {why}"
        ) from None


class _Body(io.RawIOBase):
    """A response body that checks the time limit at each read, however slowly the data arrives."""

    def __init__(self, response: requests.Response, budget: Budget) -> None:
        self._raw, self._budget = response.raw, budget

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._budget.tick()
        data = self._raw.read1(len(buffer), decode_content=False)
        buffer[: len(data)] = data
        return len(data)


class _Client:
    def __init__(self, reference: Reference, budget: Budget) -> None:
        hub, self._budget = reference.host in _HUB_NAMES, budget
        self._host = _HUB_API if hub else reference.host or ""
        self._repository = (
            "library/" if hub and "/" not in reference.repository else ""
        ) + reference.repository
        self._oras = oras.provider.Registry(self._host)
        session = self._oras.session
        session.request = partial(session.request, timeout=SILENCE_SECONDS)
        session.headers["Accept-Encoding"] = "identity"
        self._base, challenge = self._ping()
        if challenge.lower().startswith("basic"):
            self._oras.auth = oras.auth.get_auth_backend("basic", session)
        self._log_in((_HUB.index_server, *_HUB_NAMES[1:]) if hub else (self._host, f"https://{self._host}"))

    def _ping(self) -> tuple[str, str]:
        """Like Docker, fall back to plain HTTP only on this machine itself."""
        base = f"https://{self._host}/v2/"
        try:
            response = self._oras.session.get(base, stream=True)
        except requests.exceptions.SSLError:
            if not _LOOPBACK.fullmatch(self._host):
                raise
            response = self._oras.session.get(base := f"http://{self._host}/v2/", stream=True)
        with response:
            return base, response.headers.get("Www-Authenticate", "")

    def _log_in(self, names: tuple[str, ...]) -> None:
        """ORAS reads only ~/.docker/config.json by itself, and knows Docker Hub by one name."""
        auth, environ = self._oras.auth, os.environ
        files = (
            environ.get("REGISTRY_AUTH_FILE"),
            Path(environ.get("DOCKER_CONFIG") or Path("~/.docker").expanduser(), "config.json"),
            environ.get("XDG_RUNTIME_DIR") and Path(environ["XDG_RUNTIME_DIR"], "containers/auth.json"),
        )
        for file in (file for file in files if file and Path(file).is_file()):
            try:
                auth._auth_config = oras.utils.read_json(str(file))
                if any(auth._load_auth(name) for name in names):
                    return
            except (ValueError, KeyError, AttributeError, TypeError) as error:
                raise UnreadableInput(
                    f"the credentials in {file} cannot be used: {type(error).__name__}"
                ) from None

    @contextmanager
    def _get(self, path: str, what: str) -> Iterator[IO[bytes]]:
        # ORAS would retry any failure, a refused password included, for two minutes.
        request = oras.provider.Registry.do_request.__wrapped__
        url, accept = f"{self._base}{self._repository}/{path}", {"Accept": ", ".join(_MANIFESTS)}
        refused = UnreadableInput(
            f"there is no such file, and {self._host} refused access to {self._repository}. "
            "Check the name, and log in with `docker login`"
        )
        try:
            response = request(self._oras, url, headers=accept, stream=True)
        except (ValueError, AttributeError):  # how ORAS says that it has no answer to a challenge
            raise refused from None
        with response:
            if response.status_code in (401, 403):
                raise refused
            if response.status_code == 404:
                raise UnreadableInput(
                    f"there is no such file, and {self._host} has no {what} in {self._repository}"
                )
            if response.status_code != 200:
                raise UnreadableInput(
                    f"{self._host} answered {response.status_code} {response.reason} for {what}"
                )
            yield io.BufferedReader(_Body(response, self._budget))

    def manifest(self, name: str) -> AbstractContextManager[IO[bytes]]:
        return self._get(f"manifests/{name}", f"image {name}")

    def blob(self, digest: str) -> AbstractContextManager[IO[bytes]]:
        return self._get(f"blobs/{digest}", f"blob {digest}")
