"""Finding the cluster and logging in, as kubectl does; and starting with little installed."""

import json
import os
import signal
import socket
import stat
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from click.testing import CliRunner
from kube import eventually
from plugin.certificates import chain
from plugin.server import Server, encoded, kubeconfig

from gpuvet_operator.plugin import status
from gpuvet_operator.plugin.cli import plugin

COMMANDS = ["status", "why a", "revalidate --all", "fit /bin/sh", "cleanup --dry-run"]


def save(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_text(json.dumps(content))
    return path


@pytest.fixture
def other():
    other = Server()
    other.publish()
    yield other
    other.close()


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_takes_the_cluster_before_or_after_its_name(server, other, run, tmp_path, command):
    both = {
        key: own + kubeconfig(other.url, name="other")[key] for key, own in kubeconfig(server.url).items()
    }
    file = save(tmp_path / "both", both | {"current-context": "test"})
    chosen = ["--kubeconfig", file, "--context", "other"]
    for args in ([*chosen, *command.split()], ["--context=test", *command.split(), *chosen]):
        other.requests.clear()
        run(*args)
        assert (bool(other.requests), server.requests) == (True, [])


def test_of_several_files_the_first_to_set_a_value_wins(server, other, run, tmp_path, monkeypatch):
    (tmp_path / "empty").touch()
    first = save(tmp_path / "first", kubeconfig(server.url) | {"users": None})
    user = {"tokenFile": "token", "as": "viewer", "as-groups": ["a", "b"], "as-user-extra": {"a/b": ["c"]}}
    last = kubeconfig(other.url, user) | {"current-context": "absent"}
    files = [tmp_path / "missing", tmp_path / "empty", first, save(tmp_path / "folder/last", last)]
    (tmp_path / "folder/token").write_text("from-a-file\n")
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, files)))
    assert run("status").exit_code == 3
    sent = server.headers[0]
    assert (sent["Authorization"], sent["Impersonate-User"]) == ("Bearer from-a-file", "viewer")
    assert (sent.get_all("Impersonate-Group"), other.requests) == (["a", "b"], [])
    assert sent["Impersonate-Extra-a%2Fb"] == "c"


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (None, "does not exist"),
        ("", "no current context is set"),
        ("token: [secret", "yaml: line 1"),
        ("just words", "error loading config file"),
        ("clusters: [{name: prod}, {name: prod}]", 'duplicate name "prod"'),
        (json.dumps(kubeconfig("https://127.0.0.1:port")), "invalid port"),
        (json.dumps(kubeconfig("")), "names no server"),
        ('{"current-context": "gone", "contexts": [{"name": "here"}]}', "cannot locate context gone"),
    ],
)
def test_a_bad_kubeconfig_is_bad_usage(run, tmp_path, content, words):
    if content is not None:
        (tmp_path / "bad").write_text(content)
    done = run("status", "--kubeconfig", tmp_path / "bad")
    assert (done.exit_code, words in done.stderr, "secret" in done.stderr) == (2, True, False), done.stderr


