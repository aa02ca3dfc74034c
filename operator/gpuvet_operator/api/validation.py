"""A GpuValidation, and which nodes it selects."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from gpuvet.rules.labels import has_version_labels
from gpuvet_operator.api import names
from gpuvet_operator.api.names import Json
from gpuvet_operator.api.node import SCALE_DOWN_TAINTS, Node, Taint
from gpuvet_operator.api.record import Record
from gpuvet_operator.api.spec import Spec

_DISCOVERY_LABEL = re.compile(
    r"nvidia\.com/(cuda\.|mig\.(strategy|capable)|mig-"
    r"|gpu\.(product|family|count|memory|compute|machine|replicas))"
)
# These come and go with a node's health. A DaemonSet tolerates them for the same reason.
_TRANSIENT_TAINTS = ("node.kubernetes.io/", f"{names.GROUP}/", *SCALE_DOWN_TAINTS)


@dataclass(frozen=True, slots=True)
class Validation:
    name: str
    uid: str
    generation: int
    created: str
    deleting: bool
    revalidate: str | None
    spec: Spec
    status: Json

    @classmethod
    def from_json(cls, body: Json) -> Self:
        metadata = body["metadata"]
        return cls(
            name=metadata["name"],
            uid=metadata["uid"],
            generation=metadata["generation"],
            created=metadata["creationTimestamp"],
            deleting="deletionTimestamp" in metadata,
            revalidate=names.revalidate_token(metadata),
            spec=Spec.model_validate(body.get("spec", {})),
            status=body.get("status", {}),
        )

    def selects(self, node: Node, owner: str | None = None) -> bool:
        """`owner` is the validation that has owned the node so far."""
        known = owner == self.name
        if self.deleting or not matches(self.spec.node_selector, node, known=known):
            return False
        return node.runs_cuda(known=known) and all(self._tolerates(taint) for taint in node.taints)

    def _tolerates(self, taint: Taint) -> bool:
        tolerations = self.spec.tolerations
        if (
            tolerations is None
            or taint.effect == "PreferNoSchedule"
            or taint.key.startswith(_TRANSIENT_TAINTS)
        ):
            return True
        return any(toleration.tolerates(taint) for toleration in tolerations)


def matches(selector: Mapping[str, str], node: Node, *, known: bool) -> bool:
    """A `known` node still matches while feature discovery restarts and its labels are missing."""
    return all(
        node.labels[key] == value
        if key in node.labels
        else known and _DISCOVERY_LABEL.match(key) and not has_version_labels(node.labels)
        for key, value in selector.items()
    )


def selecting(validations: Iterable[Validation], node: Node, record: Record | None) -> list[Validation]:
    """Return the validations that select the node. The first, which is the oldest, owns it."""
    owner = record.validation if record else None
    return sorted((v for v in validations if v.selects(node, owner)), key=lambda v: (v.created, v.name))
