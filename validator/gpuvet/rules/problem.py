"""One obstacle to running a program, with the ways around it, from which `fixes` words a fix."""

from dataclasses import dataclass, field
from typing import Any

from gpuvet.model.programs import Distribution
from gpuvet.model.reasons import Reason


@dataclass(frozen=True)
class Problem:
    reason: Reason
    text: str
    path: str | None = None
    fatal: bool = True  # to that file; if not, it still runs
    step: str | None = None  # a cure other than another build or another machine
    driver: str | None = None  # the lowest driver that cures it
    machine: str | None = None  # what else a machine would need to cure it
    evidence: dict[str, Any] = field(default_factory=dict)
    distribution: Distribution | None = None  # that the file belongs to
