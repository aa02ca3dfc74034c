"""A container that requests nvidia.com/gpu gets that many GPUs, under real kubelets."""

import json

import pytest

from gpuvet_lab.cluster import Lab
from gpuvet_lab.dra import SLICES
from gpuvet_lab.process import wait_for

pytestmark = pytest.mark.lab

LOOK = """
import ctypes, glob, json, os
def count(library):
    try:
        cuda, number = ctypes.CDLL(library), ctypes.c_int()
    except OSError:
        return None
    assert cuda.cuInit(0) == cuda.cuDeviceGetCount(ctypes.byref(number)) == 0
    return number.value
on_path = count("libcuda.so.1")
in_folder = count("/usr/local/nvidia/lib64/libcuda.so.1")
print(json.dumps([len(glob.glob("/dev/nvidia[0-9]*")), on_path, in_folder]))
"""


def seen(lab, node, requests):
    """Run a pod with these requests, the last in its main container. Return what each container saw."""
    containers = [
        {
            "name": f"c{n}",
            "image": f"{lab.image_repository}:{lab.image_tag}",
            "command": ["python3", "-c", LOOK],
            "env": [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}],
            "resources": {"limits": {"nvidia.com/gpu": count}},
        }
        for n, count in enumerate(requests)
    ]
    spec = {
        "nodeSelector": {"kubernetes.io/hostname": node},
        "restartPolicy": "Never",
        "initContainers": containers[:-1],
        "containers": containers[-1:],
    }
    pods = "/api/v1/namespaces/default/pods"
    lab.api.call("POST", pods, {"metadata": {"name": node}, "spec": spec})
    wait_for(
        "the pod to end", lambda: lab.api.get(f"{pods}/{node}")["status"]["phase"] in ("Succeeded", "Failed")
    )
    assert lab.api.get(f"{pods}/{node}")["status"]["phase"] == "Succeeded", lab.kubectl(
        "describe", "pod", node
    )
    return [json.loads(lab.kubectl("logs", node, "--container", each["name"])) for each in containers]


def test_each_container_gets_the_gpus_that_it_requests():
    with Lab.start({"usual": "healthy", "gke": "gke"}) as lab:
        nothing = [0, None, None]
        assert seen(lab, "usual", [2, 0, 8]) == [[2, 2, 2], nothing, [8, 8, 8]]
        assert seen(lab, "gke", [1, 0, 3]) == [[1, None, 1], nothing, [3, None, 3]]
        assert "nvidia.com/" not in json.dumps(lab.api.get("/api/v1/nodes/gke")["metadata"]["labels"])


def test_a_gpu_held_back_and_a_slice_outlast_the_kubelets_own_reports_and_a_reboot(tmp_path):
    def offered(node):
        status, slices = lab.api.get(f"/api/v1/nodes/{node}")["status"], lab.api.get(SLICES)["items"]
        devices = sum(len(each["spec"]["devices"]) for each in slices if each["spec"]["nodeName"] == node)
        return status["allocatable"].get("nvidia.com/gpu"), status["capacity"].get("nvidia.com/gpu"), devices

    for name, node in {"short": {"gpu_allocatable": 7}, "dra": {"dra": True}}.items():
        (tmp_path / f"{name}.yaml").write_text(json.dumps({"base": "healthy", "node": node}))
    with Lab.start({name: tmp_path / f"{name}.yaml" for name in ("short", "dra")}) as lab:
        assert seen(lab, "short", [2]) == [[2, 2, 2]]
        for name, expected in {"short": ("7", "8", 0), "dra": (None, None, 8)}.items():
            assert offered(name) == expected
            lab.reboot(name)
            assert offered(name) == expected
        lab.set_profile("short", "healthy")
        assert (offered("short"), offered("dra")) == (("8", "8", 0), (None, None, 8))
