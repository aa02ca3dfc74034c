"""A stand-in API server on loopback, whose nodes are Worlds. tests/fleet/test_plugin.py has the real one."""

import base64
import copy
import json
import ssl
import sys
import tempfile
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from plugin.certificates import chain
from world import World, ended, node_json, validation_json

from gpuvet.model.termination import log_line, termination_message
from gpuvet_operator.api.node import Node
from gpuvet_operator.api.validation import Validation
from gpuvet_operator.fleet.ownership import fleets
from gpuvet_operator.fleet.status import validation_status
from gpuvet_operator.plugin.view import View

KINDS = ("nodes", "gpunodereports", "gpuvalidations")


def tried(world, report, output=""):
    """End the workload's pod with this report."""
    world.logs = {"workload": output + log_line(report)}
    own = {"name": "workload", "state": ended(int(bool(report.reason)), termination_message(report))}
    world.pod["status"] = {
        "initContainerStatuses": [{"name": "probe", "state": ended(0)}],
        "containerStatuses": [own | {"imageID": "vllm@sha256:" + "1" * 64}],
        "phase": "Failed" if report.reason else "Succeeded",
    }
    world.settle()


class Cluster:
    """One GpuValidation and its nodes, with the operator's real planning."""

    def __init__(self, **spec):
        self.validation, self.worlds = validation_json(**spec), {}

    def add(self, name, report=None, labels=None):
        world = self.worlds[name] = World()
        world.validation, world.node = self.validation, node_json(name)
        world.now = datetime.now(UTC)
        world.labels.update(labels or {})
        return world.run(report) if report else world

    def count(self):
        worlds = self.worlds.values()
        view = self.view()
        [fleet] = fleets([next(iter(worlds)).job], view.nodes.values(), view.records)
        self.validation["status"] = validation_status(fleet, view.now)

    def view(self):
        nodes = {name: Node.from_json(world.node) for name, world in self.worlds.items()}
        records = {name: world.record for name, world in self.worlds.items() if world.status}
        now = max((world.now for world in self.worlds.values()), default=datetime.now(UTC))
        return View([Validation.from_json(self.validation)], nodes, records, now)

    def objects(self):
        found = {("gpuvalidations", "default"): self.validation}
        for name, world in self.worlds.items():
            found["nodes", name] = world.node
            if world.status:
                found["gpunodereports", name] = {"metadata": {"name": name}, "status": world.status}
        return copy.deepcopy(found)


