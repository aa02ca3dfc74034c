"""The API server, in plain JSON. The client's generated models would cost more CPU than all planning."""

import json
import os
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import urlencode

from kubernetes.aio import client, config

from gpuvet.text import plain
from gpuvet_operator.names import Json

PAGE_SIZE = 250  # of 26 KB nodes; larger pages raise the peak memory
_TIMEOUT_SECONDS = 30


class ApiError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(f"{status}: {message}")
        self.status = status
        self.message = message


@dataclass(frozen=True)
class Resource:
    api_version: str
    plural: str
    namespace: str | None = None
    label_selector: str | None = None

    def path(self, *parts: str) -> str:
        root = f"/apis/{self.api_version}" if "/" in self.api_version else f"/api/{self.api_version}"
        scope = ["namespaces", self.namespace] if self.namespace else []
        return "/".join([root, *scope, self.plural, *parts])


class Api:
    def __init__(self, configuration: Any) -> None:
        self._configuration = configuration
        self._client = client.ApiClient(configuration)

    @classmethod
    async def connect(cls) -> Self:
        configuration = client.Configuration()
        if "KUBERNETES_SERVICE_HOST" in os.environ:
            config.load_incluster_config(configuration)  # reads the token again as it rotates
        else:
            await config.load_kube_config(client_configuration=configuration)
        return cls(configuration)

    async def send(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        content_type: str = "application/json",
        query: Mapping[str, Any] | None = None,
        timeout: float = _TIMEOUT_SECONDS,  # noqa: ASYNC109
    ) -> bytes:
        headers = {"Content-Type": content_type, "User-Agent": "gpuvet-operator"}
        for auth in (await self._configuration.auth_settings()).values():
            headers[auth["key"]] = auth["value"]
        given = {key: value for key, value in (query or {}).items() if value}
        url = self._configuration.host + path + (f"?{urlencode(given)}" if given else "")
        response = await self._client.call_api(method, url, headers, body, _request_timeout=timeout)
        data: bytes = await response.read()
        if response.status >= 400:
            raise ApiError(response.status, _error_message(data))
        return data

    async def json(self, method: str, path: str, body: Any = None, **options: Any) -> Json:
        answer: Json = json.loads(await self.send(method, path, body, **options))
        return answer

    async def list(self, resource: Resource) -> AsyncIterator[Json]:
        query = {"limit": PAGE_SIZE, "labelSelector": resource.label_selector, "continue": None}
        while True:
            page = await self.json("GET", resource.path(), query=query)
            for item in page["items"]:
                yield item
            query["continue"] = page["metadata"].get("continue")
            if not query["continue"]:
                return


def _error_message(data: bytes) -> str:
    try:
        return plain(json.loads(data)["message"])
    except (ValueError, KeyError, TypeError):
        return plain(data.decode(errors="replace"))
