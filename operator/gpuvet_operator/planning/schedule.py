"""When a node's next run is due."""

import zlib
from datetime import datetime, timedelta

from gpuvet.reasons import Verdict
from gpuvet_operator.model.record import Record
from gpuvet_operator.model.request import Request
from gpuvet_operator.planning.history import is_stale

FIRST_RETRY = timedelta(seconds=30)
LONGEST_RETRY = timedelta(minutes=10)
_JITTER = 0.1


def is_owed(record: Record, request: Request) -> bool:
    """Say whether the record answers some other question than the one now asked."""
    run = record.state.last_run
    if run is None or is_stale(record):
        return True
    answered = run.request
    if not (request.same_boot(answered) and request.same_settings(answered) and request.same_mig(answered)):
        return True
    # A new image may cure an Unknown, but an upgrade is no reason to run a healthy fleet again.
    return request.has_new_token(answered) or (
        run.verdict is not Verdict.PASSED and request.template != answered.template
    )


def routine_run_at(record: Record, interval: timedelta) -> datetime | None:
    run = record.state.last_run
    if run is None or record.measured_at is None:
        return None
    if run.misses:
        return record.measured_at + min(FIRST_RETRY * 2 ** min(run.misses - 1, 10), LONGEST_RETRY, interval)
    # Spreads out a fleet that was validated all at once, and is the same after a restart.
    early = zlib.crc32(run.pod_uid.encode()) / 2**32 * _JITTER
    return record.measured_at + interval * (1 - early)
