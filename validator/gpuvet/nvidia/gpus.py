"""NVIDIA's GPUs: their architectures, brands and common models, with what each one allows.

A GPU that is newer than these tables has no row, and is judged only by what was measured.
"""

import re
from typing import NamedTuple

from gpuvet.model.machine import Card

_MATRIX = "CUDA toolkit, driver and architecture matrix; driver installation guide, kernel modules"
_PCI = "the PCI ID Project's list of 2025-06-09"


class Architecture(NamedTuple):
    name: str
    capabilities: tuple[str, ...]
    device_ids: tuple[tuple[int, int], ...]  # inclusive ranges of PCI device IDs
    last_branch: int | None
    last_cuda: int | None  # the last major version that can build for it
    only_flavor: str | None  # where only one kind of kernel module can drive it
    source: str = f"{_MATRIX}; {_PCI}"


# Those with a limit. Turing to Ada have none, and run on either kind of module.
ARCHITECTURES = (
    Architecture(
        "Fermi", ("2.0", "2.1"), ((0x06C0, 0x0F06), (0x1040, 0x1140), (0x1200, 0x1251)), 390, 8, "proprietary"
    ),
    Architecture(
        "Kepler",
        ("3.5", "3.7"),
        ((0x0FA0, 0x103F), (0x1180, 0x11FF), (0x1280, 0x130B)),
        470,
        11,
        "proprietary",
    ),
    Architecture("Kepler", ("3.0", "3.2"), (), 470, 10, "proprietary"),
    Architecture(
        "Maxwell",
        ("5.0", "5.2", "5.3"),
        ((0x1340, 0x1436), (0x1617, 0x1667), (0x174D, 0x17FD)),
        580,
        12,
        "proprietary",
    ),
    Architecture(
        "Pascal",
        ("6.0", "6.1"),
        ((0x15C2, 0x15FF), (0x1725, 0x172F), (0x1B00, 0x1D56)),
        580,
        12,
        "proprietary",
    ),
    Architecture("Volta", ("7.0",), ((0x1D81, 0x1DF6),), 580, 12, "proprietary"),
    Architecture("Grace Hopper", (), ((0x2342, 0x2342), (0x2348, 0x2348)), None, None, "open"),
    Architecture("Blackwell", (), ((0x2900, 0x3340),), None, None, "open"),
)


# The first toolkit that builds for each architecture since Turing, by the PTX ISA's release history.
FIRST_CUDA = {75: "10.0", 80: "11.0", 86: "11.1", 87: "11.4", 88: "13.0", 89: "11.8", 90: "11.8"}
FIRST_CUDA |= {100: "12.8", 101: "12.8", 103: "12.9", 107: "13.4", 110: "13.0", 120: "12.8", 121: "12.9"}
# Tegra's cubins run on no other GPU, nor others' on it: CUDA programming guide, binary compatibility.
TEGRA = frozenset({32, 53, 62, 72, 87, 101, 110})

# By compute capability, from the MIG user guide. Of Blackwell's 12.0, only some RTX PRO cards have it.
_WITH_MIG, NEEDS_RESET_TO_LEAVE_MIG = ("8.0", "9.0", "10.0", "10.3"), "8.0"

# NVML's brands in the order of their numbers in nvml.h, spelled as NVIDIA_REQUIRE_CUDA spells them.
BRAND_NAMES = (
    *("unknown", "quadro", "tesla", "nvs", "grid", "geforce", "titan", "vapps", "vpc", "vcs", "vws"),
    *("cloudgaming", "quadrortx", "nvidiartx", "nvidia", "geforcertx", "titanrtx"),
)


class Brand(NamedTuple):
    name: str
    source: str = "nvml.h; the brands that the notes of real compat libraries leave out"


# By NVML's brand number.
BRANDS_WITHOUT_FORWARD_COMPAT = {
    3: Brand("NVS"),
    5: Brand("GeForce"),
    6: Brand("Titan"),
    15: Brand("GeForce RTX"),
    16: Brand("Titan RTX"),
}


# NVML's brand numbers. Data-center GPUs report Tesla or NVIDIA, by their age and the driver's.
DATA_CENTER, GEFORCE, TITAN, WORKSTATION = (2, 14), (5,), (6,), (1, 12, 13)

