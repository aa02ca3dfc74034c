"""Moves the calling program into namespaces of its own and under limits, so that it cannot harm the host."""

from gpuvet_lab.confinement.limits import Limits, default_memory
from gpuvet_lab.confinement.processes import enter

__all__ = ["Limits", "default_memory", "enter"]
