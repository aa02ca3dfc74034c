"""The sum that every GPU is asked to do, and the check of its answer."""

from array import array
from pathlib import Path

from gpuvet.model.facts import Mismatch, Outcome, Target, VectorAddResult

PTX = Path(__file__).with_name("vectoradd.ptx")
KERNEL = "vector_add"
BLOCKS, THREADS = 256, 256
ELEMENTS = BLOCKS * THREADS  # the kernel has no bounds check
BYTES = ELEMENTS * 4


class Vectors:
    """Whole numbers that fill float32's 24 bits, so each sum is exact and each element differs."""

    def __init__(self) -> None:
        self.a = _series(1, 101)
        self.b = _series(7, 131)
        # Copied to the GPU too: memory left by an earlier run would hold the right answer.
        self.c = array("f", [-1.0]) * ELEMENTS
        self._expected = _series(1 + 7, 101 + 131)

    def verify(self, gpu: Target) -> VectorAddResult:
        """Check every element of `c`."""
        if self.c.tobytes() == self._expected.tobytes():
            return VectorAddResult(gpu, Outcome.VERIFIED)
        wrong = [i for i in range(ELEMENTS) if self.c[i] != self._expected[i]]
        mismatch = Mismatch(len(wrong), wrong[0], repr(self._expected[wrong[0]]), repr(self.c[wrong[0]]))
        return VectorAddResult(gpu, Outcome.WRONG, mismatch=mismatch)


def _series(start: int, step: int) -> "array[float]":
    return array("f", range(start, start + step * ELEMENTS, step))


def address(vector: "array[float]") -> int:
    return vector.buffer_info()[0]
