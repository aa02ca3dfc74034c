"""Durations as people type them, for flags and for the spec."""

import re

_UNITS = {"d": 86400, "h": 3600, "ms": 0.001, "m": 60, "s": 1}
_NUMBER = r"(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[+-]?[0-9]{1,2})?"
_PART = rf"({_NUMBER}) *({'|'.join(_UNITS)}) *"
_LONGEST_TEXT = 64


def seconds(text: str, longest: float) -> float:
    """Read 90, 90s, 1.5h or 1h30m. `1h30` is refused, since its 30 may mean minutes or seconds."""
    typed = text.strip().lower() if len(text) <= _LONGEST_TEXT else ""
    if re.fullmatch(_NUMBER, typed):
        typed += "s"
    if not re.fullmatch(f"(?:{_PART})+", typed):
        raise ValueError(f"{text[:_LONGEST_TEXT]!r} is not a duration such as 90s, 15m or 1h30m")
    total = sum(float(number) * _UNITS[unit] for number, unit in re.findall(_PART, typed))
    if total > longest:
        unit = next((unit for unit in "dhm" if longest % _UNITS[unit] == 0), "s")
        raise ValueError(f"it must be at most {longest / _UNITS[unit]:g}{unit}")
    return total


def time_limit(text: str, longest: float) -> float:
    if not (limit := seconds(text, longest)):
        raise ValueError("it must be above 0")
    return limit
