"""Follows the ResourceSlices of NVIDIA's DRA driver. Their API may be absent or forbidden."""

import asyncio
import logging
from collections.abc import Callable
from http import HTTPStatus
from typing import NoReturn

from gpuvet_operator.api.dra import DRIVER, ResourceSlice
from gpuvet_operator.kube.client import TRANSPORT_ERRORS, Api, ApiError, Resource
from gpuvet_operator.kube.feed import Feed
from gpuvet_operator.kube.store import Store

logger = logging.getLogger(__name__)

_GROUP, _VERSIONS = "resource.k8s.io", ("v1", "v1beta2", "v1beta1")
_PAGE_SIZE = 20  # a slice can list every possible MIG instance of a GPU
_RETRY_SECONDS = 2
_LOOK_AGAIN_SECONDS = 60  # for the API or the right to read it; rare enough to raise no GpuOperatorStuck


class SliceWatcher:
    def __init__(self, api: Api, store: Store[ResourceSlice], set_known: Callable[[bool], None]) -> None:
        """`set_known` is told whether the store can be trusted: it cannot while listing is forbidden."""
        self._api, self._store, self._set_known = api, store, set_known
        self._feed: Feed[ResourceSlice] | None = None
        self._pause = 0  # before the next request
        self._last_error = ""

    async def load(self) -> None:
        """Try once. After a transient error, the store keeps what it had."""
        try:
            if resource := await self._served():
                query = {"fieldSelector": f"spec.driver={DRIVER}"}
                feed = Feed(self._api, resource, self._store, [query], _PAGE_SIZE)
                await feed.load()
                self._feed = feed
            else:
                self._store.clear()
                self._pause = _LOOK_AGAIN_SECONDS
            self._set_known(True)
        except TRANSPORT_ERRORS as error:
            self._failed(error)

    async def for_ever(self) -> NoReturn:
        while True:
            await asyncio.sleep(self._pause)
            if self._feed is None:
                await self.load()
            if self._feed is None:
                continue
            try:
                await self._feed.watch()
                self._pause, self._last_error = _RETRY_SECONDS, ""
            except TRANSPORT_ERRORS as error:
                self._failed(error)

    async def _served(self) -> Resource | None:
        """Ask discovery, which anyone may read. Listing an absent API can give 403 in place of 404."""
        try:
            group = await self._api.json("GET", f"/apis/{_GROUP}")
        except ApiError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise
        served = {each["version"] for each in group["versions"]}
        return next((Resource(f"{_GROUP}/{v}", "resourceslices") for v in _VERSIONS if v in served), None)

    def _failed(self, error: Exception) -> None:
        status = error.status if isinstance(error, ApiError) else None
        # A server that has just started denies everyone, so only a list, which is retried, counts.
        forbidden = status == HTTPStatus.FORBIDDEN and self._feed is None
        if forbidden:
            self._set_known(False)
        if status not in (None, HTTPStatus.TOO_MANY_REQUESTS):  # the same watch may never be accepted again
            self._feed = None
        self._pause = _LOOK_AGAIN_SECONDS if forbidden else min(max(_RETRY_SECONDS, 2 * self._pause), 30)
        if status != HTTPStatus.GONE and repr(error) != self._last_error:
            logger.warning("Cannot follow ResourceSlices, which show the GPUs that DRA offers: %r", error)
        self._last_error = repr(error)
