"""Tokens that expire, rate limits, broken downloads and redirects, against stand-in servers on loopback."""

import base64
import json
import random
import threading
import time
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import parse_qsl, urlsplit

import pytest
from forge import Layout, elf, fatbin, write
from inspecting import inspect, outcome, refusal

from gpuvet.collect.files import budget
from gpuvet.collect.files.registry import transport
from gpuvet.collect.files.registry.auth import authorization
from gpuvet.collect.files.registry.logins import Login, Logins
from gpuvet.diagnose.programs import read_inputs

LAYOUT = Layout()
IMAGE = LAYOUT.image({"noise": random.Random(0).randbytes(40_000)}, {"k.so": elf(fatbin("sm_80"))})
BASIC = base64.b64encode(b"me:hunter2").decode()


def blob(digest):
    return LAYOUT.files[f"blobs/{digest.replace(':', '/')}"]


LARGE = json.loads(blob(IMAGE["digest"]))["layers"][0]["digest"]


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        form = self.rfile.read(int(self.headers["Content-Length"] or 0)).decode()
        fields = dict(parse_qsl(form or url.query))
        asked = SimpleNamespace(method=self.command, path=url.path, fields=fields, headers=self.headers)
        self.server.seen.append(asked)
        status, headers, body = self.server.answer(asked)
        self.send_response_only(status)
        for header in ({"Content-Length": len(body)} | headers).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    """A registry with a token service. `fault` may answer a request in its place, once the token is good."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.host, self.seen = f"127.0.0.1:{self.server_port}", []
        self.issued, self.valid = 0, None
        self.admits, self.fault = (lambda asked: True), (lambda asked: None)

    def answer(self, asked):
        if asked.path == "/token":
            return self.token(asked)
        if self.valid is None or asked.headers["Authorization"] != f"Bearer {self.valid}":
            return 401, {"Www-Authenticate": f'Bearer realm="http://{self.host}/token",service="demo"'}, b""
        return self.fault(asked) or content(asked)

    def token(self, asked):
        if not self.admits(asked):
            return 401, {}, b""
        self.issued += 1
        self.valid = f"t{self.issued}"
        return 200, {}, json.dumps({"access_token": self.valid}).encode()

    def asked_for(self, end):
        return [asked for asked in self.seen if asked.path.endswith(end)]


def content(asked, *, ranges=True):
    name = asked.path.rpartition("/")[2]
    body = blob(name if ":" in name else IMAGE["digest"])
    if ranges and asked.headers["Range"]:
        start = int(asked.headers["Range"].removeprefix("bytes=").rstrip("-"))
        return 206, {"Content-Range": f"bytes {start}-{len(body) - 1}/{len(body)}"}, body[start:]
    return 200, {}, body


def cut(answer, size):
    status, headers, body = answer
    return status, headers | {"Content-Length": len(body)}, body[:size]


def in_turn(*answers):
    left = list(answers)
    return lambda asked: left.pop(0) if left else None


@pytest.fixture
def serve():
    with ExitStack() as stack:

        def serve():
            server = stack.enter_context(Server())
            threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
            stack.callback(server.shutdown)
            return server

        yield serve


@pytest.fixture
def registry(serve):
    return serve()


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    """Writes Docker's configuration, and a credential helper named demo."""
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    for name in ("REGISTRY_AUTH_FILE", "XDG_RUNTIME_DIR"):
        monkeypatch.delenv(name, raising=False)

    def store(config, helper=""):
        script = f"#!/bin/sh\n{helper}\n".encode()
        write(tmp_path, {"config.json": json.dumps(config).encode(), "docker-credential-demo": script})
        (tmp_path / "docker-credential-demo").chmod(0o755)

    return store


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """Time passes only when gpuvet sleeps."""
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    clock.sleep = lambda seconds: setattr(clock, "now", clock.now + max(seconds, 1e-6))
    for module in (transport, budget):
        monkeypatch.setattr(module, "time", clock)
    return clock


def reads(registry):
    return outcome(inspect(f"{registry.host}/team/app:1", "--gpu=T4")) == "NoKernelImage"


def refused(registry, *args):
    return refusal(f"{registry.host}/team/app:1", "--gpu=T4", *args)


def helper_says(user, secret):
    return f"""echo '{{"Username": "{user}", "Secret": "{secret}"}}'"""


def test_a_token_that_lasts_for_one_request_is_renewed_each_time(registry):
    registry.fault = lambda asked: setattr(registry, "valid", None)
    assert reads(registry)
    assert registry.issued == 4  # the manifest, the configuration and two layers
    assert registry.asked_for("/token")[0].fields == {"service": "demo", "scope": "repository:team/app:pull"}


