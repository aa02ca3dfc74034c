"""Builds our pods and reads their results. No I/O."""
