"""Values as people type them. Each parser raises ValueError with a message that says what to type instead."""

import difflib
import re
from collections.abc import Iterable
from typing import TypeVar

import click

from gpuvet.model.machine import Card
from gpuvet.model.text import plain
from gpuvet.model.versions import order
from gpuvet.nvidia.gpus import ARCHITECTURES, BRAND_NAMES, CARDS, DATA_CENTER, FIRST_CUDA, cards_like
from gpuvet.nvidia.releases import BRANCHES

T = TypeVar("T")

_GENERATIONS = {
    "kepler": "3.5 or 3.7",
    "maxwell": "5.0 or 5.2",
    "pascal": "6.0 (P100) or 6.1",
    "volta": "7.0",
    "turing": "7.5",
    "ampere": "8.0 (A100, A30) or 8.6 (A10, RTX 30)",
    "ada": "8.9",
    "lovelace": "8.9",
    "adalovelace": "8.9",
    "hopper": "9.0",
    "blackwell": "10.0 (B200), 10.3 (B300) or 12.0 (RTX 50)",
}
_KNOWN = {*FIRST_CUDA, 72, *(int(c.replace(".", "")) for a in ARCHITECTURES for c in a.capabilities)}
_CPUS = {
    "x86_64": ("x8664", "amd64", "x64"),
    "aarch64": ("aarch64", "arm64", "sbsa"),
    "ppc64le": ("ppc64le",),
}


def only_one(option: str, values: Iterable[T]) -> T | None:
    """click would silently keep the last value of an option that is repeated."""
    distinct = list(dict.fromkeys(values))
    if distinct[1:]:
        raise click.UsageError(f"{option} takes one value. Run the command once for each.")
    return distinct[0] if distinct else None


def _tidy(text: str) -> str:
    """A decimal comma, quotes and stray spaces are all forgiven. A list must not pass for one version."""
    if re.search(r"\.\d+,\d|\d,\d+\.|\d{3},[3-9]\d\d|\b1\d,1\d\b", text[:80]):
        raise ValueError(f"{plain(text, 80)!r} is a list, and the option takes one value at a time")
    return re.sub(r"(?<=[0-9]),(?=[0-9])", ".", plain(text, 80).strip("'\" ").lower())


def parse_driver(text: str) -> str:
    value = re.sub(r"^(?:nvidia[- ])?(?:driver[- ]?)?(?:version:? ?)?[rv]?[- ]?", "", _tidy(text))
    value = re.sub(r"(?:\.x+|\.\*|-open|-server)+$", "", value)
    if re.fullmatch(r"[1-9][0-9]{2,3}(\.[0-9]{1,4}){0,2}", value):
        if not 300 <= int(value.partition(".")[0]) < 2000:
            raise ValueError(f"there is no driver branch {value}; they run from the 300s on, such as 550")
        return value
    if cuda := re.fullmatch(r"(?:cuda ?)?([0-9]{1,2}(?:\.[0-9]{1,2})?)(?:\.[0-9]+)?", value):
        own = next((n for n, row in BRANCHES.items() if row.cuda in (cuda[1], f"{cuda[1]}.0")), None)
        hint = f": CUDA {cuda[1]} came with {own}" if own else ", such as 550.54.15"
        raise ValueError(
            f"{_tidy(text)!r} is a CUDA version, which many drivers run. Give the driver's{hint}"
        )
    raise ValueError(f"{plain(text, 80)!r} is not a driver version such as 550.54.15, 550 or R550")


def parse_cuda(text: str) -> str:
    """Return a version such as 12.4, or only its major number."""
    value = re.sub(r"^(?:\+?cu(?:da)?)?[- ]?(?:version:? ?)?v?", "", _tidy(text))
    found = (
        re.fullmatch(r"([12][0-9]|[1-9])(?:[._-]([0-9]{1,2})(?:\.[0-9]+)?|\.?x|\.\*)?", value)
        or re.fullmatch(r"([12][0-9]|[6-9])([0-9])", value)  # cu124
        or re.fullmatch(r"([12][0-9])0([0-9])0", value)  # 12040, from cuDriverGetVersion
    )
    if found is None:
        hint = ". Give a driver's version to --driver" if re.match(r"r?[3-9][0-9]{2}\b", value) else ""
        raise ValueError(f"{plain(text, 80)!r} is not a CUDA version such as 12.4, 12 or cu124{hint}")
    version = (int(found[1]), int(found[2] or 0))
    listed = sorted(order(row.cuda) for row in BRANCHES.values())
    if version < listed[0]:
        raise ValueError(f"gpuvet's tables begin at CUDA {listed[0][0]}. Give --driver instead")
    if version < listed[-1] and version not in listed:
        last = max(own for own in listed if own < version)
        raise ValueError(f"there is no CUDA {found[1]}.{found[2]}; the last before it is {last[0]}.{last[1]}")
    return f"{version[0]}.{version[1]}" if found[2] else found[1]


