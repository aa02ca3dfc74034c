"""A container runtime's refusal, read with the table of messages that `gpuvet explain` uses."""

import functools

from gpuvet.collect.logs import read_log
from gpuvet.model.facts import Facts
from gpuvet.model.reasons import Blame
from gpuvet.model.report import Finding
from gpuvet.model.symptoms import LogFacts
from gpuvet.rules.refusals import is_the_nodes, judge_refusal

_LONGEST_MESSAGE = 4000


def refusal_finding(message: str, facts: Facts | None = None, *, of_image: bool = False) -> Finding | None:
    """Return the node's fault that the message shows. With `of_image`, an image's fault counts too."""
    found = judge_refusal(_read(message[-_LONGEST_MESSAGE:]), facts or Facts())
    return (
        found if found and (is_the_nodes(found.reason) or (of_image and found.blame is Blame.IMAGE)) else None
    )


@functools.lru_cache(64)  # a node is planned many times while its pod waits with the same message
def _read(message: str) -> LogFacts:
    return read_log([" ".join(message.split()).encode(errors="replace")])
