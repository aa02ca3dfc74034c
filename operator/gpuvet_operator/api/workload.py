"""An image that a GpuValidation lists, to be tried on each node."""

from datetime import timedelta

from pydantic import Field

from gpuvet_operator.api.fields import Duration, Model
from gpuvet_operator.api.names import Json


class Step(Model):
    name: str
    command: tuple[str, ...]
    timeout: Duration = timedelta(minutes=5)


class Volume(Model):
    mount_path: str
    sub_path: str | None = None
    read_only: bool = True
    persistent_volume_claim: Json | None = None
    config_map: Json | None = None
    secret: Json | None = None


class Workload(Model):
    name: str
    image: str
    image_pull_policy: str | None = None
    image_pull_secrets: tuple[Json, ...] = ()
    node_selector: dict[str, str] = Field(default_factory=dict)
    run_as_user: int | None = None
    memory_limit: str | int | None = None
    env: tuple[Json, ...] = ()
    volumes: tuple[Volume, ...] = ()
    inspect: tuple[str, ...] = ()
    steps: tuple[Step, ...] = ()

    @property
    def pinned(self) -> bool:
        return "@" in self.image

    @property
    def pull_policy(self) -> str:
        """Kubernetes' own default, so that the node tries the image that the workload's pods would get."""
        tag = self.image.rpartition("/")[2].partition("@")[0].partition(":")[2]
        moves = tag == "latest" or not (tag or self.pinned)
        return self.image_pull_policy or ("Always" if moves else "IfNotPresent")


class Pulls(Model):
    timeout: Duration = timedelta(minutes=30)
    max_concurrent: int = 10
