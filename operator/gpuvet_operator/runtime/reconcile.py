"""Carries out the plan for one node. It decides nothing."""

import logging
import uuid
from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from http import HTTPStatus
from typing import Any

import aiohttp

from gpuvet.codec import encode
from gpuvet.message import LOG_LIMIT
from gpuvet_operator import names
from gpuvet_operator.model.node import Node
from gpuvet_operator.model.pod import Pod
from gpuvet_operator.model.record import Record
from gpuvet_operator.names import Json
from gpuvet_operator.planning import events
from gpuvet_operator.planning import plan as p
from gpuvet_operator.runtime.api import Api, ApiError, Resource
from gpuvet_operator.runtime.cluster import NODES, REPORTS, Cluster
from gpuvet_operator.runtime.slots import Slots
from gpuvet_operator.runtime.store import Store

logger = logging.getLogger(__name__)

TRANSPORT_ERRORS = (ApiError, aiohttp.ClientError, TimeoutError)
_EVENTS = Resource("v1", "events", events.NAMESPACE)
_LOG_TIMEOUT_SECONDS = 5  # the API server reaches kubelets through a tunnel that may be down
_OUT_OF_DATE = (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT, HTTPStatus.UNPROCESSABLE_ENTITY)
_REFUSALS = (HTTPStatus.BAD_REQUEST, HTTPStatus.FORBIDDEN, HTTPStatus.UNPROCESSABLE_ENTITY)


class Reconciler:
    def __init__(self, cluster: Cluster, api: Api, clock: Callable[[], datetime]) -> None:
        self._cluster = cluster
        self._api = api
        self._clock = clock
        self._slots = Slots(cluster.free_places)

    async def __call__(self, name: str) -> float | None:
        """Bring one node up to date, and return the seconds until it next needs a look."""
        try:
            return await self._reconcile(name, self._cluster.pod_for(name))
        except Exception:
            self._slots.release(name)
            raise
        finally:
            for node in self._slots.grant():
                self._cluster.queue.add(node)

    async def _reconcile(self, name: str, pod: Pod | None) -> float | None:
        cluster = self._cluster
        node = cluster.nodes.items.get(name)
        job = cluster.job_for(node) if node else None
        actions = p.plan(job, node, pod, cluster.reports.items.get(name), self._clock())
        if not any(isinstance(action, p.StartPod) for action in actions):
            self._slots.release(name)
        for action in actions:
            match action:
                case p.ReadLog(container) if pod:
                    return await self._reconcile(name, replace(pod, log=await self._log(pod, container)))
                case p.WriteReport(record) if node:
                    await self._write_report(node, record)
                case p.DeleteReport():
                    await self._delete(REPORTS, cluster.reports, name)
                case p.DeletePod(spent):
                    await self._delete(cluster.pod_resource, cluster.pods, spent.name, spent.uid)
                case p.PatchNode(patch):
                    await self._patch_node(name, patch)
                case p.PostEvent(event):
                    await self._post_event(event)
                case p.StartPod(manifest, urgent) if job:
                    if self._slots.acquire(name, job.validation.name, urgent=urgent):
                        refused = await self._start_pod(manifest)
                        self._slots.release(name)
                        if refused:
                            return await self._reconcile(name, refused)
                case p.WakeAt(when):
                    return max(0.0, (when - self._clock()).total_seconds())
        return None

    async def _write_report(self, node: Node, record: Record) -> None:
        reports = self._cluster.reports
        owners = [{"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.uid}]
        if node.name in reports.items:
            # A patch keeps labels that others put on the report; the version keeps it from racing.
            changes = {
                "/metadata/resourceVersion": reports.version(node.name),
                "/metadata/ownerReferences": owners,
                "/status": record.to_status(),
            }
            patch = [{"op": "add", "path": path, "value": value} for path, value in changes.items()]
            await self._write(REPORTS, reports, node.name, "PATCH", patch, kind="json-patch+json")
        else:
            metadata = {"name": node.name, "ownerReferences": owners}
            body = {"apiVersion": names.API_VERSION, "kind": "GpuNodeReport", "metadata": metadata}
            await self._write(REPORTS, reports, node.name, "POST", body | {"status": record.to_status()})

    async def _patch_node(self, name: str, patch: Json) -> None:
        kind = "strategic-merge-patch+json"
        await self._write(NODES, self._cluster.nodes, name, "PATCH", patch, kind=kind, subresource="status")

    async def _start_pod(self, manifest: Json) -> Pod | None:
        """Create the pod. If admission refuses it, return it as a pod that says so."""
        cluster, metadata = self._cluster, manifest["metadata"]
        try:
            await self._write(cluster.pod_resource, cluster.pods, metadata["name"], "POST", manifest)
        except ApiError as error:
            # An admission webhook that is down gives a 500 while the API server itself is well.
            if error.status not in _REFUSALS and "webhook" not in error.message:
                raise
            born = {"uid": str(uuid.uuid4()), "creationTimestamp": encode(self._clock())}
            return replace(Pod.from_json(manifest | {"metadata": metadata | born}), refusal=error.message)
        return None

    async def _delete(self, resource: Resource, store: Store[Any], name: str, uid: str | None = None) -> None:
        if name not in store.items:
            return
        version = store.version(name)
        try:
            answer = await self._api.json(
                "DELETE", resource.path(name), uid and {"preconditions": {"uid": uid}}
            )
        except ApiError as error:
            if error.status not in _OUT_OF_DATE:
                raise
            await self._refresh(resource, store, name)
        else:
            if answer["kind"] != "Status" and answer["metadata"].get("deletionGracePeriodSeconds"):
                store.put(answer)  # the kubelet has yet to stop it
            else:
                store.forget(name, answer["metadata"].get("resourceVersion", version))

    async def _write(
        self,
        resource: Resource,
        store: Store[Any],
        name: str,
        method: str,
        body: Any,
        *,
        kind: str = "json",
        subresource: str | None = None,
    ) -> None:
        """Write, and put the answer in the cache so that the next plan does not repeat it."""
        path = resource.path() if method == "POST" else resource.path(*filter(None, (name, subresource)))
        try:
            store.put(await self._api.json(method, path, body, content_type=f"application/{kind}"))
        except ApiError as error:
            if error.status in _OUT_OF_DATE:
                await self._refresh(resource, store, name)
            raise

    async def _refresh(self, resource: Resource, store: Store[Any], name: str) -> None:
        version = store.version(name) if name in store.items else None
        try:
            store.put(await self._api.json("GET", resource.path(name)))
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            if version:
                store.forget(name, version)

    async def _log(self, pod: Pod, container: str) -> str:
        path = self._cluster.pod_resource.path(pod.name, "log")
        query = {"container": container, "limitBytes": LOG_LIMIT}
        try:
            data = await self._api.send("GET", path, query=query, timeout=_LOG_TIMEOUT_SECONDS)
        except TRANSPORT_ERRORS as error:
            logger.warning("%s: cannot read the log, so the report will lack facts: %r", pod.node, error)
            return ""
        return data.decode(errors="replace")

    async def _post_event(self, event: Json) -> None:
        node = event["involvedObject"]["name"]
        logger.info("%s: %s: %s", node, event["reason"], event["message"])
        try:
            await self._api.send("POST", _EVENTS.path(), event)
        except TRANSPORT_ERRORS as error:  # the condition holds the same news
            logger.warning("%s: cannot post the event: %r", node, error)
