"""NVIDIA's releases, GPUs, error codes, Xids and messages, as data."""
