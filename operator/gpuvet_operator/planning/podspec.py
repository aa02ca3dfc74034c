"""The validator pod's manifest."""

import json

from gpuvet.codec import encode
from gpuvet.report import Check
from gpuvet_operator import names
from gpuvet_operator.model.pod import RUNGS
from gpuvet_operator.model.request import Request
from gpuvet_operator.names import Json
from gpuvet_operator.planning.job import Job

_USER = 65532
_SCRATCH = "/tmp"  # facts pass between rungs here, and it is the only writable folder
# The rungs wait on up to five rounds of probes, and a hang should be named before the pod's time is up.
_PROBE_SHARE = 1 / 5
# With a short timeout a probe gets most of it, since it cannot otherwise tell a hang from a slow driver.
_PROBE_FLOOR_SECONDS, _LARGEST_PROBE_SHARE = 30, 0.75
# The kubelet ends the pod by itself this long after the operator should have.
_BACKSTOP_SECONDS = 30


def validator_pod(job: Job, node: str, request: Request, *, driver_only: bool) -> Json:
    validation, config = job.validation, job.config
    rungs = RUNGS[:1] if driver_only else RUNGS
    spec = {
        "nodeName": node,
        "runtimeClassName": None if driver_only else job.runtime_class,
        "priorityClassName": config.priority_class_name or None,
        "imagePullSecrets": config.image_pull_secrets,
        "restartPolicy": "Never",
        "activeDeadlineSeconds": int(validation.spec.timeout.total_seconds()) + _BACKSTOP_SECONDS,
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "dnsPolicy": "Default",
        # spec.tolerations has already chosen the node.
        "tolerations": [{"operator": "Exists"}],
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _USER,
            "runAsGroup": _USER,
            "supplementalGroups": validation.spec.gpu_access.supplemental_groups,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "volumes": [{"name": "scratch", "emptyDir": {}}],
        "initContainers": [_rung(job, rung) for rung in rungs],
        "containers": [_container(job, "done", ["true"], gpus=False)],  # a pod must have one
    }
    annotations = {
        **config.pod_annotations,
        names.POD_REQUEST: json.dumps(encode(request)),
        "cluster-autoscaler.kubernetes.io/safe-to-evict": "true",
        # How the toolkit's NRI plugin is asked for GPUs; it reads no RuntimeClass or variable.
        **{f"nvidia.cdi.k8s.io/container.{rung}": "management.nvidia.com/gpu=all" for rung in rungs[1:]},
    }
    owner = {"kind": "GpuValidation", "name": validation.name, "uid": validation.uid, "controller": True}
    metadata = {
        "name": names.pod_name(node),
        "namespace": config.namespace,
        "labels": config.pod_labels | names.POD_LABELS,
        "annotations": annotations,
        "ownerReferences": [{"apiVersion": names.API_VERSION, **owner}],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": encode(spec)}


def _rung(job: Job, rung: Check) -> Json:
    total = job.validation.spec.timeout.total_seconds()
    seconds = max(total * _PROBE_SHARE, min(_PROBE_FLOOR_SECONDS, total * _LARGEST_PROBE_SHARE))
    command = [
        "python3",
        "-m",
        "gpuvet.rung",
        rung,
        f"--facts={_SCRATCH}/facts.json",
        f"--timeout={seconds:g}",
    ]
    if required := job.validation.spec.requirements:
        command.append(f"--requirements={json.dumps(required)}")
    # A broken driver makes NVIDIA's runtime refuse a GPU container, so the driver rung asks for none.
    return _container(job, rung, command, gpus=rung is not Check.DRIVER)


def _container(job: Job, name: str, command: list[str], *, gpus: bool) -> Json:
    env = {
        "NVIDIA_VISIBLE_DEVICES": "all" if gpus else "void",
        "NVIDIA_DRIVER_CAPABILITIES": "compute,utility",
        "HOME": _SCRATCH,
    }
    return {
        "name": name,
        "image": job.config.image,
        "imagePullPolicy": job.config.image_pull_policy,
        "command": command,
        "env": [{"name": key, "value": value} for key, value in env.items()],
        "resources": job.config.resources,
        "volumeMounts": [{"name": "scratch", "mountPath": _SCRATCH}],
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
    }