def test_a_pods_own_account_is_used_only_where_there_is_no_kubeconfig(
    server, other, run, monkeypatch, tmp_path
):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(other.server_port))
    library = "kubernetes.aio.config.incluster_config"
    monkeypatch.setattr(f"{library}.SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr(f"{library}.SERVICE_CERT_FILENAME", str(tmp_path / "ca.crt"))
    (tmp_path / ".netrc").write_text("default login me password another\n")
    (tmp_path / "ca.crt").write_bytes(chain().root)
    (tmp_path / "token").write_text("own")
    server.accepts = lambda _: False
    assert (run("cleanup", "--dry-run").exit_code, other.requests) == (2, [])
    monkeypatch.delenv("KUBECONFIG")
    monkeypatch.setenv("PATH", str(tmp_path))  # the image has no kubectl
    assert (run("cleanup", "--dry-run").exit_code, tokens(other)) == (0, ["bearer own"])
    (tmp_path / "token").unlink()
    done = run("cleanup", "--dry-run")
    assert (done.exit_code, "no usable service account" in done.stderr) == (2, True)


def test_a_kubeconfig_needs_kubectl(run, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    done = run("status")
    assert (done.exit_code, "kubectl is not on PATH" in done.stderr) == (2, True)


def test_a_path_in_the_servers_url_is_kept(server, run, tmp_path):
    save(tmp_path / "config", kubeconfig(f"{server.url}/k8s/clusters/a"))
    assert run("status").exit_code == 3
    assert {path.partition("/api")[0] for path in server.paths} == {"/k8s/clusters/a"}


def test_a_server_that_is_down_is_named_once_with_the_cause(run, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"https://127.0.0.1:{closed.getsockname()[1]}"
        save(tmp_path / "config", kubeconfig(url))
        done = run("status")
    assert (done.exit_code, url in done.stderr, done.stderr.count("connection refused")) == (2, True, 1)


CERTIFICATE = {
    "client-certificate-data": encoded(chain().leaf + chain().intermediate),
    "client-key-data": encoded(chain().key),
}
ID_TOKEN = "e30." + encoded(b'{"exp":9999999999}') + ".c"
OIDC = {"id-token": ID_TOKEN, "client-id": "test", "idp-issuer-url": "https://issuer.test"}
EXEC = {"apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "IfAvailable"}
FAILING = {"exec": EXEC | {"command": "false"}}


@pytest.mark.parametrize(
    ("user", "sent", "certificate"),
    [
        ({"token": "t"} | FAILING, "Bearer t", False),
        (CERTIFICATE | FAILING, None, True),
        ({"username": "u", "password": "p"}, "Basic dTpw", False),
        ({"auth-provider": {"name": "oidc", "config": OIDC}}, f"Bearer {ID_TOKEN}", False),
    ],
)
def test_the_credentials_that_kubectl_would_send_and_no_others(
    server, run, tmp_path, user, sent, certificate
):
    (tmp_path / ".netrc").write_text("default login me password another\n")
    save(tmp_path / "config", kubeconfig(server.url, user))
    assert (run("status").exit_code, tokens(server), set(server.certificates)) == (3, [sent], {certificate})


def test_an_auth_provider_that_kubectl_has_dropped_does_not_log_in_as_nobody(server, run, tmp_path):
    save(tmp_path / "config", kubeconfig(server.url, {"auth-provider": {"name": "azure"}}))
    done = run("status")
    assert (done.exit_code, "has been removed" in done.stderr, server.requests) == (
        2,
        True,
        [],
    )


def test_a_key_that_was_pasted_in_part_is_named(server, run, tmp_path):
    save(tmp_path / "config", kubeconfig(server.url, CERTIFICATE | {"client-key-data": "LS0tL"}))
    done = run("status")
    assert (done.exit_code, "illegal base64" in done.stderr) == (2, True)


def test_a_context_with_no_credentials_does_not_wait_at_a_hidden_prompt(server, start, tmp_path):
    save(tmp_path / "config", kubeconfig(server.url, {}))
    process = start("status", stdin=subprocess.PIPE)
    assert (process.wait(60), "has no credentials" in process.stderr.read()) == (2, True)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_the_proxy_is_private_keeps_no_key_on_disk_and_ends_with_the_command(server, start, tmp_path, number):
    save(tmp_path / "config", kubeconfig(server.url, CERTIFICATE))
    with tempfile.TemporaryDirectory() as scratch:  # tmp_path is too long for a socket's address
        process = start("status", "-w", env=os.environ | {"TMPDIR": scratch})
        assert process.stdout.readline().startswith("---")
        folder, api = sorted(Path(scratch).rglob("*"))
        assert (stat.S_IMODE(folder.stat().st_mode), api.is_socket()) == (0o700, True)
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(30)
            connection.connect(str(api))
            process.send_signal(number)
            assert connection.recv(1) == b""
        eventually("the socket's folder to go", lambda: not folder.exists())


def test_no_secret_is_sent_in_the_clear(run, tmp_path):
    plain = Server("http")
    save(tmp_path / "config", kubeconfig(plain.url, {"token": "t"}))
    try:
        assert (run("status").exit_code, tokens(plain)) == (3, [None])
    finally:
        plain.close()


@pytest.mark.parametrize(
    ("cluster", "connects"),
    [
        ({"certificate-authority-data": encoded(chain().intermediate)}, True),
        ({"certificate-authority-data": None}, False),
        ({"certificate-authority-data": None, "insecure-skip-tls-verify": True}, True),
        ({"certificate-authority-data": None, "insecure-skip-tls-verify": "false"}, False),
        ({"tls-server-name": "api.test"}, True),
        ({"tls-server-name": "other.test"}, False),
    ],
)
def test_the_servers_certificate_is_checked(server, run, tmp_path, cluster, connects):
    save(tmp_path / "config", kubeconfig(server.url, cluster=cluster))
    assert (run("status").exit_code, bool(server.requests)) == (3 if connects else 2, connects)


@pytest.mark.parametrize("variable", ["HTTPS_PROXY", "HTTP_PROXY"])
def test_a_proxy_in_the_environment_gets_no_request_for_loopback(run, other, monkeypatch, variable):
    monkeypatch.setenv(variable, other.url)
    assert (run("status").exit_code, other.requests) == (3, [])


@pytest.mark.parametrize(("scheme", "words"), [("http", "Unsupported method"), ("https", "proxyconnect")])
def test_a_proxy_in_the_kubeconfig_is_never_bypassed_or_quoted(server, run, tmp_path, scheme, words):
    proxy = Server("http")
    url = f"{scheme}://me:secret@127.0.0.1:{proxy.server_port}"
    save(tmp_path / "config", kubeconfig(server.url, cluster={"proxy-url": url}))
    try:
        done = run("status")
    finally:
        proxy.close()
    assert (done.exit_code, words in done.stderr, "secret" in done.stderr) == (2, True, False), done.stderr
    assert server.requests == []


def test_a_refusal_by_the_server_is_bad_usage_and_stays_text(server, run):
    server.refused["nodes"] = 403
    done = run("status")
    assert (done.exit_code, "nodes is [31mrefused" in done.stderr) == (2, True)


@pytest.fixture
def with_plugin(server, tmp_path):
    """Log in through a script beside the kubeconfig, which numbers its tokens from 1."""

    def with_plugin(more="", then="", **settings):
        script = tmp_path / "login"
        header = f'"apiVersion": "{EXEC["apiVersion"]}", "kind": "ExecCredential"'
        script.write_text(
            f"#!/bin/sh\necho $KUBERNETES_EXEC_INFO >> {tmp_path}/calls\n{then}\n"
            f"""echo '{{{header}, "status": {{"token": "'$1-$WHO-$(wc -l < {tmp_path}/calls)'"{more}}}}}'\n"""
        )
        script.chmod(0o755)
        own = EXEC | {"command": "./login", "args": ["token"]}
        own |= {"env": [{"name": "WHO", "value": "me"}]} | settings
        save(tmp_path / "config", kubeconfig(server.url, {"exec": own}))

    return with_plugin


def tokens(server):
    return list(dict.fromkeys(sent["Authorization"] for sent in server.headers))


def test_a_credential_plugin_runs_once_and_is_told_of_the_cluster(server, run, with_plugin, tmp_path):
    with_plugin(provideClusterInfo=True)
    assert (run("status").exit_code, tokens(server)) == (3, ["Bearer token-me-1"])
    asked = json.loads((tmp_path / "calls").read_text())
    assert (asked["kind"], asked["spec"]["interactive"]) == ("ExecCredential", False)
    assert asked["spec"]["cluster"]["server"] == server.url


def test_a_token_that_expires_is_replaced(server, run, with_plugin):
    with_plugin(', "expirationTimestamp": "2000-01-01T00:00:00Z"')
    assert (run("status").exit_code, len(tokens(server)) > 1) == (3, True)


def test_a_token_that_is_revoked_is_replaced_but_one_that_never_worked_is_not(server, run, with_plugin):
    with_plugin()
    server.accepts = lambda token: token.endswith("-2") or len(server.requests) == 1
    assert (run("status").exit_code, tokens(server)) == (3, ["Bearer token-me-1", "Bearer token-me-2"])
    done = run("status")
    assert (done.exit_code, "does not accept these credentials" in done.stderr) == (2, True)
    assert tokens(server)[2:] == ["Bearer token-me-3"]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"then": "echo Log in first. >&2; exit 7"}, "Log in first."),
        ({"interactiveMode": "Always"}, "standard input is not a terminal"),
        ({"then": "echo secret; exit"}, "decoding stdout"),
        ({"command": "absent", "installHint": "Install it."}, "Install it."),
    ],
)
def test_a_credential_plugin_that_fails_ends_the_command(server, run, with_plugin, capfd, settings, words):
    with_plugin(**settings)
    done = run("status")
    said = done.stderr + capfd.readouterr().err
    assert (done.exit_code, words in said, "secret" in said, server.requests) == (2, True, False, []), said


def test_a_bug_of_ours_is_no_failed_node(server, monkeypatch):
    monkeypatch.setattr(status, "overview", None)
    server.publish()
    done = CliRunner().invoke(plugin, ["status"])
    assert (done.exit_code, "gpuvet raised TypeError" in done.stderr) == (3, True)


BASE_INSTALL = """
import sys
from click.testing import CliRunner

class Absent:
    def find_spec(self, name, *_):
        if name in ("aiohttp", "kopf", "kubernetes", "prometheus_client", "pydantic", "yaml"):
            raise ModuleNotFoundError(name=name)

sys.meta_path.insert(0, Absent())
from gpuvet_operator.plugin.cli import plugin

for command in ["", *plugin.commands]:
    assert CliRunner().invoke(plugin, f"{command} --help").exit_code == 0
assert not {"asyncio", "rich"} & sys.modules.keys()
for command in sys.argv[1:]:
    done = CliRunner().invoke(plugin, command)
    assert (done.exit_code, "Install gpuvet[operator]" in done.stderr) == (2, True), done.output
"""


def test_help_needs_only_click_and_the_base_install_says_what_is_missing(server):
    done = subprocess.run([sys.executable, "-c", BASE_INSTALL, *COMMANDS], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
