"""The limit on writes, so that a fleet-wide event does not become the API server's problem."""

import asyncio


class Throttle:
    """Lets a second's worth through at once, and then keeps to the rate, in order of arrival."""

    def __init__(self, per_second: float) -> None:
        self._gap = 1 / per_second
        self._next = float("-inf")

    def delay(self, now: float) -> float:
        self._next = max(self._next, now - 1) + self._gap
        return max(0.0, self._next - now)

    async def wait(self) -> None:
        if delay := self.delay(asyncio.get_running_loop().time()):
            await asyncio.sleep(delay)