def test_a_registry_that_is_down(registry):
    registry.shutdown()
    registry.server_close()
    assert "Connection refused" in refused(registry)


def test_a_403_with_no_challenge_renews_the_token_once(registry):
    registry.fault = in_turn(None, (403, {}, b""))
    assert (reads(registry), registry.issued) == (True, 2)
    registry.fault, registry.issued = (lambda asked: (403, {}, b"")), 0
    assert ("docker login" in refused(registry), registry.issued) == (True, 1)


@pytest.mark.parametrize("ranges", [True, False])
def test_a_layer_goes_on_where_it_broke_with_a_new_token_and_a_new_password(
    registry, store, tmp_path, ranges
):
    store({"credsStore": "demo"}, f"cat {tmp_path}/answer")

    def new_password():
        login = Login("me", f"p{registry.issued}")
        (tmp_path / "answer").write_text(json.dumps({"Username": login.user, "Secret": login.secret}))
        registry.valid, registry.admits = None, lambda asked: asked.headers["Authorization"] == login.basic

    def fault(asked):
        if not asked.path.endswith(LARGE):
            return None
        new_password()
        return cut(content(asked, ranges=ranges), 7000 * (1 if ranges else registry.issued))

    new_password()
    registry.fault = fault
    assert reads(registry)
    offsets = dict.fromkeys(asked.headers["Range"] for asked in registry.asked_for(LARGE))
    assert list(offsets) == [None, *(f"bytes={7000 * n}-" for n in range(1, 6))]


def test_a_download_that_gets_no_further_or_jumps_is_given_up(registry):
    registry.fault = lambda asked: asked.path.endswith(LARGE) and cut(content(asked, ranges=False), 40)
    assert ("did not answer in full" in refused(registry), len(registry.asked_for(LARGE))) == (True, 4)
    jump = 206, {"Content-Range": "bytes 900-999/1000"}, b"x" * 100
    registry.fault = lambda asked: jump if asked.headers["Range"] else cut(content(asked), 40)
    assert "another part" in refused(registry)


@pytest.mark.parametrize("kept", ["inline", "credsStore", "credHelpers"])
def test_an_identity_token_is_posted_as_a_refresh_token(registry, store, kept):
    entry = {"auth": base64.b64encode(b"00000000-0000:").decode(), "identitytoken": "refresh"}
    configs = {
        "inline": {"auths": {registry.host: entry}},
        "credsStore": {"auths": {registry.host: {}}, "credsStore": "demo"},
        "credHelpers": {"auths": {registry.host: {"auth": BASIC}}, "credHelpers": {registry.host: "demo"}},
    }
    store(configs[kept], helper_says("<token>", "refresh"))
    assert reads(registry)
    [asked] = registry.asked_for("/token")
    assert (asked.method, asked.headers["Authorization"]) == ("POST", None)
    assert asked.fields == {
        "grant_type": "refresh_token",
        "refresh_token": "refresh",
        "service": "demo",
        "scope": "repository:team/app:pull",
        "client_id": "gpuvet",
    }
    registry.admits = lambda asked: False
    said = refused(registry)
    assert ("docker login" in said, "refresh" in said) == (True, False)


def test_a_broken_helper_is_named_only_if_a_login_was_needed(registry, store):
    store({"credsStore": "absent"})
    assert reads(registry)
    registry.admits = lambda asked: False
    assert "docker-credential-absent could not be run" in refused(registry)


@pytest.mark.parametrize(
    ("key", "found"),
    [
        ("r.example", True),
        ("https://r.example/v1/", True),
        ("r.example/team", True),
        ("r.example/te", False),
        ("r.example:5000", False),
        ("r.exam", False),
    ],
)
def test_a_login_is_for_its_host_or_namespace_alone(store, key, found):
    store({"auths": {key: {"auth": BASIC}}})
    assert Logins(["r.example"], "team/app", budget.Budget()).find() == (
        Login("me", "hunter2") if found else None
    )


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "90"}, 90),
        ({"Retry-After": "Mon, 01 Jan 2001 00:02:00 GMT", "Date": "Mon, 01 Jan 2001 00:00:00 GMT"}, 120),
        ({"Retry-After": time.asctime(time.gmtime(0))}, 0),
        ({"Retry-After": "soon"}, 1),
        ({}, 1),
    ],
)
def test_a_429_is_waited_out(registry, clock, headers, seconds):
    registry.fault = in_turn(None, None, (429, headers, b""))
    assert (reads(registry), round(clock.now)) == (True, seconds)


def test_a_wait_shows_as_progress_and_may_outlast_the_token(registry):
    def fault(asked):
        registry.valid, registry.fault = None, lambda asked: None
        return 429, {"Retry-After": "100"}, b""

    registry.fault, lines = fault, []
    [roles] = read_inputs([f"{registry.host}/app:1"], {}, seconds=600, progress=lines.append)
    assert (roles.program.kind, registry.issued) == ("image", 2)
    assert any(f"waiting 50 s, as {registry.host} answered 429" in line for line in lines)


