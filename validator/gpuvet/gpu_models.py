"""Common GPU models, with their compute capabilities from NVIDIA's list of CUDA GPUs."""

import re

from gpuvet.machine import Card

# NVML's brand numbers. Data-center GPUs report Tesla or NVIDIA, by their age and the driver's.
DATA_CENTER, GEFORCE, TITAN, WORKSTATION = (2, 14), (5,), (6,), (1, 12, 13)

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


def card_named(name: str) -> Card | None:
    cards = cards_like(name)
    return cards[0] if len(cards) == 1 else None


def card_printed_as(name: str) -> Card:
    """Return as much as a name in a log tells. nvidia-smi cuts long names short, and ends them with dots."""
    key = _key(name)
    cards = cards_like(name)
    if not cards and key and name.endswith("..."):
        cards = [card for known, card in CARDS.items() if known.startswith(key)]
    capabilities, brands = {card.compute_capability for card in cards}, {card.brands for card in cards}
    if re.search(r"GeF|^(NVIDIA )?[GR]TX ?\d{1,2}[1-9]0\b", name, re.IGNORECASE):
        brands = {GEFORCE}
    capability = capabilities.pop() if len(capabilities) == 1 else None
    return Card(name, capability, brands.pop() if len(brands) == 1 else ())
