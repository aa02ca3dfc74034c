"""Notes each call that the probes make into a driver library."""

import contextlib
import ctypes
import json
import mmap
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from gpuvet.collect.host.isolate import CallTracker, Job, Probe, wrapping_jobs
from gpuvet.collect.host.recording import values
from gpuvet.collect.host.recording.model import DLOPEN, Call, ProbeRecord
from gpuvet.model.codec import decode, encode
from gpuvet.model.facts import ProbeFailure

_JOURNAL_BYTES = 2 << 20  # only the pages that are written take memory


def _name_and_subject(job: Job) -> tuple[str, str | None]:
    """Name a job by its function, and by the library or GPU that is its first argument."""
    first = next(iter(getattr(job, "args", ())), None)
    subject = getattr(first, "uuid", first)
    return getattr(job, "func", job).__name__, subject if isinstance(subject, str) else None


@contextlib.contextmanager
def capturing() -> Iterator["Capture"]:
    """Record the probes that start inside the `with` block."""
    capture = Capture()
    with wrapping_jobs(capture.wrap):
        yield capture


class Capture:
    def __init__(self) -> None:
        self._started: list[tuple[Probe[Any], Job, _Journal]] = []

    def wrap(self, probe: Probe[Any], job: Job) -> Job:
        journal = _Journal()
        self._started.append((probe, job, journal))

        def recorded(watch: CallTracker) -> Any:
            watch.load = journal.load
            return job(watch)

        return recorded

    def probes(self) -> tuple[ProbeRecord, ...]:
        records = []
        for probe, job, journal in self._started:
            record = ProbeRecord(*_name_and_subject(job), journal.calls())
            if isinstance(probe.result, ProbeFailure):
                records.append(replace(record, failure=probe.result))
            else:
                records.append(replace(record, result=encode(probe.result)))
        return tuple(records)


class _Journal:
    """One child's calls, in memory shared with the parent, so that they outlive a crash or a hang."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, _JOURNAL_BYTES)
        self.handles = values.Handles()

    def note(self, call: Call) -> None:
        with contextlib.suppress(ValueError):  # a full journal must not change the verdict
            self._memory.write(json.dumps(encode(call)).encode() + b"\n")

    def calls(self) -> tuple[Call, ...]:
        """A call is noted as it starts and again as it returns, and the second note replaces the first."""
        calls: list[Call] = []
        for line in self._memory[: self._memory.find(b"\0", 0)].split(b"\n")[:-1]:
            call = decode(Call, json.loads(line), "call")
            if call.returned is not None:
                calls.pop()
            calls.append(call)
        return tuple(calls)

    def load(self, name: str) -> Any:
        call = Call(DLOPEN, (name,))
        self.note(call)
        try:
            library = ctypes.CDLL(name)
        except OSError as error:
            self.note(replace(call, returned=str(error)))
            raise
        self.note(replace(call, returned=0))
        return _Library(library, self)


class _Library:
    """Stands in for a `ctypes.CDLL`."""

    def __init__(self, library: ctypes.CDLL, journal: _Journal) -> None:
        self._library, self._journal, self._handle = library, journal, library._handle

    def __getattr__(self, name: str) -> "_Function":
        try:
            return _Function(getattr(self._library, name), self._journal)
        except AttributeError:
            self._journal.note(Call(name, missing=True))
            raise


class _Function:
    _function: Any
    _journal: _Journal

    def __init__(self, function: Any, journal: _Journal) -> None:
        vars(self).update(_function=function, _journal=journal)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._function, name, value)  # restype and argtypes

    def __call__(self, *args: Any) -> Any:
        handles = self._journal.handles
        call = Call(self._function.__name__, tuple(values.describe_argument(arg, handles) for arg in args))
        memories = {i: m for i, arg in enumerate(args) if (m := values.memory_behind(arg)) is not None}
        before = {i: bytes(memory) for i, memory in memories.items()}
        self._journal.note(call)
        returned = self._function(*args)
        # A zero that a successful call leaves in place is an answer too.
        outputs = {
            str(i): output
            for i, memory in memories.items()
            if bytes(memory) != before[i] or (returned == 0 and values.is_small(memory))
            if (output := values.describe_output(memory, handles))
        }
        answer = returned if isinstance(returned, int) else values.text_of(returned or b"")
        self._journal.note(replace(call, returned=answer, outputs=outputs))
        return returned
