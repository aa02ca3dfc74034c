"""Samples as Prometheus's text format.

prometheus_client makes an object of each sample and checks its label names again, which takes most of a
second for a large fleet.
"""

import functools
from collections.abc import Iterable, Mapping, Sequence

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_LINES_PER_PART = 200

Catalogue = Mapping[str, tuple[str, str]]  # by each metric's name, its labels and its meaning
Sample = tuple[str, Sequence[str], float]  # the name, the labels' values and the value


def _escaped(text: str) -> str:
    return text.replace("\\", r"\\").replace("\n", r"\n")


@functools.lru_cache(256)  # a few values, and the node's name, repeat from one series to the next
def _quoted(value: str) -> str:
    return _escaped(value).replace('"', r"\"")


def _template(name: str, label_names: list[str]) -> str:
    """For str.format, with the value and then the labels' values. Labels are sorted, as clients do."""
    places = sorted((label, place) for place, label in enumerate(label_names, 1))
    labels = ",".join(f'{label}="{{{place}}}"' for label, place in places)
    return f"gpuvet_{name}" + (labels and "{{" + labels + "}}") + " {0!r}\n"


def exposition(catalogue: Catalogue, samples: Iterable[Sample]) -> list[str]:
    """Return the text in parts. One string for it all, or one for each line, would take twice the memory."""
    parts: dict[str, list[str]] = {name: [] for name in catalogue}
    lines: dict[str, list[str]] = {}  # not yet in a part
    templates: dict[str, str] = {}
    for name, (label_names, meaning) in catalogue.items():
        kind = "counter" if name.endswith("_total") else "gauge"
        lines[name] = [f"# HELP gpuvet_{name} {_escaped(meaning)}\n# TYPE gpuvet_{name} {kind}\n"]
        templates[name] = _template(name, label_names.split())
    for name, values, value in samples:
        if len(lines[name]) == _LINES_PER_PART:
            parts[name].append("".join(lines[name]))
            lines[name] = []
        lines[name].append(templates[name].format(float(value), *map(_quoted, values)))
    return [part for name in catalogue for part in (*parts[name], "".join(lines[name]))]
