"""The files of --log-dir. Each run has names of its own, so a restarted container loses nothing."""

import itertools
import os
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from gpuvet.collect.process.streams import write_all
from gpuvet.model.process import Sink


class LogFolder:
    def __init__(self, folder: Path, *, traced: bool) -> None:
        """Raises OSError."""
        folder.mkdir(0o700, parents=True, exist_ok=True)
        self._files: dict[str, int] = {}
        self._errors: dict[str, str] = {}
        stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime())
        for attempt in itertools.count(1):
            self._prefix = folder.absolute() / (stamp if attempt == 1 else f"{stamp}.{attempt}")
            try:
                self._create("stdout")
                break
            except FileExistsError:
                continue
        for stream in ("stderr", "trace") if traced else ("stderr",):
            self._create(stream)

    def path(self, name: str) -> Path:
        return Path(f"{self._prefix}-{name}")

    def _create(self, stream: str) -> None:
        # The output is kept as it came, with any secret that the command printed.
        self._files[stream] = os.open(self.path(f"{stream}.log"), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)

    @property
    def sinks(self) -> dict[str, Sink]:
        return {stream: partial(self._write, stream) for stream in self._files}

    @property
    def paths(self) -> tuple[str, ...]:
        return tuple(str(self.path(f"{stream}.log")) for stream in self._files)

    def _write(self, stream: str, chunk: bytes) -> None:
        try:
            if stream not in self._errors:
                write_all(self._files[stream], chunk)
        except OSError as error:  # a full disk must not stop the command
            self._errors[stream] = error.strerror or "an error"

    def errors(self) -> Iterator[str]:
        for stream, error in self._errors.items():
            yield f"{self.path(f'{stream}.log')} is incomplete: {error}."