def _tls():
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cadata=chain().root.decode())
    context.verify_mode = ssl.CERT_OPTIONAL
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(chain().leaf + chain().intermediate + chain().key)
        context.load_cert_chain(file.name)
    return context


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, scheme="https"):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url, self.certificates = f"{scheme}://127.0.0.1:{self.server_port}", []
        if scheme == "https":
            self.socket = _tls().wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.cluster, self.requests, self.headers, self.paths = Cluster(), [], [], []
        self.operator_runs, self.refused, self.accepts = True, {}, lambda token: True
        self.after_patch = lambda: None
        self.stored, self.events, self.forgotten, self.closing = {}, [], 0, False
        self.news = threading.Condition()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        with self.news:
            self.closing = True
            self.news.notify_all()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, address):
        if not isinstance(sys.exception(), OSError):  # a client may hang up, or refuse the certificate
            super().handle_error(request, address)

    def publish(self, *, lose_history=False):
        with self.news:
            before, self.stored = self.stored, {}
            for key, body in self.cluster.objects().items():
                old = before.pop(key, None)
                body["metadata"]["resourceVersion"] = old and old["metadata"]["resourceVersion"]
                self.stored[key] = old if body == old else self._event("MODIFIED", key[0], body)
            for (kind, _), old in before.items():
                self._event("DELETED", kind, copy.deepcopy(old))
            self.forgotten = len(self.events) if lose_history else self.forgotten
            self.news.notify_all()

    def _event(self, change, kind, body):
        body["metadata"]["resourceVersion"] = str(len(self.events) + 1)
        self.events.append((kind, {"type": change, "object": body}))
        return body

    def listed(self, kind):
        return sum(request == f"list {kind}" for request in self.requests)


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, code, body=None):
        self.send_response(code)
        self.send_header("Content-Type", "application/json")
        data = b"" if body is None else json.dumps(body).encode()
        if data:
            self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def admit(self, verb, kind):
        server = self.server
        server.requests.append(f"{verb} {kind}")
        server.headers.append(self.headers)
        server.paths.append(self.path)
        server.certificates.append(
            isinstance(self.request, ssl.SSLSocket) and bool(self.request.getpeercert())
        )
        code = server.refused.get(kind) or server.refused.get(verb)
        code = code if server.accepts(self.headers["Authorization"]) else 401
        if code:
            self.answer(code, {"message": f"{kind} is \x1b[31mrefused"})
        return not code

    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        kind, query = url.path.rpartition("/")[2], dict(parse_qsl(url.query))
        if not self.admit("watch" if "watch" in query else "list", kind):
            return None
        if kind == "leases":
            spec = {"holderIdentity": "op" * server.operator_runs, "renewTime": datetime.now(UTC).isoformat()}
            lease = {"metadata": {"name": "lease", "namespace": "gpuvet"}, "spec": spec}
            return self.answer(200, {"metadata": {}, "items": [lease]})
        if kind not in KINDS:
            return self.answer(404, {"message": "not found"})
        if "watch" in query:
            return self.watch(kind, query)
        with server.news:
            items = [body for (own, _), body in server.stored.items() if own == kind and chosen(body, query)]
            metadata = {"resourceVersion": str(len(server.events))}
        if "as=Table" in self.headers.get("Accept", ""):
            return self.answer(200, {"rows": [{"cells": [body["metadata"]["name"]]} for body in items]})
        start = int(query.get("continue", 0))
        metadata |= {"continue": str(start + 3)} if items[start + 3 :] else {}
        return self.answer(200, {"metadata": metadata, "items": items[start : start + 3]})

    def watch(self, kind, query):
        server, seen = self.server, int(query["resourceVersion"])
        self.answer(200)
        while not server.closing:
            with server.news:
                server.news.wait_for(lambda seen=seen: len(server.events) > seen or server.closing)
                gone = seen < server.forgotten
                news, seen = server.events[seen:], len(server.events)
            events = [event for own, event in news if own == kind and chosen(event["object"], query)]
            try:
                for event in [{"type": "ERROR", "object": {"code": 410}}] if gone else events:
                    self.wfile.write(json.dumps(event).encode() + b"\n")
            except OSError:
                return
            if gone:
                return

    def do_PATCH(self):
        server, patch = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        kind, name = self.path.removesuffix("/status").split("/")[-2:]
        if not self.admit("patch", kind + "/status" * ("status" in patch)):
            return
        with server.news:
            target = server.cluster.worlds[name].node if kind == "nodes" else server.cluster.validation
            target["metadata"]["annotations"] |= patch.get("metadata", {}).get("annotations", {})
            target["status"] = target.get("status", {}) | patch.get("status", {})
            server.publish()
            self.answer(200, server.stored[kind, name])
            server.after_patch()
            server.publish()


def chosen(body, query):
    metadata, (key, _, value) = body["metadata"], query.get("labelSelector", "").partition("=")
    named = query.get("fieldSelector") in (None, f"metadata.name={metadata['name']}")
    return named and (not key or metadata.get("labels", {}).get(key) == value)


def encoded(data):
    return base64.b64encode(data).decode()


def kubeconfig(url, user=None, name="test", cluster=None):
    cluster = {"server": url, "certificate-authority-data": encoded(chain().root)} | (cluster or {})
    return {
        "current-context": name,
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": {"token": "test"} if user is None else user}],
    }
