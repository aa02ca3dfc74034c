"""An HTTP/1.1 relay between one operator and the API server. It can be cut, or answer with errors."""

import asyncio
import json
import random
import re
import ssl
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus

from gpuvet_lab import pki
from gpuvet_lab.control_plane import API_IP
from gpuvet_lab.fleet.logs import server_tls
from gpuvet_lab.sandbox import Sandbox

WRITES = r"^(POST|PUT|PATCH|DELETE) "
# Lease renewals are not counted among the operator's writes.
WORK = WRITES + r"(?!\S*/leases)"
_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)
_EXPIRED = re.compile(rb'"reason":"(Expired|Gone)","code":410')
_REASONS = {409: "Conflict", 429: "TooManyRequests", 500: "InternalError", 503: "ServiceUnavailable"}


@dataclass
class _Refusal:
    status: int
    left: float
    share: float
    matching: str
    retry_after: int

    def response(self) -> bytes:
        fields = {
            "reason": _REASONS.get(self.status, ""),
            "message": "refused by the lab",
            "code": self.status,
        }
        body = json.dumps({"apiVersion": "v1", "kind": "Status", "status": "Failure", **fields})
        head = [f"HTTP/1.1 {self.status} {HTTPStatus(self.status).phrase}", "Content-Type: application/json"]
        if self.status == HTTPStatus.TOO_MANY_REQUESTS:
            head.append(f"Retry-After: {self.retry_after}")
        return "\r\n".join([*head, f"Content-Length: {len(body)}", "", body]).encode()


class Link:
    """`matching` is a regular expression, searched for in a request's "METHOD /path?query"."""

    def __init__(self, lab: Sandbox, ip: str, kill: Callable[[], None]) -> None:
        self.refused: list[str] = []
        """The requests that were answered with an error here."""
        self.expired = 0
        """How often the API server has said 410 Gone."""
        self.fatal_write: str | None = None
        """The request after which the operator was killed."""
        self._ip, self._kill = ip, kill
        self._refusals: list[_Refusal] = []
        self._random = random.Random(0)
        self._writes_left: int | None = None
        self._counted = WORK
        self._dropping = False
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._transports: set[asyncio.WriteTransport] = set()
        self._upstream_tls = ssl.create_default_context(cafile=pki.CA)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        lab.in_network(self._thread.start)
        listen = asyncio.start_server(self._relay, ip, 443, ssl=server_tls("link", ip))
        self._server = asyncio.run_coroutine_threadsafe(listen, self._loop).result()

    def cut(self) -> None:
        """Reset every connection, and each new one."""
        self._set(dropping=True, flowing=True)

    def hold(self) -> None:
        """Keep connections open and pass nothing, as a partition does. `restore` delivers what waited."""
        self._set(dropping=False, flowing=False)

    def restore(self) -> None:
        """End every fault."""
        self._refusals, self._writes_left = [], None
        self._set(dropping=False, flowing=True)

    def refuse(
        self,
        status: int,
        *,
        count: int | None = None,
        share: float = 1,
        matching: str = WORK,
        retry_after: int = 1,
    ) -> None:
        """Answer a seeded share of matching requests with this status, `count` times or until restored."""
        left = float("inf") if count is None else count
        self._refusals.append(_Refusal(HTTPStatus(status), left, share, matching, retry_after))

    def kill_after(self, writes: int, matching: str = WORK) -> None:
        """SIGKILL the operator when the server has answered this many more. It never sees the last answer."""
        if writes < 1:
            raise ValueError("kill_after needs at least one write")
        self._counted, self._writes_left = matching, writes

    def close(self) -> None:
        async def finish() -> None:
            self._server.close()
            tasks = asyncio.all_tasks() - {asyncio.current_task()}
            if tasks:
                await asyncio.wait(tasks, timeout=5)

        self.cut()
        asyncio.run_coroutine_threadsafe(finish(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def _set(self, *, dropping: bool, flowing: bool) -> None:
        async def change() -> None:
            self._dropping = dropping
            if dropping:
                for transport in list(self._transports):
                    transport.abort()
            (self._flowing.set if flowing else self._flowing.clear)()

        asyncio.run_coroutine_threadsafe(change(), self._loop).result()

    async def _relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        transports = {writer.transport}
        try:
            with suppress(OSError):
                # From this link's own address, so that the audit log tells operators apart.
                far_reader, far_writer = await asyncio.open_connection(
                    API_IP, 443, ssl=self._upstream_tls, local_addr=(self._ip, 0)
                )
                transports.add(far_writer.transport)
                if self._dropping:
                    return
                self._transports |= transports
                fatal: list[str] = []
                ways = [
                    asyncio.create_task(self._requests(reader, writer, far_writer, fatal)),
                    asyncio.create_task(self._responses(far_reader, writer, fatal)),
                ]
                await asyncio.wait(ways, return_when=asyncio.FIRST_COMPLETED)
                for way in ways:
                    way.cancel()
                await asyncio.gather(*ways, return_exceptions=True)
                writer.close()  # after what is still buffered
                transports.remove(writer.transport)
                self._transports.discard(writer.transport)
        finally:
            self._transports -= transports
            for transport in transports:
                transport.abort()

    async def _requests(
        self,
        reader: asyncio.StreamReader,
        back: asyncio.StreamWriter,
        onward: asyncio.StreamWriter,
        fatal: list[str],
    ) -> None:
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            length = _LENGTH.search(head)
            body = await reader.readexactly(int(length[1]) if length else 0)
            await self._flowing.wait()
            if self._dropping:
                return
            request = head.partition(b" HTTP/")[0].decode()
            if refusal := self._refusal(request):
                self.refused.append(request)
                back.write(refusal.response())
                continue
            if self._writes_left is not None and re.search(self._counted, request):
                if not self._writes_left:
                    continue  # the fatal write is on its way, and no later one may overtake the kill
                self._writes_left -= 1
                if not self._writes_left:
                    fatal.append(request)
            onward.write(head + body)

    def _refusal(self, request: str) -> _Refusal | None:
        for each in self._refusals:
            if each.left and re.search(each.matching, request) and self._random.random() < each.share:
                each.left -= 1
                return each
        return None

    async def _responses(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, fatal: list[str]
    ) -> None:
        while data := await reader.read(65536):
            if fatal:
                self.fatal_write = fatal[0]
                self._kill()
                return
            await self._flowing.wait()
            self.expired += len(_EXPIRED.findall(data))
            writer.write(data)
            await writer.drain()
        await self._flowing.wait()
