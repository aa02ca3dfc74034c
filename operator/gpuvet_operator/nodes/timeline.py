"""What a report tells of the past: its changes of verdict, and when a kernel last ran."""

from dataclasses import replace
from datetime import datetime

from gpuvet.model.facts import Outcome
from gpuvet.model.reasons import Reason, Verdict
from gpuvet_operator.api.record import Record, Transition
from gpuvet_operator.api.request import Run

MOST_TRANSITIONS = 20


def transitions(record: Record) -> tuple[Transition, ...]:
    """A report from before the history has only its present verdict, as of its last run."""
    if record.history or not (record.verdict and record.measured_at):
        return record.history or ()
    return (Transition(record.measured_at, record.verdict, record.reason),)


def note_transition(record: Record, before: Record, now: datetime) -> Record:
    if record.verdict is None:
        return record
    past = transitions(before)
    known = [(before.verdict, before.reason), *((each.verdict, each.reason) for each in past[:1])]
    if (record.verdict, record.reason) in known:
        # An older report gains its history with its next run, so that an upgrade rewrites none.
        return replace(record, history=past) if past and record.measured_at != before.measured_at else record
    latest = Transition(now.replace(microsecond=0), record.verdict, record.reason)
    return replace(record, history=(latest, *past)[:MOST_TRANSITIONS])


def note_kernel(record: Record, run: Run) -> Record:
    """Call it before the run replaces the record's findings."""
    report, at = run.report, run.at.replace(microsecond=0)
    if (results := report.facts.vectoradd) is None:  # the pod's log may be unreadable
        ran = report.verdict is Verdict.PASSED or report.reason is Reason.WRONG_RESULT
    else:
        ran = any(result.outcome in (Outcome.VERIFIED, Outcome.WRONG) for result in results)
    tested_at = at if ran else record.last_tested
    untested_since = None if tested_at else record.state.untested_since or at
    return replace(record, tested_at=tested_at).with_state(untested_since=untested_since)


def untested_since(record: Record) -> datetime | None:
    """Return since when no kernel has run, if the latest attempt ran none."""
    since = record.last_tested or record.state.untested_since
    lagging = record.state.blocked or record.state.untested_since or since != record.measured_at
    return since if lagging and not record.hosts_vms else None
