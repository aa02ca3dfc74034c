"""An event on the node for each change that someone would want to hear of."""

from datetime import datetime

from gpuvet.codec import encode
from gpuvet.text import plain
from gpuvet_operator import names
from gpuvet_operator.model.node import Condition, Node
from gpuvet_operator.model.record import Record
from gpuvet_operator.names import Json
from gpuvet_operator.planning.marks import conditions

# The API server allows events about cluster-scoped objects only here.
NAMESPACE = "default"
_QUIET_REASONS = ("GpuBusy", "Stale")


def node_events(record: Record, node: Node, now: datetime) -> list[Json]:
    news = (c for c in conditions(record, node) if _is_news(c, node.conditions.get(c.type)))
    return [_event(condition, node, now) for condition in news]


def _is_news(condition: Condition, before: Condition | None) -> bool:
    if before and (before.status, before.reason) == (condition.status, condition.reason):
        return False
    if condition.type == names.LABELS_ACCURATE:
        was_wrong = before is not None and before.status == "False"
        return condition.status == "False" or (was_wrong and condition.status == "True")
    return True


def _event(condition: Condition, node: Node, now: datetime) -> Json:
    normal = condition.status == "True" or condition.reason in _QUIET_REASONS
    return {
        "metadata": {"generateName": f"{names.pod_name(node.name)}-"},
        "involvedObject": {"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.uid},
        "type": "Normal" if normal else "Warning",
        "reason": names.GPU_VALIDATED if condition.reason == "Passed" else condition.reason,
        "message": plain(condition.message),
        "source": {"component": "gpuvet"},
        "firstTimestamp": encode(now),
        "lastTimestamp": encode(now),
        "count": 1,
    }
