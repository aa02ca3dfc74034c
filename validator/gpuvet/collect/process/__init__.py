"""Runs a command and says why it failed. Nothing here imports click or rich, so pods can use it."""
