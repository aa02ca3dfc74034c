"""Driver versions and CUDA levels."""

import re
from collections.abc import Iterable
from functools import lru_cache

DRIVER_VERSION = r"[0-9]{3,4}\.[0-9]{1,4}(?:\.[0-9]{1,4})?"


@lru_cache(256)  # the operator asks of the same few versions for every node
def numbers(version: str) -> tuple[int, ...] | None:
    """Return a dotted version's numbers, or None if it is anything else."""
    if not re.fullmatch(r"[0-9]{1,6}(\.[0-9]{1,6}){0,3}", version):
        return None
    return tuple(int(part) for part in version.split("."))


def branch(driver_version: str) -> int | None:
    parts = numbers(driver_version)
    return parts[0] if parts else None


def cuda_version(level: int) -> str:
    """Turn 12040 into 12.4."""
    return f"{level // 1000}.{level % 1000 // 10}"


def cuda_level(version: str) -> int | None:
    """Turn 12.4 into 12040."""
    parts = numbers(version)
    return parts[0] * 1000 + parts[1] * 10 if parts and len(parts) == 2 else None


def order(version: str | None) -> tuple[int, ...]:
    """A key to sort by, under which what is no version comes first."""
    return numbers(version or "") or ()


def newest(versions: Iterable[str | None]) -> str | None:
    return max(filter(None, versions), key=order, default=None)


def at_least(version: str, floor: str) -> bool:
    """Compare to as many parts as `version` has, so that a bare branch stands for any of its releases."""
    have = order(version)
    return have >= order(floor)[: len(have)]


def newest_symbol_version(family: str, versions: Iterable[str]) -> str | None:
    """Turn GLIBC and GLIBC_2.17, GLIBC_2.34, GLIBCXX_3.4 into 2.34."""
    named = ("GLIBC_2.36" if version == "GLIBC_ABI_DT_RELR" else version for version in versions)
    own = (version.removeprefix(f"{family}_") for version in named if version.startswith(f"{family}_"))
    return newest(version for version in own if numbers(version))
