"""The work queue. It holds each node at most once, and never hands one node to two workers."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

logger = logging.getLogger(__name__)

_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.1, 60.0


class WorkQueue:
    def __init__(self) -> None:
        self._ready: asyncio.Queue[str] = asyncio.Queue()
        self._dirty: set[str] = set()
        self._active: set[str] = set()
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._failures: dict[str, int] = {}

    def __len__(self) -> int:
        return len(self._dirty)

    @property
    def failing(self) -> int:
        """How many keys are waiting to be tried again after an error."""
        return len(self._failures)

    def add(self, key: str) -> None:
        if key not in self._dirty:
            self._dirty.add(key)
            if key not in self._active:
                self._ready.put_nowait(key)

    async def work(self, handle: Callable[[str], Awaitable[float | None]]) -> None:
        """Serve keys for ever. `handle` returns the seconds after which it wants the key again, if any."""
        while True:
            key = await self._ready.get()
            self._dirty.remove(key)
            self._active.add(key)
            if timer := self._timers.pop(key, None):
                timer.cancel()
            delay = await self._attempt(handle, key)
            self._active.remove(key)
            if key in self._dirty:
                self._ready.put_nowait(key)
            elif delay is not None:
                self._timers[key] = asyncio.get_running_loop().call_later(delay, self.add, key)
            # A key that needs no write never suspends, and thousands in a row would starve the watches.
            await asyncio.sleep(0)

    async def _attempt(self, handle: Callable[[str], Awaitable[float | None]], key: str) -> float | None:
        try:
            delay = await handle(key)
        except Exception as error:
            failures = self._failures[key] = self._failures.get(key, 0) + 1
            delay = min(_FIRST_RETRY_SECONDS * 2.0 ** min(failures, 16), _LONGEST_RETRY_SECONDS)
            logger.warning("%s: %r; trying again in %.1f s", key, error, delay, exc_info=failures == 3)
        else:
            self._failures.pop(key, None)
        return delay
