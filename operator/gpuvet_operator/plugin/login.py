"""A context's credentials and TLS settings, in kubectl's order of preference.

The client library differs where it matters: it hides an exec plugin's prompts, goes on as nobody when that
plugin fails, spends OIDC refresh tokens without saving the new ones, and leaves keys in temporary files.
"""

import asyncio
import base64
import json
import os
import ssl
import sys
import tempfile
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from gpuvet_operator.api.names import Json
from gpuvet_operator.plugin.kubeconfig import Context
from gpuvet_operator.plugin.output import Refused

_EXEC_EXTENSION = "client.authentication.k8s.io/exec"
# With any of these, kubectl does not run an exec plugin.
_FIXED = ("token", "tokenFile", "username", "client-certificate", "client-certificate-data")


@dataclass(frozen=True)
class Login:
    authorization: str | None = None
    tls: ssl.SSLContext | None = None
    expires: datetime | None = None


async def log_in(context: Context) -> Login:
    if not context.server.startswith("https:"):  # as behind `kubectl proxy`: no secret travels in the clear
        return Login()
    user, expires = context.user, None
    try:
        if user.get("exec") and not any(map(user.get, _FIXED)):
            user, expires = await _run_plugin(user["exec"], context.cluster)
        return Login(_authorization(user), _tls(context.cluster, user), expires)
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise Refused(f"cannot use the kubeconfig's certificates or credentials: {error}") from None


def _authorization(user: Json) -> str | None:
    token = user.get("token")
    if (file := user.get("tokenFile")) and (not token or Path(file).exists()):
        token = Path(file).read_text()
    if not token and (provider := user.get("auth-provider")):
        if provider["name"] != "oidc":
            raise ValueError(f"kubectl has dropped the auth-provider {provider['name']}. Use an exec plugin")
        token = provider["config"].get("id-token")
    if token:
        return f"Bearer {str(token).strip()}"
    if user.get("username"):
        return "Basic " + base64.b64encode(f"{user['username']}:{user.get('password', '')}".encode()).decode()
    return None


def _pem(entry: Json, key: str) -> bytes:
    if data := entry.get(f"{key}-data"):
        try:
            return base64.b64decode(data)
        except ValueError:
            raise ValueError(f"{key}-data is cut short, or is not base64") from None
    return Path(entry[key]).read_bytes() if entry.get(key) else b""


def _tls(cluster: Json, user: Json) -> ssl.SSLContext:
    tls = ssl.create_default_context(cadata=_pem(cluster, "certificate-authority").decode("ascii", "ignore"))
    # As in Go, an intermediate may be the authority, and certificates need no key identifiers.
    tls.verify_flags = ssl.VERIFY_X509_TRUSTED_FIRST | ssl.VERIFY_X509_PARTIAL_CHAIN
    if cluster.get("insecure-skip-tls-verify") is True:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    if certificate := _pem(user, "client-certificate"):
        with tempfile.TemporaryDirectory() as folder:  # Python reads a key only from a file
            file = Path(folder, "client.pem")
            file.write_bytes(certificate + b"\n" + _pem(user, "client-key"))
            tls.load_cert_chain(file)
    return tls


async def _run_plugin(plugin: Json, cluster: Json) -> tuple[Json, datetime | None]:
    command = plugin["command"]
    interactive = plugin.get("interactiveMode") != "Never" and sys.stdin.isatty()
    if plugin.get("interactiveMode") == "Always" and not interactive:
        raise Refused(f"the credential plugin {command} needs a terminal")
    spec: Json = {"interactive": interactive}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = _cluster_info(cluster)
    asked = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential", "spec": spec}
    env = {entry["name"]: str(entry["value"]) for entry in plugin.get("env") or ()}
    try:
        process = await asyncio.create_subprocess_exec(
            command,
            *map(str, plugin.get("args") or ()),
            env=os.environ | env | {"KUBERNETES_EXEC_INFO": json.dumps(asked)},
            stdin=None if interactive else asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
        )
    except OSError as error:
        hint = plugin.get("installHint") or ""
        raise Refused(f"cannot run the credential plugin {command}: {error.strerror}. {hint}") from None
    answer, _ = await process.communicate()
    if process.returncode:
        raise Refused(f"the credential plugin {command} exited with {process.returncode}")
    try:
        return _credentials(json.loads(answer)["status"])
    except (ValueError, KeyError, TypeError, AttributeError):
        raise Refused(f"the credential plugin {command} gave neither a token nor a certificate") from None


def _credentials(status: Json) -> tuple[Json, datetime | None]:
    issued = {"token": status["token"]} if status.get("token") else {}
    if status.get("clientCertificateData") or not issued:
        issued["client-certificate-data"] = base64.b64encode(status["clientCertificateData"].encode())
        issued["client-key-data"] = base64.b64encode(status["clientKeyData"].encode())
    expires = status.get("expirationTimestamp")
    return issued, datetime.fromisoformat(expires).astimezone() if expires else None


def _cluster_info(cluster: Json) -> Json:
    info = {
        key: value for key, value in cluster.items() if key not in ("extensions", "certificate-authority")
    }
    if authority := _pem(cluster, "certificate-authority"):
        info["certificate-authority-data"] = base64.b64encode(authority).decode()
    own = (each["extension"] for each in cluster.get("extensions") or () if each["name"] == _EXEC_EXTENSION)
    return info | {"config": next(own, None)}
