"""Refusals of our pods. A runtime's is read with the table of messages that `gpuvet explain` uses."""

import functools

from gpuvet.collect.logs import read_log
from gpuvet.model.facts import Facts
from gpuvet.model.report import Finding
from gpuvet.model.symptoms import LogFacts
from gpuvet.rules.refusals import judge_refusal

_LONGEST_MESSAGE = 4000


def is_for_want_of_room(refusal: str) -> bool:
    """Say whether a ResourceQuota is full, or not counted yet. Its other refusals do not end with time."""
    return "exceeded quota: " in refusal or "status unknown for quota: " in refusal


def refusal_finding(message: str, facts: Facts | None = None, *, of_image: bool = False) -> Finding | None:
    return judge_refusal(_read(message[-_LONGEST_MESSAGE:]), facts or Facts(), of_image=of_image)


@functools.lru_cache(64)  # a node is planned many times while its pod waits with the same message
def _read(message: str) -> LogFacts:
    return read_log([" ".join(message.split()).encode(errors="replace")])
