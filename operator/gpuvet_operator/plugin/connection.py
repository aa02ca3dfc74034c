"""Reaching the cluster as kubectl would, and saying plainly when that fails."""

import asyncio
import json
import os
from collections.abc import Awaitable, Callable
from dataclasses import replace
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any, TypeVar
from urllib.parse import urlencode

import aiohttp
from kubernetes.aio import client
from multidict import CIMultiDict

from gpuvet import __version__
from gpuvet_operator.api import names
from gpuvet_operator.kube.client import NODES, TRANSPORT_ERRORS, Api, ApiError
from gpuvet_operator.plugin.kubeconfig import Context, find_context
from gpuvet_operator.plugin.login import Login, log_in
from gpuvet_operator.plugin.output import Refused
from gpuvet_operator.plugin.proxy import proxy_for

T = TypeVar("T")

_CONNECT_SECONDS = 5
_BUFFER_BYTES = 1 << 21  # a watch gives each object as one line
_TABLE = "application/json;as=Table;g=meta.k8s.io;v=v1"


class Client(Api):
    """The operator's client, with credentials that may expire while a command waits."""

    def __init__(self, context: Context, login: Login) -> None:
        super().__init__(client.Configuration(context.server))
        self.server, self._context, self._login = context.server, context, login
        self._proxy = proxy_for(context, os.environ)
        self._accepted = False  # so that bad credentials do not open a browser at each retry
        self._logging_in = asyncio.Lock()
        # The library's session would also send the passwords in ~/.netrc.
        self._session = aiohttp.ClientSession(read_bufsize=_BUFFER_BYTES)

    async def close(self) -> None:
        await self._session.close()

    async def node_names(self, selector: str | None = None) -> list[str]:
        """A table's row is a hundredth of the size of a Node."""
        query = urlencode({"includeObject": "None", "labelSelector": selector or ""})
        response = await self._open("GET", f"{self.server}{NODES.path()}?{query}", 60, accept=_TABLE)
        return [row["cells"][0] for row in json.loads(await response.read())["rows"] or ()]

    async def _attempt(self, method: str, url: str, body: Any, kind: str, seconds: float) -> bytes:
        return await (await self._open(method, url, seconds, body, kind)).read()

    async def _stream(self, url: str, seconds: float) -> aiohttp.ClientResponse:
        return await self._open("GET", url, seconds)

    async def _open(
        self,
        method: str,
        url: str,
        seconds: float,
        body: Any = None,
        kind: str = "json",
        accept: str = "application/json",
    ) -> aiohttp.ClientResponse:
        login, proven = await self._current_login(), self._accepted
        headers = CIMultiDict(self._context.impersonation)
        headers.update({"Content-Type": f"application/{kind}", "Accept": accept})
        headers["User-Agent"] = f"kubectl-gpuvet/{__version__}"
        if login.authorization:
            headers["Authorization"] = login.authorization
        response = await self._session.request(
            method,
            url,
            headers=headers,
            data=None if body is None else json.dumps(body),
            ssl=login.tls or True,
            server_hostname=self._context.cluster.get("tls-server-name") or None,
            proxy=self._proxy,
            timeout=aiohttp.ClientTimeout(seconds, sock_connect=_CONNECT_SECONDS),
        )
        current = login is self._login
        if response.status != HTTPStatus.UNAUTHORIZED:
            self._accepted |= current
        elif proven:
            response.release()
            if current:
                self._login = replace(login, expires=datetime.now(UTC))
            return await self._open(method, url, seconds, body, kind, accept)
        if not response.ok:
            raise ApiError.of(response, await response.read())
        if response.content_type == "text/html":
            response.release()
            raise ApiError(
                response.status, "it answers with a web page, as a portal that wants a login would"
            )
        return response

    async def _current_login(self) -> Login:
        async with self._logging_in:
            if self._login.expires and self._login.expires <= datetime.now(UTC):
                self._login, self._accepted = await log_in(self._context), False
            return self._login


def describe(error: Exception) -> str:
    if isinstance(error, ApiError) and error.status == HTTPStatus.UNAUTHORIZED:
        return (
            "it does not accept these credentials. If they have expired, any kubectl command may renew them"
        )
    if isinstance(error, aiohttp.ClientHttpProxyError):  # its own text has the proxy's password
        return f"the proxy answers {error.status}"
    return str(error) or "no answer in time"


def no_crds(api: Client) -> Refused:
    return Refused(
        f"gpuvet is not installed in the cluster at {api.server}: it has no {names.GROUP} CRDs. "
        "Install the chart, or choose another cluster with --context"
    )


def with_cluster(kubeconfig: str | None, context: str | None, act: Callable[[Client], Awaitable[T]]) -> T:
    async def connected() -> T:
        found = find_context(kubeconfig, context)
        api = Client(found, await log_in(found))
        try:
            return await act(api)
        except TRANSPORT_ERRORS as error:
            raise Refused(f"the API server at {api.server}: {describe(error)}") from None
        finally:
            await api.close()

    return asyncio.run(connected())
