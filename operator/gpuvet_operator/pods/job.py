"""A GpuValidation together with what the cluster and the chart add to it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from gpuvet_operator.api.config import Config
from gpuvet_operator.api.names import Json, digest
from gpuvet_operator.api.node import Node
from gpuvet_operator.api.record import Record
from gpuvet_operator.api.request import Request
from gpuvet_operator.api.validation import Validation
from gpuvet_operator.api.workload import Workload


@dataclass(frozen=True, slots=True)
class Job:
    validation: Validation
    config: Config
    runtime_class: str | None
    access: str
    spec: str
    template: str
    discovery: bool  # some node in the cluster has feature discovery's labels
    workloads: dict[str, str]  # a digest of each one's settings

    @classmethod
    def resolve(
        cls, validation: Validation, config: Config, runtime_classes: Iterable[str], discovery: bool = False
    ) -> Self:
        spec = validation.spec
        runtime_class = spec.runtime_class(runtime_classes)
        access, asked = spec.gpu_access, [spec.timeout.total_seconds(), spec.requirements]
        # Settings at their defaults add nothing, so stored digests outlive an upgrade that brings new ones.
        requesting = [access.resource_name] if access.requests else []
        asked += [access.count] if access.requests else []
        asked += ["busy"] if spec.include_busy_gpus else []
        return cls(
            validation,
            config,
            runtime_class,
            access=digest([runtime_class, access.supplemental_groups, *requesting]),
            spec=digest(asked),
            template=digest(config.model_dump()),
            discovery=discovery,
            workloads={w.name: digest([_settings(w), spec.include_busy_gpus]) for w in spec.workloads},
        )

    def request(self, node: Node, record: Record) -> Request:
        return Request(
            node_uid=node.uid,
            boot_id=node.boot_id,
            access=self.access,
            spec=self.spec,
            template=self.template,
            labelled_driver=node.labelled_driver,
            labelled_mig=node.labelled_mig,
            node_token=node.revalidate,
            validation_token=self.validation.revalidate,
            spec_token=self.validation.spec.revalidate,
            capacity=node.capacity,
            changes=record.state.changes,
            mig_on_demand=record.state.mig_on_demand,
            gpus=self._gpus_to_request(node, record),
        )

    def _gpus_to_request(self, node: Node, record: Record) -> int | None:
        access = self.validation.spec.gpu_access
        if not access.requests:
            return None
        # Several shares of a GPU are still one GPU, and the device plugin may refuse them.
        if node.labels.get("nvidia.com/gpu.replicas", "1") not in ("0", "1"):
            return 1
        offered = max(1, node.offers(access.resource_name))
        # A run on all GPUs is sure to reach one that failed, but needs an idle node. So after such a failure,
        # every second run requests all of them.
        state, failure = record.state, record.last_failure
        one_failed = state.failures and failure and failure.gpu_uuids
        return (
            offered
            if one_failed and state.last_run and state.last_run.misses % 2 == 0
            else min(access.count, offered)
        )


def _settings(workload: Workload) -> Json:
    return workload.model_dump(mode="json", exclude_defaults=True, exclude={"node_selector"})
