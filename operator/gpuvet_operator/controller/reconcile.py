"""Carries out the plan for one node, within the limits that hold across nodes. It decides nothing else."""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime

from gpuvet_operator.api.node import Node
from gpuvet_operator.api.pod import Pod
from gpuvet_operator.controller.cluster_state import Cluster
from gpuvet_operator.controller.slots import Slots
from gpuvet_operator.controller.writer import Writer
from gpuvet_operator.kube.client import REPORTS, Api, ApiError
from gpuvet_operator.kube.stall_detector import StallDetector
from gpuvet_operator.plan import actions as a
from gpuvet_operator.plan.node import plan, plan_cleanup
from gpuvet_operator.pods.job import Job


class Reconciler:
    def __init__(
        self, cluster: Cluster, api: Api, stalls: StallDetector, clock: Callable[[], datetime]
    ) -> None:
        self._cluster = cluster
        self._writer = Writer(cluster, api)
        self._stalls = stalls
        self._clock = clock
        self._pods = {False: Slots(cluster.free_pod_slots), True: Slots(cluster.free_workload_slots)}
        self._taints = {False: Slots(cluster.free_taints), True: Slots(cluster.spare_taints)}  # by cordon

    async def __call__(self, name: str) -> float | None:
        """Bring one node up to date, and return the seconds until it must be planned again."""
        try:
            with self._stalls.during(f"node {name}"):
                return await self._reconcile(name, self._cluster.pod_for(name))
        except Exception:
            # Its slot in the taint budget is kept: a write that got no answer may still have been made.
            for slots in self._pods.values():
                slots.release(name)
            raise
        finally:
            for slots in (*self._pods.values(), *self._taints.values()):
                for node in slots.grant():
                    self._cluster.queue.add(node)

    async def _reconcile(self, name: str, pod: Pod | None) -> float | None:
        cluster, writer, now = self._cluster, self._writer, self._clock()
        node, job, stored = cluster.node_for(name), cluster.job_for(name), cluster.reports.items.get(name)
        if node and job:
            actions = plan(job, node, pod, stored, now)
        else:
            actions = plan_cleanup(node, pod, stored, now, cluster.jobs, may_lift=cluster.config.lifts_taints)
        wanted = {self._slots_for(action, node) for action in actions}
        for slots in {*self._pods.values(), *self._taints.values()} - wanted:
            slots.release(name)
        deletion_error, delay = None, None
        for action in actions:
            match action:
                case a.ReadLog(container) if pod:
                    log = await writer.read_log(pod, container)
                    return await self._reconcile(name, replace(pod, log=log))
                case a.DeletePod(old):
                    try:
                        await writer.delete(cluster.pod_resource, old.name, old.uid)
                    except ApiError as error:
                        deletion_error = error  # raised last, so that the verdict is still published
                case a.StartPod() if job:
                    if refused := await self._start_pod(action, name, job.validation.name, now):
                        return await self._reconcile(name, refused)
                case a.WakeAt(when):
                    delay = max(0.0, (when - self._clock()).total_seconds())
                case _:
                    await self._publish(action, name, node, job)
        if deletion_error:
            raise deletion_error
        return delay

    async def _start_pod(self, action: a.StartPod, node: str, validation: str, now: datetime) -> Pod | None:
        """Create the pod if a slot is free. Return it only if admission refused it."""
        slots = self._pods[action.workload]
        if not slots.acquire(node, validation, action.rank):
            return None
        refused = await self._writer.start_pod(action.manifest, now)
        slots.release(node)
        return refused

    async def _publish(self, action: a.Action, name: str, node: Node | None, job: Job | None) -> None:
        """Write the node's report, labels, conditions, taints or events."""
        writer = self._writer
        match action:
            case a.WriteReport(record) if node:
                await writer.write_report(node, record)
            case a.DeleteReport():
                await writer.delete(REPORTS, name)
            case a.PatchNode(patch):
                await writer.patch_node(name, patch)
            case a.AddTaint(event) if node and job:
                if (slots := self._taints[node.cordoned]).acquire(name, job.validation.name):
                    await writer.add_taint(node)
                    slots.release(name)
                    await writer.post_event(event)
            case a.LiftTaints(keys) if node:
                await writer.lift_taints(node, keys)
            case a.PostEvent(event):
                await writer.post_event(event)

    def _slots_for(self, action: a.Action, node: Node | None) -> Slots | None:
        if isinstance(action, a.StartPod):
            return self._pods[action.workload]
        return self._taints[node.cordoned] if node and isinstance(action, a.AddTaint) else None
