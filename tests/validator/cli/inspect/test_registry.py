"""Images in Debian's docker-registry, on loopback, behind a password."""

import base64
import json
import re
import subprocess
import threading

import pytest
import requests
from forge import Layout, elf, fatbin, write
from inspecting import inspect, needs, outcome, refusal

from gpuvet.collect.files.references import parse_reference
from gpuvet_lab import debian, tools
from gpuvet_lab.registry import HTPASSWD, USER

BASIC = base64.b64encode(":".join(USER).encode()).decode()

LAYOUT = Layout()
IMAGES = (
    LAYOUT.image({"arm.so": elf(fatbin("sm_90"), cpu="aarch64")}, arch="arm64"),
    LAYOUT.image(
        {"x86.so": elf(fatbin("sm_80")), "gone.so": elf(fatbin("sm_90"))}, {".wh.gone.so": b""}, pack="zstd"
    ),
)
INDEX = LAYOUT.index(*IMAGES)


def blob(digest):
    return LAYOUT.files[f"blobs/{digest.replace(':', '/')}"]


def push(host):
    session, base = requests.Session(), f"http://{host}/v2/team/app"
    session.auth = USER
    for name, content in list(LAYOUT.files.items())[1:]:
        upload = session.post(f"{base}/blobs/uploads/").headers["Location"]
        session.put(upload, content, params={"digest": f"sha256:{name[-64:]}"}).raise_for_status()
    for name, listed in (*((image["digest"], image) for image in IMAGES), ("v1", INDEX)):
        headers = {"Content-Type": listed["mediaType"]}
        session.put(f"{base}/manifests/{name}", blob(listed["digest"]), headers=headers).raise_for_status()


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    if not debian.is_debian():
        pytest.skip("docker-registry can be fetched only on Debian")
    folder = tmp_path_factory.mktemp("registry")
    config = {
        "version": "0.1",
        "log": {"accesslog": {"disabled": True}},
        "storage": {"filesystem": {"rootdirectory": str(folder / "data")}},
        "http": {"addr": "127.0.0.1:0"},
        "auth": {"htpasswd": {"realm": "test", "path": str(folder / "htpasswd")}},
    }
    write(folder, {"config.yml": json.dumps(config).encode(), "htpasswd": HTPASSWD.encode()})
    command = [tools.docker_registry(), "serve", folder / "config.yml"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            host = next(m[1] for line in server.stderr if (m := re.search(r"listening on ([\d.:]+)", line)))
            threading.Thread(target=server.stderr.read, daemon=True).start()
            push(host)
            yield host
        finally:
            server.kill()


def logged_in(folder, config):
    write(folder, {"config.json": json.dumps(config).encode()})
    return {"DOCKER_CONFIG": str(folder), "REGISTRY_AUTH_FILE": None, "XDG_RUNTIME_DIR": None}


@pytest.mark.nvidia
def test_by_tag_and_by_digest_with_stored_credentials(registry, tmp_path):
    env = logged_in(tmp_path, {"auths": {registry: {"auth": BASIC}}})
    report = inspect(f"{registry}/team/app:v1", "--cpu", "amd64", "--gpu", "H100", env=env)
    assert (outcome(report), [file["path"] for file in needs(report)["files"]]) == (
        "NoKernelImage",
        ["/x86.so"],
    )
    by_digest = f"docker://{registry}/team/app@{INDEX['digest']}"
    assert outcome(inspect(by_digest, "--cpu", "arm64", "--gpu", "H100", env=env)) == ""
    assert "has no image v2" in refusal(f"{registry}/team/app:v2", env=env)


@pytest.mark.nvidia
def test_a_credential_helper(registry, tmp_path):
    answer = json.dumps({"Username": USER[0], "Secret": USER[1]})
    write(tmp_path, {"docker-credential-demo": f"#!/bin/sh\necho '{answer}'\n".encode()})
    (tmp_path / "docker-credential-demo").chmod(0o755)
    env = logged_in(tmp_path, {"credsStore": "demo"}) | {"PATH": str(tmp_path)}
    assert outcome(inspect(f"{registry}/team/app:v1", "--cpu", "arm64", env=env)) == ""


@pytest.mark.nvidia
@pytest.mark.parametrize("auth", [None, "ZGVtbzp3cm9uZw=="])
def test_no_password_or_a_wrong_one(registry, tmp_path, auth):
    env = logged_in(tmp_path, {"auths": {registry: {"auth": auth}}})
    assert "docker login" in refusal(f"{registry}/team/app:v1", env=env)


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("nvidia/cuda:12.4.1-base-ubuntu22.04", (None, "nvidia/cuda", "12.4.1-base-ubuntu22.04", None)),
        ("docker://ubuntu", (None, "ubuntu", "latest", None)),
        ("registry.example:5000/a/b", ("registry.example:5000", "a/b", "latest", None)),
    ],
)
def test_references(name, parts):
    assert parse_reference(name) == parts


@pytest.mark.parametrize("name", ["train", "build/train", "./a:b", "../x/y", "/no/such:1", "demo-1.0.whl"])
def test_a_mistyped_path_is_not_sent_to_a_registry(name):
    with pytest.raises(Exception, match="no such file"):
        parse_reference(name)
