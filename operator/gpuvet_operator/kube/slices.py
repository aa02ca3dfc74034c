"""Follows the ResourceSlices of NVIDIA's DRA driver."""

from collections.abc import Mapping
from typing import ClassVar

from gpuvet_operator.api.dra import DRIVER, ResourceSlice
from gpuvet_operator.kube.client import Resource
from gpuvet_operator.kube.optional import OptionalWatcher

_GROUP, _VERSIONS = "resource.k8s.io", ("v1", "v1beta2", "v1beta1")


class SliceWatcher(OptionalWatcher[ResourceSlice]):
    what = "ResourceSlices, which show the GPUs that DRA offers"
    query: ClassVar[Mapping[str, str]] = {"fieldSelector": f"spec.driver={DRIVER}"}
    page_size = 20  # a slice can list every possible MIG instance of a GPU

    async def _served(self) -> Resource | None:
        group = await self._discover(f"/apis/{_GROUP}")
        served = {each["version"] for each in group["versions"]} if group else set()
        return next((Resource(f"{_GROUP}/{v}", "resourceslices") for v in _VERSIONS if v in served), None)

    def _absent(self) -> None:
        self._store.clear()
        self._set_known(True)
