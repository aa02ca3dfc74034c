"""A real control plane with simulated kubelets, and the operator as a process that tests can kill."""

from gpuvet_lab.fleet.audit import Request, tally
from gpuvet_lab.fleet.cluster import Fleet
from gpuvet_lab.fleet.node import SimulatedNode
from gpuvet_lab.fleet.operator import Operator

__all__ = ["Fleet", "Operator", "Request", "SimulatedNode", "tally"]
