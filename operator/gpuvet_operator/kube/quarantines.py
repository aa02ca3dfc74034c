"""Follows the GpuQuarantines. Their CRD is missing where only the operator's image was upgraded."""

from gpuvet_operator.api.quarantine import Quarantine
from gpuvet_operator.kube.client import QUARANTINES, Resource
from gpuvet_operator.kube.optional import OptionalWatcher


class QuarantineWatcher(OptionalWatcher[Quarantine]):
    what = "GpuQuarantines, so only the nodes' reports hold GPUs out"
    absent_seconds = 5

    async def _served(self) -> Resource | None:
        listed = await self._discover(f"/apis/{QUARANTINES.api_version}")
        served = {each["name"] for each in listed["resources"]} if listed else set()
        return QUARANTINES if QUARANTINES.plural in served else None

    def _absent(self) -> None:
        # The store stays: an API server that is starting leaves CRDs out, and that must release no GPU.
        self._set_known(False)
