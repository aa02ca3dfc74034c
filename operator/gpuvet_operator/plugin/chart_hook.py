"""What the chart's hooks do because Helm cannot: upgrade the CRDs, and keep the default GpuValidation.

The chart's templates/upgrade.yaml and templates/gpuvalidation.yaml say why.
"""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from http import HTTPStatus

from gpuvet_operator.api.names import Json
from gpuvet_operator.kube.client import JSON_PATCH, VALIDATIONS, Api, ApiError, Resource
from gpuvet_operator.plugin.output import Refused

_CRDS = Resource("apiextensions.k8s.io/v1", "customresourcedefinitions")
_DEFAULT = VALIDATIONS.path("default")
# Under Helm's own name, a later `helm install` or `helm upgrade` meets no conflict with what we wrote.
_MANAGER = "helm"
_RETRIES = 6  # about 15 s, for a new role or schema to reach every API server
_ESTABLISH_SECONDS = 60


@dataclass(frozen=True)
class Release:
    name: str
    namespace: str

    def owns(self, body: Json) -> bool:
        annotations = body["metadata"].get("annotations", {})
        owner = (annotations.get(f"meta.helm.sh/release-{part}") for part in ("name", "namespace"))
        return tuple(owner) == (self.name, self.namespace)


async def apply_crds(api: Api, crds: Sequence[Json]) -> None:
    for crd in crds:
        name = crd["metadata"]["name"]
        live = await _get(api, path := _CRDS.path(name))
        # Fields are only ever added, and an older schema would prune what a later version stored.
        if live and set(_fields(live)) > set(_fields(crd)):
            print(f"The CRD {name} is from a later version of gpuvet, and stays.")
            continue
        await _apply(api, path, crd)
        await _until_established(api, name)
        print(f"The CRD {name} is up to date.")


async def apply_validation(api: Api, release: Release, wanted: Json) -> None:
    if live := await _get(api, _DEFAULT):
        if not release.owns(live):
            raise Refused(
                f"a GpuValidation named default exists, and is not of the release {release.name}. "
                "Delete it, or set defaultValidation.enabled=false"
            )
        await _take_over_helms_fields(api, live)
    await _apply(api, _DEFAULT, wanted)
    print("The GpuValidation default is up to date.")


async def delete_validation(api: Api, release: Release) -> None:
    if (live := await _get(api, _DEFAULT)) and release.owns(live):
        await api.send("DELETE", _DEFAULT)
        print("Removed the GpuValidation default.")


def _fields(crd: Json) -> Iterator[str]:
    def below(schema: Json, path: str) -> Iterator[str]:
        yield path
        children = schema.get("properties", {}) | ({"[]": schema["items"]} if "items" in schema else {})
        for key, child in children.items():
            yield from below(child, f"{path}.{key}")

    for version in crd["spec"]["versions"]:
        yield from below(version["schema"]["openAPIV3Schema"], version["name"])


async def _until_established(api: Api, name: str) -> None:
    waiting_for = "the API server has not established it"
    try:
        async with asyncio.timeout(_ESTABLISH_SECONDS):
            while True:
                conditions = (await api.json("GET", _CRDS.path(name)))["status"].get("conditions") or []
                if any((c["type"], c["status"]) == ("Established", "True") for c in conditions):
                    return
                waiting_for = next((c["message"] for c in conditions if c["status"] == "False"), waiting_for)
                await asyncio.sleep(0.2)
    except TimeoutError:
        raise Refused(f"the CRD {name} is not served: {waiting_for}") from None


async def _take_over_helms_fields(api: Api, live: Json) -> None:
    """An apply removes only fields that it set before, so claim those that Helm 3 or Flux has set."""
    entries = live["metadata"].get("managedFields", [])
    helms = [entry for entry in entries if "helm" in entry["manager"].lower()]
    if all((entry["manager"], entry["operation"]) == (_MANAGER, "Apply") for entry in helms):
        return
    fields = _union([entry["fieldsV1"] for entry in helms])
    ours = helms[0] | {"manager": _MANAGER, "operation": "Apply", "fieldsV1": fields}
    others = [entry for entry in entries if entry not in helms]
    patch = [{"op": "replace", "path": "/metadata/managedFields", "value": [ours, *others]}]
    await api.send("PATCH", _DEFAULT, patch, kind=JSON_PATCH)


def _union(trees: Sequence[Json]) -> Json:
    keys = {key for tree in trees for key in tree}
    return {key: _union([tree[key] for tree in trees if key in tree]) for key in keys}


async def _apply(api: Api, path: str, body: Json) -> None:
    query = {"fieldManager": _MANAGER, "force": "true"}
    await api.send("PATCH", path, body, kind="apply-patch+yaml", query=query, retries=_RETRIES)


async def _get(api: Api, path: str) -> Json | None:
    try:
        return await api.json("GET", path, retries=_RETRIES)
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        return None
