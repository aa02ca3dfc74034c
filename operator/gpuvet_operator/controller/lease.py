"""Leader election. kopf's peering pauses every replica of equal priority, so this follows client-go's way.

Clocks are never compared across machines: a Lease has expired once it has not changed for its duration.
"""

import asyncio
import contextlib
import logging
import time
from datetime import UTC, datetime
from http import HTTPStatus
from typing import NoReturn

from gpuvet_operator.api import names
from gpuvet_operator.api.names import Json
from gpuvet_operator.kube.client import TRANSPORT_ERRORS, Api, ApiError, leases

logger = logging.getLogger(__name__)

DURATION_SECONDS = 15
RENEW_SECONDS = 2
_TRUSTED_SECONDS = 10  # the rest of the duration is for writes that are already on their way


class LeaseLost(Exception):
    pass


def deployment_of(lease: Json) -> str | None:
    """Return the Deployment whose replica wrote the Lease last, if it says."""
    return lease["metadata"].get("annotations", {}).get(names.LEASE_OWNER) or None


class Lease:
    def __init__(self, api: Api, namespace: str, identity: str, deployment: str) -> None:
        self._annotations = {names.LEASE_OWNER: deployment}
        self._api, self._resource, self._identity = api, leases(namespace), identity
        self._body: Json | None = None
        self._changed_at = self._renewed_at = float("-inf")

    @property
    def held(self) -> bool:
        """False too when this process was paused, and has yet to find out that another has taken over."""
        return time.monotonic() - self._renewed_at < _TRUSTED_SECONDS

    async def acquire(self) -> None:
        while not await self._try():  # noqa: ASYNC110
            await asyncio.sleep(RENEW_SECONDS)
        logger.info("%s leads", self._identity)

    async def keep(self) -> NoReturn:
        while self.held:
            await asyncio.sleep(RENEW_SECONDS)
            if self.held:
                await self._try()
        raise LeaseLost(f"the Lease was not renewed for {_TRUSTED_SECONDS} s, or another replica holds it")

    async def release(self) -> None:
        """Give up the Lease, so that the other replica need not wait for it to expire."""
        if self.held:
            self._renewed_at = float("-inf")
            with contextlib.suppress(*TRANSPORT_ERRORS):
                await self._read()
                if self._holder == self._identity:
                    await self._write({"holderIdentity": ""})

    @property
    def _holder(self) -> str:
        return str(self._body["spec"].get("holderIdentity", "")) if self._body else ""

    async def _try(self) -> bool:
        started = time.monotonic()
        try:
            await self._read()
            ours = self._holder == self._identity
            if self._holder and not ours and time.monotonic() - self._changed_at < DURATION_SECONDS:
                self._renewed_at = float("-inf")
                return False
            now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
            spec = {
                "holderIdentity": self._identity,
                "leaseDurationSeconds": DURATION_SECONDS,
                "renewTime": now,
            }
            await self._write(spec if ours else spec | {"acquireTime": now})
        except TRANSPORT_ERRORS as error:
            logger.warning("Cannot take or renew the Lease: %r", error)
            return False
        self._renewed_at = started
        return True

    async def _read(self) -> None:
        try:
            body = await self._call("GET", self._resource.path(names.LEASE))
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            body = None
        if (body and body["spec"]) != (self._body and self._body["spec"]):
            self._changed_at = time.monotonic()
        self._body = body

    async def _write(self, spec: Json) -> None:
        if self._body:  # its resourceVersion makes one of two rivals fail
            metadata = self._body["metadata"]
            metadata = metadata | {"annotations": metadata.get("annotations", {}) | self._annotations}
            body = self._body | {"metadata": metadata, "spec": self._body["spec"] | spec}
            self._body = await self._call("PUT", self._resource.path(names.LEASE), body)
        else:
            metadata = {"name": names.LEASE, "labels": names.LEASE_LABELS, "annotations": self._annotations}
            self._body = await self._call("POST", self._resource.path(), {"metadata": metadata, "spec": spec})

    async def _call(self, method: str, path: str, body: Json | None = None) -> Json:
        return await self._api.json(method, path, body, timeout=_TRUSTED_SECONDS / 2, retries=0)
