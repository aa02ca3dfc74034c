"""Prints docs/reference/fields.md from the CRDs, which crd_file.py makes from the models."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

CRDS = Path(__file__).parents[1] / "crds"
INTRODUCTION = """\
# Every field

<!-- Made by `make docs` from operator/gpuvet_operator/api/. -->

`kubectl explain` gives the same text. [Resources](resources.md) is the guide.
"""


def rows(schema: dict[str, Any], path: str = "") -> Iterator[str]:
    for key, field in schema.get("properties", {}).items():
        if "description" not in field:  # apiVersion, kind and metadata
            continue
        name = path + key + "[]" * ("items" in field)
        inner = field.get("items", field)
        kind = ", ".join(filter(None, inner.get("enum", []))) or inner.get("type", "integer or string")
        yield f"| `{name}` | {kind} | {field['description']} |"
        yield from rows(inner, f"{name}.")


def section(file: str) -> str:
    spec = yaml.safe_load((CRDS / file).read_text())["spec"]
    table = rows(spec["versions"][0]["schema"]["openAPIV3Schema"])
    return "\n".join(
        [f"## {spec['names']['kind']}", "", "| Field | Type | Meaning |", "|---|---|---|", *table, ""]
    )


if __name__ == "__main__":
    files = ("gpuvalidations.yaml", "gpunodereports.yaml", "gpuquarantines.yaml")
    print("\n".join([INTRODUCTION, *map(section, files)]), end="")
