"""Places of which each GpuValidation has only so many: pods at once, and tainted nodes."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator


class Slots:
    def __init__(self, free: Callable[[str], int]) -> None:
        """`free` gives a validation's limit, less the places that the caches show to be taken."""
        self._free = free
        # A grant holds a place from the decision to write until the write is in the cache.
        self._granted: dict[str, str] = {}
        # For each validation and rank, the nodes in order of arrival.
        self._waiting: defaultdict[str, defaultdict[int, dict[str, None]]] = defaultdict(
            lambda: defaultdict(dict)
        )
        self._lines: dict[str, tuple[str, int]] = {}

    def acquire(self, node: str, validation: str, rank: int = 0) -> bool:
        """Take a place, or join the line for one. The lowest rank goes first."""
        if self._granted.get(node) == validation:
            return True
        if self._lines.get(node) == (validation, rank):
            return False
        self.release(node)
        if validation not in self._waiting and self._room(validation) > 0:
            self._granted[node] = validation
            return True
        self._waiting[validation][rank][node] = None
        self._lines[node] = validation, rank
        return False

    def release(self, node: str) -> None:
        """The node has what it waited for, or no longer wants it."""
        self._granted.pop(node, None)
        if node in self._lines:
            validation, rank = self._lines.pop(node)
            ranks = self._waiting[validation]
            del ranks[rank][node]
            if not ranks[rank]:
                del ranks[rank]
            if not ranks:
                del self._waiting[validation]

    def grant(self) -> Iterator[str]:
        """Give each free place to the next node in line, and yield those nodes."""
        for validation in list(self._waiting):
            while (ranks := self._waiting.get(validation)) and self._room(validation) > 0:
                node = next(iter(ranks[min(ranks)]))
                self.release(node)
                self._granted[node] = validation
                yield node

    def _room(self, validation: str) -> int:
        return self._free(validation) - Counter(self._granted.values())[validation]
