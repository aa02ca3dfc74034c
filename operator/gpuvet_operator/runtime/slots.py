"""Holds each GpuValidation to its maxConcurrent, and lets urgent runs go first."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator


class Slots:
    def __init__(self, free: Callable[[str], int]) -> None:
        """`free` gives a validation's limit less its live pods."""
        self._free = free
        # A grant holds a place from the decision to start a pod until that pod is in the cache.
        self._granted: dict[str, str] = {}
        # For each validation, the urgent and the routine nodes in order of arrival.
        self._waiting: defaultdict[str, tuple[dict[str, None], dict[str, None]]] = defaultdict(
            lambda: ({}, {})
        )

    def acquire(self, node: str, validation: str, *, urgent: bool) -> bool:
        """Take a place, or join the line for one."""
        if self._granted.get(node) == validation:
            return True
        self._granted.pop(node, None)
        first, second = self._waiting[validation]
        if not first and not second and self._room(validation) > 0:
            self._granted[node] = validation
            return True
        line, other = (first, second) if urgent else (second, first)
        other.pop(node, None)
        line.setdefault(node)
        return False

    def release(self, node: str) -> None:
        """The node has its pod, or no longer wants one."""
        self._granted.pop(node, None)
        for lines in self._waiting.values():
            for line in lines:
                line.pop(node, None)

    def grant(self) -> Iterator[str]:
        """Give each free place to the next node in line, and yield those nodes."""
        for validation, (first, second) in list(self._waiting.items()):
            while (line := first or second) and self._room(validation) > 0:
                node = next(iter(line))
                del line[node]
                self._granted[node] = validation
                yield node
            if not first and not second:
                del self._waiting[validation]

    def _room(self, validation: str) -> int:
        return self._free(validation) - Counter(self._granted.values())[validation]
