"""Finding the cluster and logging in, as kubectl does; and starting with little installed."""

import json
import os
import subprocess
import sys

import pytest
from click.testing import CliRunner
from plugin.certificates import chain
from plugin.server import Server, encoded, kubeconfig

from gpuvet_operator.plugin import status
from gpuvet_operator.plugin.cli import plugin
from gpuvet_operator.plugin.kubeconfig import Context
from gpuvet_operator.plugin.proxy import proxy_for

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
        (None, "cannot read the kubeconfig"),
        ("", "no current context is set"),
        ("token: [secret", "is not valid YAML at line 1"),
        ("just words", "is not a kubeconfig"),
        ("clusters: [{name: prod}, {name: prod}]", "more than one cluster named 'prod'"),
        (json.dumps(kubeconfig("https://127.0.0.1:port")), "no server's URL"),
        (
            '{"current-context": "gone", "contexts": [{"name": "here"}]}',
            "no context named 'gone'. It has: here",
        ),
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
    monkeypatch.setattr("gpuvet_operator.plugin.kubeconfig._SERVICE_ACCOUNT", str(tmp_path))
    (tmp_path / "ca.crt").write_bytes(chain().root)
    (tmp_path / "token").write_text("own")
    server.accepts = lambda _: False
    assert (run("cleanup", "--dry-run").exit_code, other.requests) == (2, [])
    monkeypatch.delenv("KUBECONFIG")
    assert (run("cleanup", "--dry-run").exit_code, tokens(other)) == (0, ["Bearer own"])


CERTIFICATE = {
    "client-certificate-data": encoded(chain().leaf + chain().intermediate),
    "client-key-data": encoded(chain().key),
}
FAILING = {"exec": {"command": "false"}}


@pytest.mark.parametrize(
    ("user", "sent", "certificate"),
    [
        ({"token": "t\n"} | FAILING, "Bearer t", False),
        (CERTIFICATE | FAILING, None, True),
        ({"token": "t", "tokenFile": "absent"}, "Bearer t", False),
        ({"username": "u", "password": "p"}, "Basic dTpw", False),
        ({"auth-provider": {"name": "oidc", "config": {"id-token": "a.-_.c"}}}, "Bearer a.-_.c", False),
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
    assert (done.exit_code, "Use an exec plugin" in done.stderr, server.requests) == (2, True, [])


def test_a_key_that_was_pasted_in_part_is_named(server, run, tmp_path):
    save(tmp_path / "config", kubeconfig(server.url, CERTIFICATE | {"client-key-data": "LS0tL"}))
    done = run("status")
    assert (done.exit_code, "client-key-data is cut short" in done.stderr) == (2, True)


def test_no_key_is_on_disk_while_a_command_waits(server, start, tmp_path):
    save(tmp_path / "config", kubeconfig(server.url, CERTIFICATE))
    (scratch := tmp_path / "scratch").mkdir()
    assert (
        start("status", "-w", env=os.environ | {"TMPDIR": str(scratch)}).stdout.readline().startswith("---")
    )
    assert list(scratch.iterdir()) == []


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


@pytest.mark.parametrize(
    ("host", "exempt", "direct"),
    [
        ("10.1.2.3:6443", "a.test, 10.0.0.0/8", True),
        ("10.1.2.3:6443", "10.0.0.0/16,", False),
        ("10.1.2.3:6443", "10.1.2.3:6443", True),
        ("10.1.2.3:6443", "10.1.2.3:443", False),
        ("[fd00::1]", "fd00::/8", True),
        ("127.0.0.1:6443", "", True),
        ("localhost", "", True),
        ("api.a.test", "A.test", True),
        ("api.a.test", "*.a.test", True),
        ("a.test", ".a.test", False),
        ("data.test", "a.test", False),
        ("a.test", "*", True),
    ],
)
def test_which_servers_are_reached_without_the_proxy(host, exempt, direct):
    found = proxy_for(Context({"server": host}, {}), {"HTTPS_PROXY": "proxy.test:3128", "no_proxy": exempt})
    assert found == (None if direct else "http://proxy.test:3128")


@pytest.mark.parametrize(
    ("scheme", "words"), [("http", "the proxy answers 501"), ("socks5", "kubectl proxy")]
)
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
        script.write_text(
            f'#!/bin/sh\necho "$KUBERNETES_EXEC_INFO" >> {tmp_path}/calls\n{then}\n'
            f"""echo '{{"status": {{"token": "'$1-$WHO-$(wc -l < {tmp_path}/calls)'"{more}}}}}'\n"""
        )
        script.chmod(0o755)
        own = {"apiVersion": "client.authentication.k8s.io/v1", "command": "./login", "args": ["token"]}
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
        ({"interactiveMode": "Always"}, "needs a terminal"),
        ({"then": "echo secret; exit"}, "neither a token nor a certificate"),
        ({"command": "./absent", "installHint": "Install it."}, "No such file or directory. Install it."),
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
        if name in ("aiohttp", "kopf", "kubernetes", "multidict", "prometheus_client", "pydantic", "yaml"):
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
