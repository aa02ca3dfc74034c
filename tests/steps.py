"""Runs a command through the supervisor and its diagnosis, with no command line around them."""

from gpuvet.collect.process.supervise import execute
from gpuvet.diagnose.command import NOTHING_MEASURED, diagnose_command
from gpuvet.model.process import Command


def run_step(argv, *, timeout=None, env=None):
    command = Command(tuple(argv), env or {}, timeout)
    return diagnose_command(command, execute(command), NOTHING_MEASURED)
