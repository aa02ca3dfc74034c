"""A node's labels in a small part of a dict's memory: each node keeps only what differs from a like one."""

import functools
from collections.abc import Iterator, Mapping
from typing import TypeVar, overload

from gpuvet.model.text import shared

T = TypeVar("T")


class Labels(Mapping[str, str]):
    __slots__ = ("_own", "_usual")

    def __init__(self, labels: Mapping[str, str]) -> None:
        usual = self._usual = _usual_labels(tuple(labels))
        if not usual:
            usual.update((shared(key), shared(value)) for key, value in labels.items())
        self._own = {key: shared(labels[key]) for key, value in usual.items() if labels[key] != value}

    def __getitem__(self, key: str) -> str:
        return self._own.get(key, self._usual[key])

    @overload
    def get(self, key: str, /) -> str | None: ...
    @overload
    def get(self, key: str, /, default: str | T) -> str | T: ...
    def get(self, key: str, /, default: object = None) -> object:
        """The inherited method raises and catches an error for each label that is absent."""
        return self._own.get(key, self._usual.get(key, default))

    def __contains__(self, key: object) -> bool:
        return key in self._usual

    def __iter__(self) -> Iterator[str]:
        return iter(self._usual)

    def __len__(self) -> int:
        return len(self._usual)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Labels) and other._usual is self._usual:
            return self._own == other._own
        return super().__eq__(other)


@functools.lru_cache(maxsize=256)
def _usual_labels(_keys: tuple[str, ...]) -> dict[str, str]:
    """The first node with these keys fills it, and it never changes after that."""
    return {}
