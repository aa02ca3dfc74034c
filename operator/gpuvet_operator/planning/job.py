"""A GpuValidation together with what the cluster and the chart add to it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

from gpuvet_operator.model.config import Config
from gpuvet_operator.model.node import Node
from gpuvet_operator.model.request import Request
from gpuvet_operator.model.validation import Validation
from gpuvet_operator.names import digest


@dataclass(frozen=True, slots=True)
class Job:
    validation: Validation
    config: Config
    runtime_class: str | None
    access: str
    spec: str
    template: str
    discovery: bool  # some node in the cluster has feature discovery's labels

    @classmethod
    def resolve(
        cls, validation: Validation, config: Config, runtime_classes: Iterable[str], discovery: bool = False
    ) -> Self:
        spec = validation.spec
        runtime_class = spec.runtime_class(runtime_classes)
        return cls(
            validation,
            config,
            runtime_class,
            access=digest([runtime_class, spec.gpu_access.supplemental_groups]),
            spec=digest([spec.timeout.total_seconds(), spec.requirements]),
            template=digest(config.model_dump()),
            discovery=discovery,
        )

    def request(self, node: Node) -> Request:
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
        )