# By brand and compute capability, from NVIDIA's list of CUDA GPUs.
_MODELS = {
    DATA_CENTER: {
        "3.5": "K20, K40",
        "3.7": "K80",
        "5.0": "M10",
        "5.2": "M40, M60",
        "6.0": "P100",
        "6.1": "P4, P40",
        "7.0": "V100, V100S",
        "7.5": "T4, T4G",
        "8.0": "A100, A800, A30",
        "8.6": "A2, A10, A10G, A16, A40",
        "8.9": "L2, L4, L20, L40, L40S",
        "9.0": "H100, H200, H800, H20, GH200",
        "10.0": "B100, B200, GB200",
        "10.3": "B300, GB300",
        "12.1": "GB10, DGX Spark",
    },
    WORKSTATION: {
        "6.1": "Quadro P4000, Quadro P5000, Quadro P6000",
        "7.5": "T400, T600, T1000, Quadro RTX 4000, Quadro RTX 5000, Quadro RTX 6000, Quadro RTX 8000",
        "8.6": "RTX A1000, RTX A2000, RTX A4000, RTX A4500, RTX A5000, RTX A5500, RTX A6000",
        "8.9": "RTX 2000 Ada, RTX 4000 Ada, RTX 4500 Ada, RTX 5000 Ada, RTX 5880 Ada, RTX 6000 Ada",
        "12.0": "RTX PRO 2000, RTX PRO 4000, RTX PRO 4500, RTX PRO 5000, RTX PRO 6000",
    },
    GEFORCE: {
        "5.2": "GTX 950, GTX 960, GTX 970, GTX 980",
        "6.1": "GTX 1050, GTX 1060, GTX 1070, GTX 1080",
        "7.5": "GTX 1650, GTX 1660, RTX 2060, RTX 2070, RTX 2080",
        "8.6": "RTX 2050, RTX 3050, RTX 3060, RTX 3070, RTX 3080, RTX 3090",
        "8.9": "RTX 4050, RTX 4060, RTX 4070, RTX 4080, RTX 4090",
        "12.0": "RTX 5050, RTX 5060, RTX 5070, RTX 5080, RTX 5090",
    },
    TITAN: {"5.2": "GTX Titan X", "6.1": "Titan X Pascal, Titan Xp", "7.0": "Titan V", "7.5": "Titan RTX"},
}
# Makers, editions, form factors, memory sizes and vGPU profiles, none of which changes the capability.
_NOISE = re.compile(
    r"\b(?:nvidia|geforce|tesla|gpu|laptop|mobile|embedded|generation|edition|server|workstation|blackwell|"
    r"(?:with )?max q(?: design)?|nvl\d*|pcie?|sxm\d?(?: ac)?|sff|fhhl|mega|oem|v2|hbm\de?|3e|\d+ ?gi?b|"
    r"\d+[gqc]|mig .*|shared)\b|(?:(?<=\d)|\b)(?:ti|super|d)\b"
)


def _key(name: str) -> str:
    return _NOISE.sub("", re.sub(r"[\W_]+", " ", name.lower())).replace(" ", "")


CARDS = {
    _key(name): Card(name, capability, brands)
    for brands, models in _MODELS.items()
    for capability, names in models.items()
    for name in names.split(", ")
}


def cards_like(name: str) -> list[Card]:
    """Return the model of this name, or else each whose name it is short for, as 4090 is."""
    key = _key(name)
    if key in CARDS:
        return [CARDS[key]]
    shortened = re.compile(rf"(?:quadro)?(?:[gr]tx)?(?:pro|a)?{re.escape(key)}(?:ada|pascal)?")
    return [card for known, card in CARDS.items() if key and shortened.fullmatch(known)]


def card_printed_as(name: str) -> Card:
    """Return as much as a name in a log tells. nvidia-smi cuts long names short, and ends them with dots."""
    key = _key(name)
    cards = cards_like(name)
    if not cards and key and name.endswith("..."):
        cards = [card for known, card in CARDS.items() if known.startswith(key)]
    capabilities, brands = {card.compute_capability for card in cards}, {card.brands for card in cards}
    if not cards and re.search(r"GeF|^(NVIDIA )?[GR]TX ?\d{1,2}[1-9]0\b", name, re.IGNORECASE):
        brands = {GEFORCE}
    capability = capabilities.pop() if len(capabilities) == 1 else None
    return Card(name, capability, brands.pop() if len(brands) == 1 else ())


def architecture_of_device(device_id: str) -> Architecture | None:
    try:
        number = int(device_id, 16)
    except ValueError:
        return None
    return next((a for a in ARCHITECTURES if any(low <= number <= high for low, high in a.device_ids)), None)


def architecture_of_capability(capability: str | None) -> Architecture | None:
    return next((a for a in ARCHITECTURES if capability in a.capabilities), None)


def has_mig(name: str) -> bool:
    return card_printed_as(name).compute_capability in _WITH_MIG or _key(name) in ("rtxpro5000", "rtxpro6000")
