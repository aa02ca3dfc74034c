"""What the operator asks of the probe, as the JSON of `--plan`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Step:
    name: str
    command: tuple[str, ...]
    timeout: float


@dataclass(frozen=True)
class Plan:
    seconds: float  # for the checks and the inspection, which come before the steps
    inspect: tuple[str, ...] = ()
    steps: tuple[Step, ...] = ()
    secrets: tuple[str, ...] = ()  # the variables whose values came from Secrets
    usual_user: bool = False  # the workload names its user, so what is denied to us is denied to its pods
    may_ask: bool = False  # for a second run, in which the image's command is recorded
    record: str | None = None  # in that run, the file that the command is written to
