"""Tells whether CUDA will work on a machine, and if not, why and what fixes it."""

__version__ = "0.1.0"
