"""kopf's part: it keeps the watches alive. Its handlers only feed the caches."""

import asyncio
from collections.abc import Collection, Iterable
from typing import Any, cast

import kopf

from gpuvet_operator.api.names import Json
from gpuvet_operator.controller.cluster_state import Cluster
from gpuvet_operator.controller.kopf_memory import NoMemories
from gpuvet_operator.kube.client import PAGE_SIZE, Resource
from gpuvet_operator.kube.resync import Resync

# One of these ends on SIGTERM, and one when a watch fails for good.
Tasks = Collection[asyncio.Task[Any]]


async def watch_fleet(cluster: Cluster, resync: Resync) -> Tasks:
    """All that the metrics are made from."""
    return await _spawn(
        kopf.OperatorRegistry(), cluster.stores.keys() - {cluster.pod_resource}, cluster, resync
    )


async def watch_pods(cluster: Cluster, resync: Resync) -> Tasks:
    """Most events are these, and only the leader needs them."""
    registry = kopf.OperatorRegistry()

    @kopf.on.event("v1", "events", registry=registry)
    async def sandbox_failed(event: kopf.RawEvent, **_: Any) -> None:
        cluster.sandbox_failed(cast(Json, event["object"]))

    return await _spawn(registry, [cluster.pod_resource], cluster, resync)


class _NoDiffs(kopf.StatusDiffBaseStorage):
    """kopf would copy each object twice for change handlers, of which we have none: a quarter of our CPU."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}

    def fetch(self, **_: Any) -> None:
        return None


async def _spawn(
    registry: kopf.OperatorRegistry, resources: Iterable[Resource], cluster: Cluster, resync: Resync
) -> Tasks:
    settings = kopf.OperatorSettings()
    settings.scanning.disabled = True  # it would need to watch CRDs and namespaces
    settings.posting.enabled = False
    settings.persistence.diffbase_storage = _NoDiffs()
    settings.persistence.progress_storage = kopf.MultiProgressStorage([])
    settings.watching.chunk_size = PAGE_SIZE
    settings.watching.field_selectors["v1", "events"] = "type=Warning"
    settings.queueing.idle_timeout = 0.1  # kopf keeps a task, and the last body, for each object until then

    # kopf's own in-cluster login needs cluster DNS. It logs in again when a token expires.
    kopf.on.login(registry=registry)(kopf.login_via_client)
    for resource in resources:
        _feed(resource, cluster, resync, registry)
        if resource.label_selector:
            settings.watching.label_selectors[resource.api_version, resource.plural] = resource.label_selector
    return await kopf.spawn_tasks(
        registry=registry,
        settings=settings,
        memories=NoMemories(),
        standalone=True,
        namespaces=[cluster.config.namespace],
        identity=cast(Any, "gpuvet"),  # to make one up, kopf would block on a DNS lookup
    )


def _feed(resource: Resource, cluster: Cluster, resync: Resync, registry: kopf.OperatorRegistry) -> None:
    store = cluster.stores[resource]

    @kopf.on.event(resource.api_version, resource.plural, id=resource.plural, registry=registry)
    async def feed(event: kopf.RawEvent, **_: Any) -> None:
        body = cast(Json, event["object"])
        if event["type"] is None:
            resync.relisted(resource, body["metadata"]["name"])
        (store.deleted if event["type"] == "DELETED" else store.put)(body)
