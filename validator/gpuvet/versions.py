"""Driver versions, CUDA levels, and the table that ties them together."""

import re

# Each driver branch's own CUDA version. Source: the CUDA Toolkit release notes' table of corresponding
# drivers; for 565, the PTX ISA's release history. An unlisted branch has no answer: it is never guessed.
BRANCH_CUDA = {
    410: "10.0",
    418: "10.1",
    440: "10.2",
    450: "11.0",
    455: "11.1",
    460: "11.2",
    465: "11.3",
    470: "11.4",
    495: "11.5",
    510: "11.6",
    515: "11.7",
    520: "11.8",
    525: "12.0",
    530: "12.1",
    535: "12.2",
    545: "12.3",
    550: "12.4",
    555: "12.5",
    560: "12.6",
    565: "12.7",
    570: "12.8",
    575: "12.9",
    580: "13.0",
    590: "13.1",
    595: "13.2",
    610: "13.3",
    615: "13.4",
}

DRIVER_VERSION = r"[0-9]{3,4}\.[0-9]{1,4}(?:\.[0-9]{1,4})?"


def numbers(version: str) -> tuple[int, ...] | None:
    """Return a dotted version's numbers, or None if it is anything else."""
    if not re.fullmatch(r"[0-9]{1,6}(\.[0-9]{1,6}){0,3}", version):
        return None
    return tuple(int(part) for part in version.split("."))


def branch_cuda(driver_version: str) -> str | None:
    parts = numbers(driver_version)
    return BRANCH_CUDA.get(parts[0]) if parts else None


def cuda_version(level: int) -> str:
    """Turn 12040 into 12.4."""
    return f"{level // 1000}.{level % 1000 // 10}"


def cuda_level(version: str) -> int | None:
    """Turn 12.4 into 12040."""
    parts = numbers(version)
    return parts[0] * 1000 + parts[1] * 10 if parts and len(parts) == 2 else None
