"""The ResourceSlice that NVIDIA's DRA driver would publish for a profile. No claim is ever prepared."""

import hashlib

from gpuvet_lab.api import Api, Json
from gpuvet_lab.sim import Profile
from gpuvet_lab.sim.fields import Gpu

SLICES = "/apis/resource.k8s.io/v1/resourceslices"
_DRIVER = "gpu.nvidia.com"


def dra_devices(profile: Profile) -> list[Json]:
    gpus = profile.working_gpus if profile.node.dra else []
    return [each for gpu in gpus for each in _devices(gpu, profile)]


def publish_slice(api: Api, node: str, devices: list[Json]) -> None:
    """Make the node's slice list these. With none, it has no slice."""
    if not devices:
        withdraw_slice(api, node)
        return
    before = api.get(f"{SLICES}/{_name(node)}")
    pool = {"name": node, "generation": before["spec"]["pool"]["generation"] + 1 if before else 1}
    spec = {"driver": _DRIVER, "nodeName": node, "pool": pool | {"resourceSliceCount": 1}, "devices": devices}
    if before:
        api.call("PATCH", f"{SLICES}/{_name(node)}", {"spec": spec})
    else:
        api.call("POST", SLICES, {"metadata": {"name": _name(node)}, "spec": spec})


def withdraw_slice(api: Api, node: str) -> None:
    api.call("DELETE", f"{SLICES}/{_name(node)}")


def _name(node: str) -> str:
    return f"{_DRIVER}-{hashlib.sha256(node.encode()).hexdigest()[:16]}"


def _devices(gpu: Gpu, profile: Profile) -> list[Json]:
    name, part = f"gpu-{gpu.index}", gpu.hardware.mig
    whole = [_device(name, type="gpu", uuid=gpu.uuid)] if gpu.mig is None else []
    driver = profile.running_driver
    if part is None or driver is None:
        return whole
    instance = {"type": "mig", "parentUUID": gpu.uuid, "profile": part.name}
    if profile.node.dynamic_mig:  # one stands for all that the real driver could make; none has a UUID
        return [*whole, _device(f"{name}-mig-0", **instance)]
    uuids = (gpu.mig_uuid(n, driver) for n in range(gpu.mig or 0))
    return whole + [_device(f"{name}-mig-{n}", **instance, uuid=uuid) for n, uuid in enumerate(uuids)]


def _device(name: str, **attributes: str) -> Json:
    return {"name": name, "attributes": {key: {"string": value} for key, value in attributes.items()}}