def test_the_token_service_may_be_busy_too(registry, clock):
    busy, token = in_turn((429, {"Retry-After": "5"}, b""), (503, {}, b"")), registry.token
    registry.token = lambda asked: busy(asked) or token(asked)
    assert (reads(registry), round(clock.now)) == (True, 7)


@pytest.mark.parametrize(
    ("headers", "timeout", "words", "seconds"),
    [
        ({"Retry-After": "21600"}, "30m", "a wait of 6 h, and only 30 min of the time limit is left", 0),
        ({"Retry-After": "40"}, "60s", "a wait of 40 s, and only 20 s", 40),
        ({"Retry-After": "0"}, "30m", "429 Too Many Requests 21 times", 19),
        ({}, "30m", "429 Too Many Requests 6 times", 31),
    ],
)
def test_waiting_has_an_end(registry, clock, headers, timeout, words, seconds):
    registry.fault = lambda asked: (429, headers, b"")
    assert words in refused(registry, "--timeout", timeout)
    assert round(clock.now) == seconds


@pytest.fixture
def storage(serve, registry, store, tmp_path, monkeypatch):
    """Another server, to which the registry redirects its blobs."""
    storage = serve()
    storage.answer = content
    store({"auths": {registry.host: {"auth": BASIC}}})
    monkeypatch.setenv("NETRC", str(write(tmp_path, {"netrc": b"default login a password b\n"}) / "netrc"))
    registry.fault = lambda asked: (
        "/blobs/" in asked.path and (307, {"Location": f"http://{storage.host}{asked.path}?sig=s3cret"}, b"")
    )
    return storage


def test_storage_gets_the_range_and_no_credentials(registry, storage):
    storage.answer = lambda asked: cut(content(asked), 30_000)
    assert reads(registry)
    assert [asked.headers["Range"] for asked in storage.asked_for(LARGE)] == [None, "bytes=30000-"]
    assert {asked.headers["Authorization"] for asked in storage.seen} == {None}


def test_a_challenge_from_storage_is_not_answered(registry, storage):
    storage.answer = lambda asked: (
        401,
        {"Www-Authenticate": f'Bearer realm="http://{storage.host}/token"'},
        b"",
    )
    said = refused(registry)
    assert (f"at {storage.host}, which answered 401" in said, "s3cret" in said) == (True, False)
    assert storage.asked_for("/token") == []


def test_a_login_does_not_follow_the_token_services_redirect(registry, storage, store):
    registry.token = lambda asked: (307, {"Location": f"http://{storage.host}/token"}, b"")
    storage.answer = lambda asked: (401, {}, b"")
    assert "docker login" in refused(registry)
    store({"auths": {registry.host: {"identitytoken": "refresh"}}})
    assert "where it may not go" in refused(registry)
    assert [(asked.method, asked.headers["Authorization"]) for asked in storage.seen] == [("GET", None)]


def test_a_login_never_goes_unencrypted_to_another_machine():
    challenge, login = 'Bearer realm="http://auth.example/token"', Login("me", "hunter2")
    with pytest.raises(budget.UnreadableInput, match="unencrypted"):
        authorization(challenge, login, "https://r.example/v2/", "app", None, budget.Budget())


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ((307, {"Location": "/token"}, b""), "more than 10 times"),
        ((307, {"Location": "http://[/"}, b""), "no HTTP address"),
        ((200, {}, b"<html>"), "with no token"),
        ((200, {}, b'{"token": "a\\nb"}'), "with no token"),
        ((500, {}, b""), "token service at"),
    ],
)
def test_a_broken_token_service_is_named(registry, answer, words):
    registry.token = lambda asked: answer
    assert words in refused(registry)


def test_this_machine_is_not_reached_through_a_proxy(registry, serve, monkeypatch):
    proxy = serve()
    for name in ("http_proxy", "https_proxy", "all_proxy"):
        monkeypatch.setenv(name, f"http://{proxy.host}")
    monkeypatch.setenv("no_proxy", "r.example")
    assert (reads(registry), proxy.seen) == (True, [])


def test_no_proxy_takes_ranges_of_both_families(monkeypatch):
    monkeypatch.setenv("no_proxy", "r.example, 192.0.2.0/24, 2001:db8::/48")
    hosts = {"192.0.2.7:5000": True, "[2001:db8::7]:5000": True, "[2001:db8:1::7]": False, "a.example": False}
    assert {host: transport.bypasses_proxy(f"https://{host}/v2/") for host in hosts} == hosts
