"""A simulated NVIDIA driver: C libraries behind the documented ABI and the kernel's files, from a profile."""

from gpuvet_lab.sim.loading import load_profile, profile_names
from gpuvet_lab.sim.machine import Call, Machine, materialize
from gpuvet_lab.sim.profile import Profile

__all__ = ["Call", "Machine", "Profile", "load_profile", "materialize", "profile_names"]
