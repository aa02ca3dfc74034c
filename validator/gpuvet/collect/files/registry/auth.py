"""Answers a registry's challenge with a password or a token, as the distribution specification describes."""

import json
import re
from urllib.parse import urlencode, urlsplit

from gpuvet.collect.files.budget import Budget, UnreadableInput
from gpuvet.collect.files.registry.logins import Login
from gpuvet.collect.files.registry.transport import Transport, host_of, is_loopback, resolved

_LARGEST_ANSWER = 1 << 20
_PARAMETER = re.compile(r'(\w+)\s*=\s*(?:"([^"]*)"|([^\s,]*))')


def authorization(
    challenge: str, login: Login | None, registry: str, repository: str, transport: Transport, budget: Budget
) -> str | None:
    """Return the value of an Authorization header, or None if the login gets us none."""
    bearer = re.search(r"(?:^|,)\s*bearer\s(.*)", challenge, re.IGNORECASE)
    if bearer is None:
        return login.basic if login and not login.is_identity_token else None
    # Another challenge may follow, with a realm of its own, so the first value of each name counts.
    given = {name.lower(): quoted or bare for name, quoted, bare in reversed(_PARAMETER.findall(bearer[1]))}
    realm = _realm(given.get("realm", ""), registry, login)
    fields = {"service": given.get("service"), "scope": given.get("scope") or f"repository:{repository}:pull"}
    asked = {name: value for name, value in fields.items() if value}
    if login and login.is_identity_token:
        form = asked | {"grant_type": "refresh_token", "refresh_token": login.secret, "client_id": "gpuvet"}
        return _bearer(realm, {}, form, transport, budget)
    query = urlencode(asked | {"scope": asked["scope"].split()}, doseq=True)
    url = f"{realm}{'&' if '?' in realm else '?'}{query}"
    return _bearer(url, {"Authorization": login.basic} if login else {}, None, transport, budget)


def _realm(realm: str, registry: str, login: Login | None) -> str:
    if not realm:
        raise UnreadableInput(f"{host_of(registry)} asks for a token, and does not say where to get one")
    url = resolved(registry, realm if "://" in realm or realm.startswith("/") else f"//{realm}")
    if login and urlsplit(url).scheme != "https" and not (is_loopback(url) and is_loopback(registry)):
        raise UnreadableInput(f"{host_of(registry)} asks for the login to go unencrypted to {host_of(url)}")
    return url


def _bearer(
    url: str, headers: dict[str, str], form: dict[str, str] | None, transport: Transport, budget: Budget
) -> str | None:
    with transport.request(url, headers, form) as response:
        if response.status_code in (400, 401, 403):  # OAuth refuses a stale identity token with 400
            return None
        if response.status_code != 200:
            raise UnreadableInput(
                f"the token service at {host_of(url)} answered {response.status_code} {response.reason}"
            )
        text = b""
        while len(text) < _LARGEST_ANSWER and (more := response.raw.read1(1 << 16, decode_content=True)):
            text += more
            budget.tick()
    try:
        answer = json.loads(text)
        token = answer.get("token") or answer.get("access_token")
        if re.fullmatch(r"[!-~]+", token):
            return f"Bearer {token}"
    except (ValueError, AttributeError, TypeError, RecursionError):
        pass
    raise UnreadableInput(f"the token service at {host_of(url)} answered with no token")
