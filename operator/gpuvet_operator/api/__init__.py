"""Slim, frozen views of the cluster's objects: only what planning needs, so a big fleet fits in memory."""
