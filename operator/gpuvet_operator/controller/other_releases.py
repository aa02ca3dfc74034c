"""Two releases in one cluster would undo each other's work, so all but the one with the oldest Lease wait.

Two in one namespace share a Lease, which stays with the release that has it.
A Lease counts for a minute after its last change, so that a release keeps its place while it restarts.
"""

import asyncio
import contextlib
import logging
import time
from datetime import UTC, datetime, timedelta
from http import HTTPStatus
from typing import NoReturn

from gpuvet.model.codec import encode
from gpuvet_operator.api import names
from gpuvet_operator.api.names import Json
from gpuvet_operator.controller.lease import deployment_of
from gpuvet_operator.kube.client import TRANSPORT_ERRORS, Api, ApiError, Resource, leases

logger = logging.getLogger(__name__)

_CHECK_SECONDS = 3
_FORBIDDEN_SECONDS = 300  # rare enough to raise no GpuOperatorStuck
_ABANDONED_SECONDS = 60
_LONG_AGO = timedelta(hours=1)  # by another machine's clock; if that is wrong, the next renewal shows it


class StoodDown(Exception):
    pass


class OtherReleases:
    def __init__(self, api: Api, namespace: str, pod: str, deployment: str) -> None:
        self.active: str | None = None  # the namespace of the release for which this one stands down
        self._api, self._namespace, self._pod, self._deployment = api, namespace, pod, deployment
        self._seen: dict[str, tuple[Json, float]] = {}  # each Lease's spec, and when it last changed
        self._pause = _CHECK_SECONDS

    async def wait_for_turn(self) -> None:
        while not await self._check() or self.active:  # noqa: ASYNC110
            await asyncio.sleep(self._pause)

    async def require_turn(self) -> None:
        await self._check()
        if self.active:
            raise StoodDown(f"the release in the namespace {self.active} is older, and is running")

    async def keep_turn(self) -> NoReturn:
        while True:
            await asyncio.sleep(self._pause)
            await self.require_turn()

    async def _check(self) -> bool:
        """Return False if the API server gave no answer."""
        query = {"fieldSelector": f"metadata.name={names.LEASE}", "labelSelector": names.LEASE_SELECTOR}
        try:
            found = (await self._api.json("GET", leases(None).path(), query=query))["items"]
        except TRANSPORT_ERRORS as error:
            logger.warning("Cannot look for other releases of gpuvet: %r", error)
            forbidden = isinstance(error, ApiError) and error.status == HTTPStatus.FORBIDDEN
            self._pause = _FORBIDDEN_SECONDS if forbidden and not self.active else _CHECK_SECONDS
            return forbidden
        before, self.active, self._pause = self.active, self._older_release(found), _CHECK_SECONDS
        if self.active and self.active != before:
            await self._say_why()
        return True

    def _older_release(self, found: list[Json]) -> str | None:
        by_age = sorted(found, key=lambda each: (each["metadata"]["creationTimestamp"], _namespace(each)))
        self._seen = {_namespace(lease): self._last_change(lease) for lease in by_age}
        for lease in by_age:
            namespace, owner = _namespace(lease), deployment_of(lease)
            if namespace == self._namespace and (owner in (None, self._deployment) or not self._deployment):
                break
            if time.monotonic() - self._seen[namespace][1] < _ABANDONED_SECONDS:
                return namespace
        return None

    def _last_change(self, lease: Json) -> tuple[Json, float]:
        spec, before = lease.get("spec", {}), self._seen.get(_namespace(lease))
        if before:
            return before if before[0] == spec else (spec, time.monotonic())
        renewed = datetime.fromisoformat(spec.get("renewTime") or lease["metadata"]["creationTimestamp"])
        return spec, time.monotonic() if datetime.now(UTC) - renewed < _LONG_AGO else float("-inf")

    async def _say_why(self) -> None:
        text = (
            f"Standing down, since another release of gpuvet runs in the namespace {self.active}. One "
            "release serves the whole cluster: uninstall one, and add a GpuValidation for other settings."
        )
        logger.warning(text)
        about, now = (
            {"apiVersion": "v1", "kind": "Pod", "namespace": self._namespace},
            encode(datetime.now(UTC)),
        )
        with contextlib.suppress(*TRANSPORT_ERRORS):  # `kubectl describe` finds a pod's events by its UID
            pod = await self._api.json(
                "GET", Resource("v1", "pods", self._namespace).path(self._pod), retries=0
            )
            about["uid"] = pod["metadata"]["uid"]
        event = {
            "metadata": {"generateName": "gpuvet-"},
            "involvedObject": about | {"name": self._pod},
            "type": "Warning",
            "reason": "StandingDown",
            "message": text,
            "source": {"component": "gpuvet"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        with contextlib.suppress(*TRANSPORT_ERRORS):  # the log and a metric say the same
            await self._api.send("POST", Resource("v1", "events", self._namespace).path(), event, retries=0)


def _namespace(lease: Json) -> str:
    return str(lease["metadata"]["namespace"])
