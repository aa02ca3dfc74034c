"""NVIDIA_REQUIRE_*, as libnvidia-container evaluates it: a space is OR, and a comma is AND."""

import operator
import re
from collections.abc import Callable, Iterable
from typing import Any

from gpuvet.model.machine import Card, Machine
from gpuvet.model.versions import order
from gpuvet.nvidia.gpus import BRAND_NAMES

_TERM = re.compile(r"(cuda|driver|arch|brand)(!=|<=|>=|=|<|>)(.+)", re.IGNORECASE)
_COMPARE: dict[str, Callable[[Any, Any], bool]] = {"=": operator.eq, "!=": operator.ne, "<": operator.lt}
_COMPARE |= {"<=": operator.le, ">": operator.gt, ">=": operator.ge}
_LAST = 999_999


def holds(expression: str, machine: Machine) -> bool | None:
    """Say whether it holds for every GPU; None if that turns on what is left open, or it cannot be parsed."""
    return _every(
        _some(
            _every(_term(t, machine, card) for t in option.split(",") if t) for option in expression.split()
        )
        for card in machine.cards or (Card(),)
    )


def required_cuda(expression: str) -> str | None:
    """Return the version in an option that asks for nothing but CUDA, as NVIDIA's images have first."""
    found = re.search(r"(?:^|\s)cuda>=([0-9]{1,2}\.[0-9]{1,2})(?:\s|$)", expression, re.IGNORECASE)
    return found[1] if found else None


def _every(answers: Iterable[bool | None]) -> bool | None:
    seen = set(answers)
    return False if False in seen else None if None in seen else True


def _some(answers: Iterable[bool | None]) -> bool | None:
    seen = set(answers)
    return True if True in seen else None if None in seen else False


def _padded(version: tuple[int, ...], filler: int = 0) -> tuple[int, ...]:
    return (*version, *[filler] * (4 - len(version)))


def _term(term: str, machine: Machine, card: Card) -> bool | None:
    found = _TERM.fullmatch(term)
    if found is None:
        return None
    key, compare, wanted = found[1].lower(), _COMPARE[found[2]], found[3]
    if key == "brand":
        # A model's name gives its kind of brand, and images admit all of a kind or none.
        names = [BRAND_NAMES[brand] for brand in card.brands if 0 <= brand < len(BRAND_NAMES)]
        return (
            any(compare(name, wanted.lower()) for name in names)
            if names and found[2] in ("=", "!=")
            else None
        )
    have = order(
        {"cuda": machine.cuda_version, "driver": machine.driver_version, "arch": card.compute_capability}[key]
    )
    if not (have and order(wanted)):
        return None
    # A bare branch stands for any of its releases.
    ends = {_padded(have), _padded(have, _LAST)} if key == "driver" and len(have) == 1 else {_padded(have)}
    within = len(ends) > 1 and order(wanted)[0] == have[0]
    answers = {
        compare(end, _padded(order(wanted))) for end in ends | ({_padded(order(wanted))} if within else set())
    }
    return answers.pop() if len(answers) == 1 else None