def parse_gpu(text: str) -> Card:
    # As TORCH_CUDA_ARCH_LIST and torch.cuda.get_device_capability() give it.
    value = re.sub(r"^\(([0-9]+)[,.] ?([0-9])\)$", r"\1.\2", _tidy(text).removesuffix("+ptx"))
    number = re.fullmatch(
        r"(?:sm|cc|compute(?: capability)?)?[-_ ]?([0-9]{1,2})(?:[._]([0-9])|([0-9]))?[af]?", value
    )
    if number and (number[2] or number[3] or len(number[1]) == 2):
        return _capability(value, int(number[1] + (number[2] or number[3] or "")), dotted=bool(number[2]))
    if number:
        raise ValueError(f"{value!r} lacks a minor version, which matters: sm_86 code does not run on 8.0")
    if generation := _GENERATIONS.get(value.replace(" ", "")):
        if " " in generation:
            raise ValueError(f"{value.title()} has several compute capabilities: give {generation}")
        return Card(compute_capability=generation)
    cards = cards_like(value)
    if len({(card.compute_capability, card.brands) for card in cards}) == 1:
        return cards[0]
    if cards:
        choices = " or ".join(f"{card.name} ({card.compute_capability})" for card in cards)
        raise ValueError(
            f"{plain(text, 80)!r} could be {choices}. Give the whole name or the compute capability"
        )
    names = {(card.name or "").lower(): card.name for card in CARDS.values()}
    # Names that differ a little are often of different architectures, so only a near miss is offered.
    close = difflib.get_close_matches(value, names, 1, cutoff=0.85)
    hint = "".join(f" Did you mean {names[name]}?" for name in close)
    raise ValueError(
        f"{plain(text, 80)!r} is not a model that gpuvet knows.{hint} Give its compute capability, "
        "such as 8.9: `nvidia-smi --query-gpu=compute_cap --format=csv` prints it"
    )


def _capability(value: str, arch: int, *, dotted: bool) -> Card:
    if arch in _KNOWN or (arch // 10 > max(_KNOWN) // 10 and (dotted or arch < 200)):
        return Card(compute_capability=f"{arch // 10}.{arch % 10}")
    if arch * 10 in _KNOWN and not dotted:
        raise ValueError(
            f"{value!r} could be {arch}.0 or {arch // 10}.{arch % 10}. Give it with its dot, or as sm_{arch}0"
        )
    if cards := cards_like(value):
        return cards[0]
    cuda = any(row.cuda == value for row in BRANCHES.values())
    raise ValueError(f"no GPU has compute capability {value}{'; that is a CUDA version' if cuda else ''}")


def parse_brand(text: str) -> tuple[int, ...]:
    value = re.sub(r"[\W_]", "", _tidy(text))
    if value in ("datacenter", "datacentre"):
        return DATA_CENTER
    if value == "rtx":
        raise ValueError(
            "RTX cards are of several brands, with and without forward compatibility: "
            "give geforce, quadrortx or nvidiartx"
        )
    for name in (value, value.removeprefix("nvidia")):
        if name in BRAND_NAMES:
            return (BRAND_NAMES.index(name),)
    raise ValueError(f"{plain(text, 80)!r} is not one of datacenter, {', '.join(BRAND_NAMES[1:])}")


def parse_glibc(text: str) -> str:
    found = re.fullmatch(r"(?:glibc|manylinux)?[-_ ]?2[._]([0-9]{1,2})(?:[.-][\w.+~-]*)?", _tidy(text))
    if found is None:
        raise ValueError(
            f"{plain(text, 80)!r} is not a glibc version such as 2.31; `ldd --version` prints it"
        )
    if found[1] in ("3", "4"):
        raise ValueError(f"2.{found[1]} is a glibc of before 2007. If a zero was lost, give 2.{found[1]}0")
    return f"2.{int(found[1])}"


def parse_cpu(text: str) -> str:
    value = re.sub(r"[\W_]", "", _tidy(text).removeprefix("linux/").removesuffix("/v8"))
    if cpu := next((cpu for cpu, names in _CPUS.items() if value in names), None):
        return cpu
    raise ValueError(f"{plain(text, 80)!r} is not one of x86_64 (amd64), aarch64 (arm64) and ppc64le")
