"""A profile, and what NVIDIA's device plugin and feature discovery would publish for such a node."""

from typing import Self

from pydantic import Field, model_validator

from gpuvet_lab.sim.fields import Container, Driver, Fault, Gpu, Gpus, Node, Section
from gpuvet_lab.sim.releases import Release


class Profile(Section):
    description: str = ""
    driver: Driver = Driver()
    gpus: Gpus = Gpus()
    container: Container = Container()
    node: Node = Node()
    faults: list[Fault] = Field(default_factory=list, max_length=100)

    @model_validator(mode="after")
    def _faults_have_their_gpus(self) -> Self:
        for fault in self.faults:
            if fault.gpu is not None and fault.gpu >= self.gpus.count:
                raise ValueError(f"faults: there is no GPU {fault.gpu} among {self.gpus.count}")
        return self

    @property
    def driven_gpus(self) -> list[Gpu]:
        """The GPUs bound to NVIDIA's kernel module."""
        return [gpu for gpu in self.gpus.each() if self.driver.version and not gpu.vfio]

    @property
    def runtime_handler(self) -> bool:
        """Whether containerd has the `nvidia` handler, which the toolkit installs once there is a driver."""
        if self.node.runtime_handler is not None:
            return self.node.runtime_handler
        return self.driver.version is not None

    @property
    def gpu_capacity(self) -> int:
        """The `nvidia.com/gpu` that the device plugin advertises."""
        return self._device_count if self.node.gpu_capacity is None else self.node.gpu_capacity

    @property
    def node_labels(self) -> dict[str, str]:
        labels = {"feature.node.kubernetes.io/pci-10de.present": "true"} if self.gpus.count else {}
        if self.driver.module and self.driven_gpus:
            found = self._version_labels(self.driver.module) | self._gpu_labels(self.driver.module)
            labels |= {f"nvidia.com/{name}": str(value) for name, value in found.items()}
        return {name: value for name, value in (labels | self.node.labels).items() if value is not None}

    @property
    def _mig_strategy(self) -> str:
        instances = [gpu.mig for gpu in self.driven_gpus]
        return "single" if all(instances) else "mixed" if any(instances) else "none"

    @property
    def _device_count(self) -> int:
        if self._mig_strategy == "single":
            return sum(gpu.mig or 0 for gpu in self.driven_gpus)
        return sum(self._mig_strategy == "none" or gpu.mig is None for gpu in self.driven_gpus)

    def _version_labels(self, driver: Release) -> dict[str, object]:
        major, minor, revision = [*driver.version.split("."), ""][:3]
        cuda_major, cuda_minor = driver.cuda_version.split(".")
        labels: dict[str, object] = {}
        if self.node.version_labels in ("both", "current"):
            labels |= {
                "cuda.driver-version.major": major,
                "cuda.driver-version.minor": minor,
                "cuda.driver-version.revision": revision,
                "cuda.driver-version.full": driver.version,
                "cuda.runtime-version.major": cuda_major,
                "cuda.runtime-version.minor": cuda_minor,
                "cuda.runtime-version.full": driver.cuda_version,
            }
        if self.node.version_labels in ("both", "deprecated"):
            labels |= {
                "cuda.driver.major": major,
                "cuda.driver.minor": minor,
                "cuda.driver.rev": revision,
                "cuda.runtime.major": cuda_major,
                "cuda.runtime.minor": cuda_minor,
            }
        return labels

    def _gpu_labels(self, driver: Release) -> dict[str, object]:
        # On a node with several models, feature discovery describes only one.
        model = self.driven_gpus[0].hardware
        product = model.name_under(driver).replace(" ", "-")
        count = sum(gpu.hardware == model for gpu in self.driven_gpus)
        memory = model.total_mib - (model.reserved_mib if driver.branch < 510 else 0)
        if self._mig_strategy == "single" and model.mig:
            product, count, memory = (
                f"{product}-MIG-{model.mig.name}",
                self._device_count,
                model.mig.total_mib,
            )
        return {
            "gpu.present": "true",
            "gpu.product": product,
            "gpu.count": count,
            "gpu.replicas": 1,
            "gpu.memory": memory,
            "gpu.family": model.family,
            "gpu.compute.major": model.capability[0],
            "gpu.compute.minor": model.capability[1],
            "mig.capable": "true" if model.mig else "false",
            "mig.strategy": self._mig_strategy,
        }
