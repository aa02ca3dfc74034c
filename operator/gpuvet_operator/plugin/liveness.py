"""Whether an operator is running, from its Lease."""

import asyncio
import time
from datetime import UTC, datetime
from http import HTTPStatus

from gpuvet_operator.api import names
from gpuvet_operator.api.names import Json
from gpuvet_operator.controller.lease import DURATION_SECONDS, RENEW_SECONDS
from gpuvet_operator.kube.client import TRANSPORT_ERRORS, Api, ApiError, leases

NOT_RUNNING = (
    "No gpuvet operator is running, so no run starts and verdicts are not kept current. "
    f"Look for it with: kubectl get pods -A -l {names.LEASE_SELECTOR}"
)
_RENEWAL_WAIT_SECONDS = 2 * RENEW_SECONDS


class Liveness:
    def __init__(self, api: Api) -> None:
        self.running: bool | None = None  # None where the user may not list Leases
        self.namespace: str | None = None
        self._api = api
        self._held: list[Json] = []
        self._renewed_at = float("-inf")

    async def check(self) -> None:
        """A Lease may look expired only because of clock skew, so wait to see if it is renewed."""
        try:
            self._held = await self._read()
            if any(map(_looks_fresh, self._held)):
                self._renewed_at = time.monotonic()
            deadline = time.monotonic() + _RENEWAL_WAIT_SECONDS
            while not self._update_running() and self._held and time.monotonic() < deadline:
                await asyncio.sleep(RENEW_SECONDS / 4)
                await self._poll()
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise

    async def keep_current(self) -> None:
        while self.running is not None:
            await asyncio.sleep(RENEW_SECONDS)
            try:
                await self._poll()
            except TRANSPORT_ERRORS:
                continue  # the cache's own watches report the error
            self._update_running()

    async def _poll(self) -> None:
        before, self._held = self._held, await self._read()
        if any(spec not in before for spec in self._held):
            self._renewed_at = time.monotonic()

    def _update_running(self) -> bool:
        self.running = bool(self._held) and time.monotonic() - self._renewed_at < DURATION_SECONDS
        return self.running

    async def _read(self) -> list[Json]:
        query = {"labelSelector": names.LEASE_SELECTOR}
        found = (await self._api.json("GET", leases(None).path(), query=query, retries=0))["items"]
        held = [lease for lease in found if lease["spec"].get("holderIdentity")]
        self.namespace = held[0]["metadata"]["namespace"] if held else None
        return [lease["spec"] for lease in held]


def _looks_fresh(spec: Json) -> bool:
    age = datetime.now(UTC) - datetime.fromisoformat(spec.get("renewTime") or "1970-01-01T00:00Z")
    return abs(age.total_seconds()) < DURATION_SECONDS
