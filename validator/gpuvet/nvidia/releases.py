"""What NVIDIA documents about its drivers' and CUDA's releases, as data. Each row names its source.

Whatever is newer than these tables has no row, and is judged only by what was measured.
"""

from functools import lru_cache
from typing import NamedTuple

from gpuvet.model.versions import branch, order

_NOTES = "CUDA Toolkit release notes, corresponding driver versions"
_PTX = "PTX ISA, release history"
_MINOR = "CUDA Compatibility guide, minor version compatibility"


class Branch(NamedTuple):
    cuda: str  # the driver branch's own CUDA version
    source: str
    ptx: str  # the newest PTX ISA that it compiles, by the PTX ISA's release history


BRANCHES = {
    410: Branch("10.0", _NOTES, "6.3"),
    418: Branch("10.1", _NOTES, "6.4"),
    440: Branch("10.2", _NOTES, "6.5"),
    450: Branch("11.0", _NOTES, "7.0"),
    455: Branch("11.1", _NOTES, "7.1"),
    460: Branch("11.2", _NOTES, "7.2"),
    465: Branch("11.3", _NOTES, "7.3"),
    470: Branch("11.4", _NOTES, "7.4"),
    495: Branch("11.5", _NOTES, "7.5"),
    510: Branch("11.6", _NOTES, "7.6"),
    515: Branch("11.7", _NOTES, "7.7"),
    520: Branch("11.8", _NOTES, "7.8"),
    525: Branch("12.0", _NOTES, "8.0"),
    530: Branch("12.1", _NOTES, "8.1"),
    535: Branch("12.2", _NOTES, "8.2"),
    545: Branch("12.3", _NOTES, "8.3"),
    550: Branch("12.4", _NOTES, "8.4"),
    555: Branch("12.5", _NOTES, "8.5"),
    560: Branch("12.6", _NOTES, "8.5"),
    565: Branch("12.7", _PTX, "8.6"),
    570: Branch("12.8", _NOTES, "8.7"),
    575: Branch("12.9", _NOTES, "8.8"),
    580: Branch("13.0", _NOTES, "9.0"),
    590: Branch("13.1", _NOTES, "9.1"),
    595: Branch("13.2", _NOTES, "9.2"),
    610: Branch("13.3", _NOTES, "9.3"),
    615: Branch("13.4", _NOTES, "9.4"),
}


class Family(NamedTuple):
    """One major version of CUDA."""

    minor_floor: str | None  # the oldest driver that runs all its minor versions
    forward_floor: int | None  # the oldest branch for which it has had a compat library
    source: str

    def too_old_for_compat(self, number: int) -> bool:
        return self.forward_floor is not None and number < self.forward_floor


FAMILIES = {
    10: Family(None, None, _MINOR),
    11: Family("450.80.02", 418, f"{_MINOR}; data center driver support, 2021"),
    12: Family("525.60.13", 470, f"{_MINOR}; NVIDIA_REQUIRE_CUDA of the CUDA 12.4 image"),
    13: Family("580.0", 535, f"{_MINOR}; NVIDIA_REQUIRE_CUDA of the CUDA 13.0 image"),
}


# The first CUDA whose driver unpacks fatbins packed with zstd (nvcc's manual, --compress-mode).
FIRST_WITH_ZSTD = "12.4"

# CUDA versions that a driver reports, and for which no toolkit was released.
WITHOUT_TOOLKIT = frozenset({"12.7"})


def branch_cuda(driver_version: str) -> str | None:
    """An unlisted branch has no answer: it is never guessed."""
    row = BRANCHES.get(branch(driver_version) or 0)
    return row.cuda if row else None


def branch_for_cuda(cuda: str) -> int | None:
    return next((number for number, row in BRANCHES.items() if order(row.cuda) >= order(cuda)), None)


def branch_for_ptx(isa: str) -> int | None:
    return next((number for number, row in BRANCHES.items() if order(row.ptx) >= order(isa)), None)


@lru_cache(64)
def cuda_for_ptx(isa: str) -> str | None:
    """The first toolkit that writes this version of PTX."""
    return next((row.cuda for row in BRANCHES.values() if row.ptx == isa), None)


def lowest_driver(runtime: str) -> str | None:
    """From CUDA 11 on, a driver for any minor version runs all the others."""
    family = FAMILIES.get(order(runtime)[0])
    if family and family.minor_floor:
        return family.minor_floor.removesuffix(".0")
    number = branch_for_cuda(runtime)
    return str(number) if number and order(runtime)[0] >= min(FAMILIES) else None
