"""A GpuQuarantine: one GPU that is held out, in whichever node it is."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Self

from gpuvet.model.codec import decode_stored
from gpuvet.model.reasons import Reason
from gpuvet.model.text import shared
from gpuvet_operator.api.names import Json
from gpuvet_operator.api.sharing import with_shared_texts

_UUID = re.compile(r"[0-9A-Za-z]([-0-9A-Za-z]{0,78}[0-9A-Za-z])?")


def is_uuid(text: object) -> bool:
    """Say whether it can name a GpuQuarantine. The driver prints question marks for a UUID that it lacks."""
    return isinstance(text, str) and _UUID.fullmatch(text) is not None


@dataclass(frozen=True, slots=True)
class QuarantineSpec:
    uuid: str | None = None
    """The GPU's UUID as the driver spells it. The object's name decides which GPU is held."""
    reason: Reason | None = None
    """The fault. It is the reason with which the GPU's node fails; left out, that is GpuQuarantined."""
    message: str | None = None
    """What was found, with the GPU's model, address and serial number where they are known."""
    found_at: datetime | None = None
    """When it was found."""
    found_on: str | None = None
    """The node in which it was found."""
    driver_version: str | None = None
    """The driver at the time."""
    suspect_drivers: tuple[str, ...] | None = None
    """The drivers under which every GPU of the node computed wrongly. A right result under any other driver
    ends the quarantine."""
    others_untested: bool | None = None
    """No GPU computed rightly in that run, as when the others were busy. If they all turn out wrong under
    the same driver, it becomes a suspect."""


@dataclass(frozen=True, slots=True)
class QuarantineStatus:
    node: str | None = None
    """The node in which the GPU was last seen. Absent once a run has shown that it has left that node."""
    node_uid: str | None = None
    """That node's UID, which tells it from a later node of the same name."""
    machine: str | None = None
    """That node's system UUID, by which it is known when it registers again."""


@dataclass(frozen=True, slots=True)
class Quarantine:
    name: str
    spec: QuarantineSpec
    status: QuarantineStatus = QuarantineStatus()

    @property
    def node(self) -> str | None:
        return self.status.node

    @classmethod
    def from_json(cls, body: Json) -> Self:
        """A field that cannot be read is left out, and the GPU is held all the same."""
        spec = decode_stored(QuarantineSpec, body.get("spec", {}), "spec", salvage=True)
        status = decode_stored(QuarantineStatus, body.get("status", {}), "status", salvage=True)
        return cls(shared(body["metadata"]["name"]), with_shared_texts(spec), with_shared_texts(status))


@dataclass(frozen=True)
class Quarantines:
    """What the cluster holds, as one node's plan needs it."""

    by_name: Mapping[str, Quarantine] = field(default_factory=dict)
    last_seen_here: Collection[str] = ()  # names
    available: bool = True  # False while they cannot be listed or written, as when the CRD is missing
