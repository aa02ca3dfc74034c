"""Which parts of a long log are worth reading: its two ends, and the lines around a key in between."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator

from gpuvet.collect.logs.joining import REACH
from gpuvet.collect.logs.keys import Folded, KeySet, shapes_of
from gpuvet.nvidia.messages.patterns import fold

_LONGEST_LINE = 4096  # a longer one is read as if it were wrapped
_REPEATS = 32  # lines that differ only in numbers are read this often
_MOST_SHAPES = 20_000
# A key that is on every line, each one different, must not set the pace. Each key has this many passages to
# spend, and earns one more with every few blocks.
_ALLOWANCE, _EARNING = 200, 4
# Where a block's distinct lines hold more letters than this, only these few of the short keys are looked for.
_VARIED, _ESSENTIAL = 16 << 10, (b"cudaerror", b"cuinit", b"libcuda", b"nvml", b"nvrm")


def passages(blocks: Iterable[bytes], keys: KeySet) -> Iterator[list[bytes]]:
    """Yield runs of neighbouring lines."""
    sieve, rest = _LineFilter(keys), iter(blocks)
    yield _lines(next(rest))
    held = next(rest, None)
    for block in rest:
        yield from sieve.passages(held or b"")
        held = block
    if held:
        yield _lines(held)


def _lines(block: bytes) -> list[bytes]:
    lines = block.splitlines() if b"\r" in block else block.removesuffix(b"\n").split(b"\n")  # the faster
    if max(map(len, lines), default=0) <= _LONGEST_LINE:
        return lines
    return [piece for line in lines for piece in _pieces(line)]


def _pieces(line: bytes) -> Iterator[bytes]:
    start = 0
    while len(line) - start > _LONGEST_LINE:
        limit = start + _LONGEST_LINE
        end = line.rfind(b" ", limit - 200, limit) + 1 or limit
        yield line[start:end]
        start = end
    yield line[start:]


class _LineFilter:
    def __init__(self, keys: KeySet) -> None:
        self._keys = keys
        self._blocks = 0
        self._spent: Counter[bytes] = Counter()
        self._times: Counter[int] = Counter()
        self._worn: set[int] = set()

    def passages(self, block: bytes) -> Iterator[list[bytes]]:
        self._blocks += 1
        folded, worn = fold(block), self._worn
        # Most logs say the same few things over and over. For the others, sorting that out is a waste.
        varied = sum(map(len, set(shapes_of(folded[: 2 * _VARIED])))) > _VARIED
        if varied:
            text = folded.replace(b"\n", b"")
        else:
            distinct = dict(zip(shapes_of(folded), folded.split(b"\n"), strict=True))
            text = b"".join([line for shape, line in distinct.items() if hash(shape) not in worn])
        keys = self._keys.present(text, _ESSENTIAL if len(text) > _VARIED else self._keys.short)
        if not (keys := [key for key in keys if self._can_afford(key)]):
            return
        lines = _lines(block)
        folded = fold(b"\n".join(lines))
        letters, shapes = folded.split(b"\n"), list(map(hash, shapes_of(folded)))
        fresh = Folded([b"" if s in worn else line for s, line in zip(shapes, letters, strict=True)])
        chosen = {index for key in keys for index in self._spend(key, fresh, shapes)}
        near = sorted({i for index in chosen for i in range(max(0, index - REACH), index + REACH + 1)})
        # Each run is set off by an empty line, across which nothing is joined.
        runs = itertools.groupby(enumerate(near), lambda pair: pair[1] - pair[0])
        yield [line for _, run in runs for line in (*(lines[i] for _, i in run if i < len(lines)), b"")]

    def _can_afford(self, key: bytes) -> bool:
        return self._spent[key] < _ALLOWANCE + self._blocks // _EARNING

    def _spend(self, key: bytes, fresh: Folded, shapes: list[int]) -> Iterator[int]:
        if len(self._times) > _MOST_SHAPES:
            self._times.clear()
            self._worn.clear()
        for index in fresh.lines_with(key):
            if not self._can_afford(key):
                return
            if (shape := shapes[index]) not in self._worn:
                self._spent[key] += 1
                self._times[shape] += 1
                if self._times[shape] >= _REPEATS:
                    self._worn.add(shape)
                yield index
