"""Notices work that never ends, for the liveness probe. A blocked event loop fails that probe by itself."""

import contextlib
import time
from collections.abc import Callable, Iterator

# Well above the longest that retries and timeouts can add up to, so an API outage restarts nothing.
STUCK_SECONDS = 600


class StallDetector:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._started: dict[str, float] = {}

    @contextlib.contextmanager
    def during(self, what: str) -> Iterator[None]:
        self._started[what] = self._clock()
        try:
            yield
        finally:
            del self._started[what]

    def stuck(self) -> list[str]:
        return [what for what, start in self._started.items() if self._clock() - start > STUCK_SECONDS]
