"""Samples as Prometheus's text format.

prometheus_client makes an object of each sample and checks its label names again, which takes most of a
second for a large fleet.
"""

from collections.abc import Iterable, Mapping, Sequence

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

Catalogue = Mapping[str, tuple[str, str]]  # by each metric's name, its labels and its meaning
Sample = tuple[str, Sequence[str], float]  # the name, the labels' values and the value


def _escaped(text: str) -> str:
    return text.replace("\\", r"\\").replace("\n", r"\n")


def _template(name: str, label_names: list[str]) -> str:
    """For str.format, with the value and then the labels' values. Labels are sorted, as clients do."""
    places = sorted((label, place) for place, label in enumerate(label_names, 1))
    labels = ",".join(f'{label}="{{{place}}}"' for label, place in places)
    return f"gpuvet_{name}" + (labels and "{{" + labels + "}}") + " {0!r}\n"


def exposition(catalogue: Catalogue, samples: Iterable[Sample]) -> str:
    families: dict[str, bytearray] = {}  # a string for each line would take twice the memory
    templates: dict[str, str] = {}
    for name, (label_names, meaning) in catalogue.items():
        kind = "counter" if name.endswith("_total") else "gauge"
        head = f"# HELP gpuvet_{name} {_escaped(meaning)}\n# TYPE gpuvet_{name} {kind}\n"
        families[name] = bytearray(head.encode())
        templates[name] = _template(name, label_names.split())
    for name, values, value in samples:
        quoted = [_escaped(each).replace('"', r"\"") for each in values]
        families[name] += templates[name].format(float(value), *quoted).encode()
    text = ""
    for name in catalogue:  # unlike join, this never holds all of the text twice
        text += families.pop(name).decode()
    return text
