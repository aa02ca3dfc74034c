"""Limits events as client-go's correlator does, with its numbers, so that a flapping node floods nothing.

Each object may have 25 events of a type at once, and then one in five minutes. A repeat raises the count of
the first. From the tenth message with one reason in ten minutes, they are combined into one event.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from gpuvet_operator.api.names import Json

_BURST, _REFILL_SECONDS = 25, 300
_MOST_SIMILAR, _SIMILAR_SECONDS = 10, 600
_MOST_OBJECTS, _MOST_MESSAGES = 4096, 32  # remembered; the least recently used go first
_COMBINED = "(combined from similar events): "


@dataclass(slots=True)
class Series:
    """One event in the cluster, and how often it has happened."""

    reason: str
    seen: float
    count: int = 0
    name: str | None = None  # set by whoever creates the event


@dataclass(slots=True)
class _Budget:
    tokens: float
    at: float
    series: dict[int, Series] = field(default_factory=dict)  # by a hash of the reason and the message


class EventLimits:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._budgets: dict[int, _Budget] = {}

    def admit(self, event: Json) -> tuple[Json, Series] | None:
        """Return the event as it should be stored, or None to drop it. A dropped repeat is still counted."""
        now, reason = self._clock(), event["reason"]
        key = hash((event["involvedObject"].get("uid"), event["involvedObject"]["name"], event["type"]))
        budget = self._budgets[key] = self._budgets.pop(key, _Budget(_BURST, now))
        if len(self._budgets) > _MOST_OBJECTS:
            del self._budgets[next(iter(self._budgets))]
        series, combined = _series(budget.series, reason, event["message"], now)
        series.count, series.seen = series.count + 1, now
        budget.tokens, budget.at = min(_BURST, budget.tokens + (now - budget.at) / _REFILL_SECONDS), now
        if budget.tokens < 1:
            return None
        budget.tokens -= 1
        return event | {"count": series.count, "message": _COMBINED * combined + event["message"]}, series


def _series(known: dict[int, Series], reason: str, message: str, now: float) -> tuple[Series, bool]:
    key, combined_key = hash((reason, message)), hash(reason)
    recent = {k for k, each in known.items() if each.reason == reason and now - each.seen < _SIMILAR_SECONDS}
    if combined := combined_key in recent or len({key, *recent}) >= _MOST_SIMILAR:
        key = combined_key
    series = known[key] = known.pop(key, Series(reason, now))
    if len(known) > _MOST_MESSAGES:
        del known[next(iter(known))]
    return series, combined
