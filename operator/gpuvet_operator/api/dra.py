"""What NVIDIA's DRA driver offers on a node, as its ResourceSlices say."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum
from typing import Self

from gpuvet_operator.api.names import Json

DRIVER = "gpu.nvidia.com"


class DraOffer(IntEnum):
    """A node's offer is the highest among its slices."""

    UNKNOWN = 0  # the slices cannot be read
    NOTHING = 1
    DEVICES = 2
    MIG_ON_DEMAND = 3

    @property
    def has_devices(self) -> bool:
        return self >= DraOffer.DEVICES


@dataclass(frozen=True, slots=True)
class ResourceSlice:
    node: str
    offer: DraOffer

    @classmethod
    def from_json(cls, body: Json) -> Self:
        spec = body["spec"]
        return cls(spec.get("nodeName", ""), highest(map(_offer, spec.get("devices") or ())))


def highest(offers: Iterable[DraOffer]) -> DraOffer:
    return max(offers, default=DraOffer.NOTHING)


def _offer(device: Json) -> DraOffer:
    """A MIG instance that is made on demand has no UUID yet. Unlike counters, that needs no feature gate."""
    attributes = device.get("basic", device).get("attributes", {})  # v1beta1 has them under "basic"
    unmade = attributes.get("type", {}).get("string") == "mig" and "uuid" not in attributes
    return DraOffer.MIG_ON_DEMAND if unmade else DraOffer.DEVICES
