"""Decides all that should happen to one node, its workloads included. No I/O."""
