"""Collectors turn a machine, files, a log or a process into facts. The rules judge those."""
