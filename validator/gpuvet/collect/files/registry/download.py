"""A response's body as a file that outlasts a broken connection."""

import io
import re
from collections.abc import Callable
from typing import Any

import requests
import urllib3

from gpuvet.collect.files.budget import Budget, UnreadableInput

RETRY_SECONDS = (0, 1, 4)  # before each try in a row that brings nothing new
NETWORK_ERRORS = (requests.RequestException, urllib3.exceptions.HTTPError)


class Download(io.RawIOBase):
    """`get` asks for the body from an offset on. The time limit is checked at each read, however slow."""

    def __init__(
        self, get: Callable[[int], requests.Response], pause: Callable[[float, str], None], budget: Budget
    ) -> None:
        self._get, self._pause, self._budget = get, pause, budget
        self._response: requests.Response | None = None
        self._delivered = self._position = 0  # the second is the response's, which may start over

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        for seconds in RETRY_SECONDS:
            try:
                return self._read(buffer)
            except NETWORK_ERRORS:
                self._disconnect()
                self._pause(seconds, "the connection broke")
        return self._read(buffer)

    def close(self) -> None:
        self._disconnect()
        super().close()

    def _read(self, buffer: Any) -> int:
        if self._response is None:
            self._response = self._get(self._delivered)
            self._position = self._start_of(self._response)
        while True:
            self._budget.tick()
            repeated = self._delivered - self._position
            data = self._response.raw.read1(min(repeated, 1 << 20) or len(buffer), decode_content=False)
            self._position += len(data)
            if not (repeated and data):
                buffer[: len(data)] = data
                self._delivered += len(data)
                return len(data)

    def _start_of(self, response: requests.Response) -> int:
        if response.status_code == 200:  # a server is free to ignore Range
            return 0
        found = re.match(r"bytes ([0-9]{1,20})-", response.headers.get("Content-Range", ""))
        if found is None or int(found[1]) > self._delivered:
            raise UnreadableInput("the registry sent another part of it than was asked for")
        return int(found[1])

    def _disconnect(self) -> None:
        if self._response is not None:
            self._response.close()
            self._response = None
