"""The machine that a program is judged against. None, or nothing listed, means that it is left open."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Self


class Origin(StrEnum):
    """Where the description comes from, which says how far this system's own files speak for it."""

    HERE = "here"  # this very machine: its glibc and libraries are the ones that will be used
    TYPED = "typed"  # the command line: libraries are looked up here, but its glibc is its own
    REPORT = "report"  # another machine's report: what is installed there is not known
    NOWHERE = "nowhere"  # there is no target, so nothing can fail


@dataclass(frozen=True)
class Card:
    """One kind of GPU."""

    name: str | None = None
    compute_capability: str | None = None
    brands: tuple[int, ...] = ()  # NVML's numbers for the brands that it may have


@dataclass(frozen=True)
class Machine:
    origin: Origin
    driver_version: str | None = None  # whole, or only a branch
    cuda_version: str | None = None
    cards: tuple[Card, ...] = ()
    glibc: str | None = None
    cpu: str | None = None
    compat_cuda: str | None = None  # the CUDA version of a compat library that was seen to work there
    working_libcuda: str | None = None  # the file with which CUDA was seen to start

    def with_driver(self, version: str | None, cuda: str | None) -> Self:
        """What was seen to work with the old driver says nothing of the new one."""
        return replace(
            self, driver_version=version, cuda_version=cuda, compat_cuda=None, working_libcuda=None
        )
