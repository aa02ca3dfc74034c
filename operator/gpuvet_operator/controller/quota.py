"""Waits for room under a ResourceQuota, which the operator learns of only from refusals.

After a refusal no pod is created for a moment. Then one is tried, and each success lets one more be tried at
once. So the fleet goes as fast as the quota allows, at the cost of few refused requests.
"""

import asyncio
import sys
import time
from collections.abc import Callable

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 4.0
_FULL_AFTER_SECONDS = 6  # the quota's controller takes a moment to count a pod that has gone
_FORGET_SECONDS = 3 * _LONGEST_PAUSE_SECONDS  # no node has been waiting, so nothing is known


class QuotaWait:
    def __init__(self, on_room: Callable[[], None]) -> None:
        self.allowance = sys.maxsize  # pods that may be on their way to the API server
        self._on_room = on_room
        self._pause = _FIRST_PAUSE_SECONDS
        self._timer: asyncio.TimerHandle | None = None
        self._first_refused = self._last_refused = float("-inf")
        self._refusal = ""

    @property
    def full(self) -> str | None:
        """The refusal, if room has not come although no pod of ours takes any."""
        lasting = self._last_refused - self._first_refused >= _FULL_AFTER_SECONDS
        return self._refusal if lasting and time.monotonic() - self._last_refused < _FORGET_SECONDS else None

    def admitted(self) -> None:
        self.allowance = min(self.allowance + 1, sys.maxsize)
        self._pause, self._last_refused = _FIRST_PAUSE_SECONDS, float("-inf")

    def refused(self, refusal: str, *, others_run: bool) -> None:
        now = time.monotonic()
        if others_run or now - self._last_refused >= _FORGET_SECONDS:
            self._first_refused = now
        self.allowance, self._refusal, self._last_refused = 0, refusal, now
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(self._pause, self._try_again)
            self._pause = min(2 * self._pause, _LONGEST_PAUSE_SECONDS)

    def _try_again(self) -> None:
        self._timer, self.allowance = None, max(self.allowance, 1)
        self._on_room()
