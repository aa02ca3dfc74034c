"""A node's labels in a quarter of a dict's memory: like nodes share one table of keys."""

import functools
from collections.abc import Iterator, Mapping

from gpuvet.model.text import shared


class Labels(Mapping[str, str]):
    __slots__ = ("_positions", "_values")

    def __init__(self, labels: Mapping[str, str]) -> None:
        self._positions = _positions(tuple(labels))
        self._values = tuple(map(shared, labels.values()))

    def __getitem__(self, key: str) -> str:
        return self._values[self._positions[key]]

    def __contains__(self, key: object) -> bool:
        return key in self._positions

    def __iter__(self) -> Iterator[str]:
        return iter(self._positions)

    def __len__(self) -> int:
        return len(self._values)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Labels) and other._positions is self._positions:
            return self._values == other._values
        return super().__eq__(other)


@functools.lru_cache(maxsize=256)
def _positions(keys: tuple[str, ...]) -> dict[str, int]:
    return {shared(key): position for position, key in enumerate(keys)}
