"""What each driver release can do. Kept apart from the product's tables, so that each checks the other."""

from dataclasses import dataclass

# Branch: the CUDA level as cuDriverGetVersion gives it, and ten times the newest PTX ISA.
_BRANCHES = {
    418: (10010, 64),
    440: (10020, 65),
    450: (11000, 70),
    455: (11010, 71),
    460: (11020, 72),
    465: (11030, 73),
    470: (11040, 74),
    495: (11050, 75),
    510: (11060, 76),
    515: (11070, 77),
    520: (11080, 78),
    525: (12000, 80),
    530: (12010, 81),
    535: (12020, 82),
    545: (12030, 83),
    550: (12040, 84),
    555: (12050, 85),
    560: (12060, 85),
    565: (12070, 86),
    570: (12080, 87),
    575: (12090, 88),
    580: (13000, 90),
    590: (13010, 91),
    595: (13020, 92),
    610: (13030, 93),
    615: (13040, 94),
}
_SHORT_LIVED = {455, 465, 495, 520, 530, 545, 555}

# As the notes of the real compat libraries list them.
_COMPAT_BRANCHES = {
    575: [535, 550, 560, 565, 570, 575],
    590: [535, 550, 570, 575, 580, 590],
    595: [535, 570, 580, 590, 595],
}

# NVML's brand numbers, less unknown, NVS, GRID, GeForce and Titan.
FORWARD_COMPATIBLE_BRANDS = (1, 2, 7, 8, 9, 10, 11, 12, 13, 14)


@dataclass(frozen=True)
class Release:
    version: str

    def __post_init__(self) -> None:
        if self.branch < min(_BRANCHES):
            raise ValueError(f"drivers older than {min(_BRANCHES)} are not simulated")

    @property
    def numbers(self) -> tuple[int, ...]:
        return tuple(int(part) for part in self.version.split("."))

    @property
    def branch(self) -> int:
        return self.numbers[0]

    @property
    def _levels(self) -> tuple[int, int]:
        cuda, ptx = _BRANCHES[max(branch for branch in _BRANCHES if branch <= self.branch)]
        # A driver from the future brings a CUDA release that no table knows.
        return (cuda + 10, ptx + 1) if self.branch > max(_BRANCHES) else (cuda, ptx)

    @property
    def cuda_level(self) -> int:
        return self._levels[0]

    @property
    def ptx_level(self) -> int:
        return self._levels[1]

    @property
    def cuda_version(self) -> str:
        return f"{self.cuda_level // 1000}.{self.cuda_level % 1000 // 10}"

    @property
    def compat_branches(self) -> list[int]:
        """The kernel branches that this release's forward-compatibility libcuda runs on."""
        if self.branch in _COMPAT_BRANCHES:
            return _COMPAT_BRANCHES[self.branch]
        oldest = 535 if self.branch >= 570 else 470 if self.branch >= 535 else 418
        older = [b for b in _BRANCHES if oldest <= b < self.branch and b not in _SHORT_LIVED]
        return [*older, self.branch]
