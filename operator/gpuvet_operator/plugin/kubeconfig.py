"""The kubeconfig, found and merged by kubectl's rules. The client library lets the last file choose."""

import os
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, urlsplit

import yaml

from gpuvet.model.text import some
from gpuvet_operator.api.names import Json
from gpuvet_operator.plugin.output import Refused

_PATHS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"


@dataclass(frozen=True)
class Context:
    cluster: Json
    user: Json

    @property
    def server(self) -> str:
        server = str(self.cluster["server"]).strip().rstrip("/")
        return server if "://" in server else f"https://{server}"

    @property
    def impersonation(self) -> list[tuple[str, str]]:
        headers = [("Impersonate-User", self.user.get("as")), ("Impersonate-Uid", self.user.get("as-uid"))]
        headers += [("Impersonate-Group", group) for group in self.user.get("as-groups") or ()]
        for key, values in (self.user.get("as-user-extra") or {}).items():
            headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
        return [(name, str(value)) for name, value in headers if value]


def find_context(kubeconfig: str | None, name: str | None) -> Context:
    listed = [kubeconfig] if kubeconfig else os.getenv("KUBECONFIG", "").split(os.pathsep)
    paths = [Path(os.path.expanduser(path)) for path in list(filter(None, listed)) or ["~/.kube/config"]]  # noqa: PTH111
    files = [_read(path) for path in paths if kubeconfig or os.path.exists(path)]  # noqa: PTH110
    name = name or next((file["current-context"] for file in files if file["current-context"]), None)
    if name is None:
        if (host := os.getenv("KUBERNETES_SERVICE_HOST")) and not kubeconfig:
            return _own_account(host)
        lack = "no current context is set in" if files else "there is no kubeconfig at"
        raise Refused(f"{lack} {some(list(map(str, paths)))}. Give --kubeconfig or --context")

    def first(kind: str, wanted: object) -> Json:
        known: dict[str, Json] = {key: entry for file in reversed(files) for key, entry in file[kind].items()}
        if str(wanted) not in known:
            others = some(sorted(known), 8) or "none"
            raise Refused(f"the kubeconfig has no {kind} named {wanted!r}. It has: {others}")
        return known[str(wanted)]

    context = first("context", name)
    user = first("user", context["user"]) if context.get("user") else {}
    found = Context(first("cluster", context.get("cluster")), user)
    if not (found.cluster.get("server") and _is_url(found.server)):
        raise Refused(f"the kubeconfig gives no server's URL for the context {name!r}")
    return found


def _is_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
    except ValueError:
        return False


def _own_account(host: str) -> Context:
    address = f"[{host}]" if ":" in host else host
    cluster = {
        "server": f"https://{address}:{os.getenv('KUBERNETES_SERVICE_PORT', '443')}",
        "certificate-authority": f"{_SERVICE_ACCOUNT}/ca.crt",
    }
    return Context(cluster, {"tokenFile": f"{_SERVICE_ACCOUNT}/token"})


def _read(path: Path) -> Json:
    try:
        data = next(yaml.safe_load_all(path.read_bytes()), None) or {}
        named = {kind: _by_name(data, kind, path) for kind in ("context", "cluster", "user")}
        return {"current-context": data.get("current-context")} | named
    except OSError as error:
        raise Refused(f"cannot read the kubeconfig {path}: {error.strerror}") from None
    except yaml.YAMLError as error:  # its own message quotes the line, which may hold a key
        line = f" at line {mark.line + 1}" if (mark := getattr(error, "problem_mark", None)) else ""
        raise Refused(f"the kubeconfig {path} is not valid YAML{line}") from None
    except (AttributeError, KeyError, TypeError):
        raise Refused(f"{path} is not a kubeconfig") from None


def _by_name(data: Json, kind: str, path: Path) -> dict[str, Json]:
    found: dict[str, Json] = {}
    for entry in data.get(f"{kind}s") or ():
        if (name := str(entry["name"])) in found:
            raise Refused(f"the kubeconfig {path} has more than one {kind} named {name!r}")
        found[name] = _anchored(entry.get(kind) or {}, path.absolute().parent)
    return found


def _anchored(entry: Json, folder: Path) -> Json:
    """A relative path starts from the file that holds it."""
    entry = entry | {key: str(folder / entry[key]) for key in _PATHS if entry.get(key)}
    if (plugin := entry.get("exec")) and os.sep in plugin["command"]:
        entry["exec"] = plugin | {"command": str(folder / plugin["command"])}
    return entry
