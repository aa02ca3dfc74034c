"""HTTP for registries: redirects that carry no credentials away, waits for a busy server, and proxies."""

import contextlib
import ipaddress
import itertools
import re
import time
from collections.abc import Mapping
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urljoin, urlsplit
from urllib.request import getproxies_environment

import requests

from gpuvet import __version__
from gpuvet.collect.files.budget import Budget, UnreadableInput

SILENCE_SECONDS = 30
BACK_OFF_SECONDS = (1, 2, 4, 8, 16)
_MOST_WAITS, _MOST_REDIRECTS = 20, 10
_BUSY = (429, 502, 503, 504)
_DIRECT: dict[str, Any] = {"http": None, "https": None, "all": None}


class _Session(requests.Session):
    def get_redirect_target(self, resp: requests.Response) -> None:
        """requests would post a token again to wherever a redirect points, so Transport follows them."""


class Transport:
    def __init__(self, budget: Budget) -> None:
        self._budget, self._session = budget, _Session()
        self.waits = 0  # for a busy server, so far
        self._session.headers.update({"Accept-Encoding": "identity", "User-Agent": f"gpuvet/{__version__}"})

    def close(self) -> None:
        self._session.close()

    def request(
        self, url: str, headers: Mapping[str, str], form: Mapping[str, str] | None = None
    ) -> requests.Response:
        """GET, or POST a form. The body of the response is yet to be read."""
        for waits in itertools.count():
            response = self._follow(url, headers, form)
            if response.status_code not in _BUSY:
                break
            response.close()
            self._wait_out(response, waits)
        return response

    def pause(self, seconds: float, why: str) -> None:
        budget, end = self._budget, time.monotonic() + seconds
        doing = budget.doing
        try:
            while (left := end - time.monotonic()) > 0:
                budget.doing = f"waiting {_duration(left)}, as {why}"
                budget.tick()
                time.sleep(min(left, 0.2))
        finally:
            budget.doing = doing

    def _follow(
        self, url: str, headers: Mapping[str, str], form: Mapping[str, str] | None
    ) -> requests.Response:
        first = url
        for _ in range(_MOST_REDIRECTS + 1):
            self._budget.tick()
            at_home = same_origin(url, first)
            if form and not at_home:
                raise UnreadableInput(
                    f"{host_of(first)} sent the login on to {host_of(url)}, where it may not go"
                )
            response = self._session.request(
                "POST" if form else "GET",
                url,
                data=form,
                headers={key: value for key, value in headers.items() if at_home or key != "Authorization"},
                auth=lambda request: request,  # without one, requests would use a password from ~/.netrc
                proxies=dict(_DIRECT) if bypasses_proxy(url) else None,
                timeout=max(0.1, min(SILENCE_SECONDS, self._budget.seconds_left)),
                stream=True,
            )
            if not response.is_redirect:
                return response
            response.close()
            url = resolved(url, response.headers["Location"])
        raise UnreadableInput(f"{host_of(first)} redirected a request more than {_MOST_REDIRECTS} times")

    def _wait_out(self, response: requests.Response, waits: int) -> None:
        limited = response.status_code == 429
        answered = f"{host_of(response.url)} answered {response.status_code} {response.reason}".rstrip()
        advice = "Try again later" + (", or log in for a higher rate limit" if limited else "")
        seconds = retry_after(response.headers)
        if waits >= (len(BACK_OFF_SECONDS) if seconds is None else _MOST_WAITS):
            raise UnreadableInput(f"{answered} {waits + 1} times. {advice}")
        if seconds is None:
            seconds = BACK_OFF_SECONDS[waits]
        elif waits:
            seconds = max(seconds, BACK_OFF_SECONDS[0])  # a server that keeps saying 0 is not hurried
        if seconds >= (left := self._budget.seconds_left):
            raise UnreadableInput(
                f"{answered}, which takes a wait of {_duration(seconds)}, and only {_duration(left)} of the "
                f"time limit is left. {advice}, or raise --timeout"
            )
        self.waits += 1
        self.pause(seconds, answered)


def retry_after(headers: Mapping[str, str]) -> float | None:
    """A date is measured against the server's own clock, which ours may not match."""
    text = headers.get("Retry-After", "").strip()
    if re.fullmatch(r"[0-9]{1,12}(\.[0-9]+)?", text):
        return float(text)
    when, now = _date(text), _date(headers.get("Date", "")) or datetime.now(UTC)
    return max(0, (when - now).total_seconds()) if when else None


def _date(text: str) -> datetime | None:
    try:
        date = parsedate_to_datetime(text)
    except (ValueError, OverflowError):
        return None
    return date if date.tzinfo else date.replace(tzinfo=UTC)


def _duration(seconds: float) -> str:
    size, unit = next(((n, u) for n, u in ((3600, "h"), (60, "min")) if seconds >= 2 * n), (1, "s"))
    return f"{max(1, round(seconds / size)):,} {unit}"


def resolved(base: str, link: str) -> str:
    """Return the URL for a link that the server at `base` gave."""
    with contextlib.suppress(ValueError):
        parts = urlsplit(url := urljoin(base, link))
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    raise UnreadableInput(f"{host_of(base)} points to something that is no HTTP address")


def host_of(url: str) -> str:
    """The rest of a URL may hold a signature."""
    return urlsplit(url).netloc.rpartition("@")[2]


def same_origin(url: str, other: str) -> bool:
    def origin(text: str) -> tuple[str, str]:
        scheme = urlsplit(text).scheme
        return scheme, urlsplit(text).netloc.lower().removesuffix(":443" if scheme == "https" else ":80")

    return origin(url) == origin(other)


def _address(url: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(urlsplit(url).hostname or "")
    except ValueError:
        return None


def is_loopback(url: str) -> bool:
    address = _address(url)
    return address.is_loopback if address else urlsplit(url).hostname == "localhost"


def bypasses_proxy(url: str) -> bool:
    """The cases in which Docker goes direct and requests would not: this machine, and IPv6 ranges."""
    if address := _address(url):
        for entry in getproxies_environment().get("no", "").split(","):
            with contextlib.suppress(ValueError):
                if address in ipaddress.ip_network(entry.strip(" []"), strict=False):
                    return True
    return is_loopback(url)
