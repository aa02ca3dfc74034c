"""Full lists. They fill the caches, and find the deletions that kopf drops when a watch has been broken."""

import asyncio
import logging
import time
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

from gpuvet_operator.kube.client import NODES, REPORTS, TRANSPORT_ERRORS, Api, Resource
from gpuvet_operator.kube.stall_detector import StallDetector
from gpuvet_operator.kube.store import Store

logger = logging.getLogger(__name__)

# kopf calls no handler when its relist finds nothing, so every cache is also listed at intervals.
_LARGE, _LARGE_SECONDS, _SMALL_SECONDS = (NODES, REPORTS), 1800, 30
_QUIET_SECONDS = 2  # kopf does not say when its relist has ended
_RETRY_SECONDS = 2


class Resync:
    def __init__(self, stores: Mapping[Resource, Store[Any]], api: Api, stalls: StallDetector) -> None:
        self._stores, self._api, self._stalls = stores, api, stalls
        self._lock = asyncio.Lock()
        self._listed_at: dict[Resource, float] = {}
        self._relisted: dict[Resource, tuple[set[str], float]] = {}
        self.synced = False  # every cache has been filled once
        self.succeeded_at = 0.0  # as a Unix time

    def relisted(self, resource: Resource, name: str) -> None:
        """kopf has lost its place in the watch, and finds this object as it lists again."""
        names, _ = self._relisted.get(resource, (set(), 0.0))
        names.add(name)
        self._relisted[resource] = names, time.monotonic()

    async def everything(self) -> None:
        await self._list(self._stores)
        self.synced = True

    async def for_ever(self) -> NoReturn:
        while True:
            await asyncio.sleep(_QUIET_SECONDS / 2)
            await self._list([resource for resource in self._stores if self._is_due(resource)])

    def _is_due(self, resource: Resource) -> bool:
        now = time.monotonic()
        ended = resource in self._relisted and now - self._relisted[resource][1] >= _QUIET_SECONDS
        if ended and self._stores[resource].items.keys() - self._relisted.pop(resource)[0]:
            return True
        return now - self._listed_at[resource] >= (_LARGE_SECONDS if resource in _LARGE else _SMALL_SECONDS)

    async def _list(self, resources: Iterable[Resource]) -> None:
        for resource in resources:
            while not await self._try(resource):  # noqa: ASYNC110
                await asyncio.sleep(_RETRY_SECONDS)

    async def _try(self, resource: Resource) -> bool:
        try:
            async with self._lock:
                with self._stalls.during(f"listing {resource.plural}"):
                    await self._stores[resource].resync(self._api.list(resource))
        except TRANSPORT_ERRORS as error:
            logger.warning("Cannot list %s (are the CRDs and RBAC installed?): %r", resource.plural, error)
            return False
        self._listed_at[resource], self.succeeded_at = time.monotonic(), time.time()
        return True
