"""A node affinity that selects some nodes and no others, preferring labels that matter to CUDA."""

import itertools
import re
from collections.abc import Mapping, Sequence

from gpuvet_operator.api import names
from gpuvet_operator.api.names import Json

Labels = Mapping[str, str]

# In order of preference. A zone or a pool might separate the nodes too, but only by chance.
_CUDA_LABELS = (
    (names.CUDA_LEVEL,),
    (names.DRIVER_VERSION,),
    ("kubernetes.io/arch",),
    ("nvidia.com/gpu.compute.major", "nvidia.com/gpu.compute.minor"),
    ("nvidia.com/gpu.product",),
    ("cloud.google.com/gke-accelerator",),
    ("node.kubernetes.io/instance-type",),
)
_MOST_COMBINED = 3
_REQUIREMENT = re.compile(
    r"(?P<absent>!?)\s*(?P<key>[^\s!=<>(),]+)\s*"
    r"(?:(?P<sign>==?|!=|<|>)\s*(?P<value>[^\s,]*)|(?P<word>in|notin)\s*\((?P<values>[^)]*)\))?"
)
_OPERATORS = {"=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn", ">": "Gt", "<": "Lt"}


def expression(key: str, operator: str, *values: str) -> Json:
    return {"key": key, "operator": operator} | ({"values": list(values)} if values else {})


def selector_expressions(selector: str) -> list[Json]:
    """Restate a label selector that the API server has accepted."""

    def restated(found: re.Match[str]) -> Json:
        if operator := found["sign"] or found["word"]:
            values = (value.strip() for value in (found["value"] or found["values"] or "").split(","))
            return expression(found["key"], _OPERATORS[operator], *values)
        return expression(found["key"], "DoesNotExist" if found["absent"] else "Exists")

    return [restated(found) for found in _REQUIREMENT.finditer(selector)]


def node_affinity(wanted: Sequence[Labels], others: Mapping[str, Labels], given: Sequence[Json]) -> Json:
    """Every node here meets `given` already. The wanted ones have passed, and there is at least one."""
    common = [expression(names.VALIDATED, "In", "true"), *given]
    unwanted = {name: labels for name, labels in others.items() if labels.get(names.VALIDATED) == "true"}
    # Always require the lowest CUDA level that fits, since a node with a lower one may join later.
    pinned = any(
        g["key"] in (names.CUDA_LEVEL, names.DRIVER_VERSION) and g["operator"] == "In" for g in given
    )
    if not pinned and (floor := min(map(_level, wanted))):
        common.append(expression(names.CUDA_LEVEL, "Gt", str(floor - 1)))
        unwanted = {name: labels for name, labels in unwanted.items() if _level(labels) >= floor}
    keys = _best_keys(wanted, list(unwanted.values()))
    kinds = {_kind(labels, keys) for labels in wanted}
    # A field's requirement takes only one value.
    left = sorted(name for name, labels in unwanted.items() if _kind(labels, keys) in kinds)
    by_name = {"matchFields": [expression("metadata.name", "NotIn", name) for name in left]} if left else {}
    terms = [{"matchExpressions": [*common, *own]} | by_name for own in _expressions(keys, kinds)]
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}}


def _level(labels: Labels) -> int:
    value = labels.get(names.CUDA_LEVEL, "")
    return int(value) if value.isdecimal() else 0


def _kind(labels: Labels, keys: Sequence[str]) -> tuple[str | None, ...]:
    return tuple(map(labels.get, keys))


def _best_keys(wanted: Sequence[Labels], unwanted: Sequence[Labels]) -> tuple[str, ...]:
    """Return the label keys that exclude the most unwanted nodes. Fewer and earlier keys win ties."""

    def let_through(keys: tuple[str, ...]) -> int:
        kinds = {_kind(labels, keys) for labels in wanted}
        return sum(_kind(labels, keys) in kinds for labels in unwanted)

    choices = (
        tuple(itertools.chain(*groups))
        for size in range(_MOST_COMBINED + 1)
        for groups in itertools.combinations(_CUDA_LABELS, size)
    )
    return min(choices, key=let_through) if unwanted else ()


def _expressions(keys: Sequence[str], kinds: set[tuple[str | None, ...]]) -> list[list[Json]]:
    """One list for each term. Kinds that differ only in their last value share one."""
    if not keys:
        return [[]]
    merged: dict[tuple[tuple[str | None, ...], bool], list[str | None]] = {}
    for kind in sorted(kinds, key=str):
        merged.setdefault((kind[:-1], kind[-1] is None), []).append(kind[-1])

    def one_of(key: str, values: Sequence[str | None]) -> Json:
        present = [value for value in values if value is not None]
        return expression(key, "In" if present else "DoesNotExist", *present)

    return [
        [*(one_of(key, [value]) for key, value in zip(keys, first, strict=False)), one_of(keys[-1], last)]
        for (first, _), last in merged.items()
    ]
