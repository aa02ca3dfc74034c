"""Users' images in real pods. One update of the GpuValidation lists them all; the tests read its results."""

import json
import sys
from pathlib import Path

import pytest
import yaml
from alerts import prometheus
from kube import NAMESPACE, eventually

from gpuvet_lab import small_images
from gpuvet_lab.registry import Registry

pytestmark = pytest.mark.lab

# The demo's nodes, by what they are here. The image's compat libcuda is 580.65.06.
NEWER, OLDEST, DATA_CENTER, GEFORCE, BROKEN = "healthy", "mislabelled", "stub", "cpu-only", "forward-compat"
ON_550 = {DATA_CENTER: "l4", GEFORCE: "rtx-4090"}
PASSING = (NEWER, OLDEST, DATA_CENTER, GEFORCE)
PASSWORD = "correct-horse-battery"
TOKEN = "/var/run/secrets/kubernetes.io/serviceaccount/token"
READ = "copy /data/model /dev/shm/model cat /dev/shm/model cat /train/rows cat /test/rows cat /keys/dsn"
GIVEN = {
    "env": [
        {"name": "DSN", "valueFrom": {"secretKeyRef": {"name": "workload", "key": "dsn"}}},
        {"name": "MODE", "value": "fast"},
    ],
    "volumes": [
        {"mountPath": "/data", "configMap": {"name": "workload"}},
        {"mountPath": "/keys", "secret": {"secretName": "workload"}},
        *(
            {"mountPath": f"/{part}", "subPath": part, "persistentVolumeClaim": {"claimName": "workload"}}
            for part in ("train", "test")
        ),
    ],
}


def reference(image):
    return f"localhost/{image}:1"


def workload(name, image, node=None, steps=(), timeout="20s", **more):
    steps = [
        {"name": step, "command": words.split(), "timeout": timeout} for step, words in dict(steps).items()
    ]
    selector = {"kubernetes.io/hostname": node} if node else {}
    return {"name": name, "image": reference(image), "nodeSelector": selector, "steps": steps, **more}


WORKLOADS = [
    workload("compat", "compat"),
    workload("stub-unused", "stub", NEWER, {"driver": "app cuda libcuda.so.1"}),
    workload("stub-opened", "stub", NEWER, {"load": "app", "start": "opens-stub", "model": "app"}),
    workload("greedy", "bare", NEWER, {"load": "app", "model": "app eat"}, memoryLimit="200Mi"),
    workload("cuda13", "cuda13", DATA_CENTER, inspect=["/srv/app"]),
    workload("starts-new", "starts-new", DATA_CENTER),
    workload("starts-old", "starts-old", GEFORCE),
    workload("hang", "bare", DATA_CENTER, {"wait": "app say waiting hang"}, timeout="1s"),
    workload("flood", "bare", DATA_CENTER, {"babble": "app flood -1"}, timeout="2s", memoryLimit="100Mi"),
    workload("musl", "musl", GEFORCE),
    workload("other-cpu", "other-cpu", GEFORCE),
    workload("absent", "absent", GEFORCE),
    workload("bare", "bare", GEFORCE)
    | {"image": f"{Registry.address}/team/app", "imagePullSecrets": [{"name": "pull"}]},
    workload(
        "no-secret",
        "bare",
        OLDEST,
        env=[{"name": "A", "valueFrom": {"secretKeyRef": {"name": "none", "key": "a"}}}],
    ),
    workload(
        "given",
        "bare",
        OLDEST,
        {"look": f"app id {READ} say . env DSN env MODE say $(MODE) cat {TOKEN}"},
        runAsUser=1234,
        **GIVEN,
    ),
]


def results(kube, node):
    return {result["name"]: result for result in kube.report(node).get("workloads", [])}


def labels(kube, node):
    prefix, found = "workload.gpuvet.dev/", kube.node(node)["metadata"]["labels"]
    return {key.removeprefix(prefix): value for key, value in found.items() if key.startswith(prefix)}


def list_workloads(kube, workloads):
    kube.kubectl(
        "patch", "gv", "default", "--type=merge", f"--patch={json.dumps({'spec': {'workloads': workloads}})}"
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("images")


@pytest.fixture(scope="module")
def registry(lab):
    with lab.registry(GEFORCE) as registry:
        yield registry


@pytest.fixture(scope="module")
def pushed(registry):
    """The digest that the tag names at first."""
    return registry.push(small_images.bare().plus({}, RELEASE="1"), "team/app", "latest")


@pytest.fixture(scope="module")
def given(kube, folder):
    """What the workloads name in gpuvet's namespace."""
    for part in ("train", "test"):
        (folder / part).mkdir()
        (folder / part / "rows").write_text(f"{part} rows\n")
    size, access = {"storage": "1Mi"}, {"accessModes": ["ReadOnlyMany"], "storageClassName": ""}
    # Each names the other, so that they are bound at once.
    volume = {"capacity": size, "hostPath": {"path": str(folder)}}
    volume["claimRef"] = {"namespace": NAMESPACE, "name": "workload"}
    claim = {"resources": {"requests": size}, "volumeName": "workload"}
    login = {"type": "kubernetes.io/dockerconfigjson"}
    objects = [
        ("Secret", "pull", {"stringData": {".dockerconfigjson": Registry.docker_config}, **login}),
        ("Secret", "workload", {"stringData": {"dsn": PASSWORD}}),
        ("ConfigMap", "workload", {"data": {"model": "weights\n"}}),
        ("PersistentVolume", "workload", {"spec": access | volume}),
        ("PersistentVolumeClaim", "workload", {"spec": access | claim}),
    ]
    items = [
        {"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, **rest} for kind, name, rest in objects
    ]
    manifest, where = {"apiVersion": "v1", "kind": "List", "items": items}, f"--namespace={NAMESPACE}"
    kube.apply(manifest, where)
    path = f"/api/v1/namespaces/{NAMESPACE}/persistentvolumeclaims/workload"
    eventually("the claim to be bound", lambda: kube.get(path)["status"]["phase"] == "Bound")
    yield
    kube.kubectl("delete", where, "--wait=false", "--filename=-", stdin=json.dumps(manifest))


@pytest.fixture(scope="module")
def nodes(lab, kube, folder):
    for node, model in ON_550.items():
        profile = {"driver": {"version": "550.54.15"}, "gpus": {"model": model, "count": 1}}
        (folder / f"{node}.yaml").write_text(yaml.safe_dump(profile))
        lab.set_profile(node, folder / f"{node}.yaml")
    kube.revalidate(f"node/{DATA_CENTER}")
    bare = small_images.bare()
    # The shell and tini are never run, so any dynamic program and any static one can stand for them.
    wrappers = {"/bin/sh": small_images.Link("app"), "/bin/tini": Path("/sbin/ldconfig")}
    both = bare.plus(wrappers | {"/start.sh": '#!/bin/sh\nexport PATH=/new:$PATH\nexec "$@"\n'})
    both = both.plus(small_images.cuda_program("13.0", "/new") | small_images.cuda_program("12.9", "/old"))
    images = {
        "starts-new": both.starting("/start.sh", cmd=("app",)),
        "starts-old": both.starting("tini", "--", cmd=("/old/app",)),
        "bare": bare,
        "compat": bare.plus(small_images.compat_libcuda()),
        "stub": small_images.with_stub(bare),
        "cuda13": bare.plus(small_images.cuda_program("13.0", "/srv")),
        "musl": small_images.musl(),
        "other-cpu": small_images.other_architecture(),
    }
    for name, image in images.items():
        users = (each for each in WORKLOADS if each["image"] == reference(name))
        wanted = {node for each in users for node in each["nodeSelector"].values() or PASSING}
        lab.import_images([image.save(reference(name), folder / f"{name}.tar")], sorted(wanted))
    yield
    for node in ON_550:
        lab.set_profile(node, node)
    kube.revalidate(f"node/{DATA_CENTER}")
    kube.wait_for_verdict(DATA_CENTER, "false", "StubLibcuda")
    eventually("the spare node's labels to go", lambda: not (kube.labels(GEFORCE) or kube.report(GEFORCE)))


@pytest.fixture(scope="module", autouse=True)
def found(kube, nodes, given, pushed):
    """Each workload's first result, by its name and node."""
    for node in PASSING:
        kube.wait_for_verdict(node, "true")
    list_workloads(kube, WORKLOADS)
    wanted = {(each["name"], node) for each in WORKLOADS for node in each["nodeSelector"].values() or PASSING}
    seen = {}

    def all_are_in():
        for node in PASSING:
            marked = labels(kube, node)
            final = {name: r for name, r in results(kube, node).items() if r.get("reason") != "Stale"}
            seen.update({(name, node): r for name, r in final.items() if name in marked} | seen)
        return seen.keys() == wanted

    try:
        eventually("a result of every workload", all_are_in)
        yield seen
    finally:
        list_workloads(kube, None)
        eventually("the labels to go", lambda: not any(labels(kube, node) for node in PASSING))


@pytest.mark.parametrize(
    ("name", "node", "label", "reason", "step", "words"),
    [
        ("compat", GEFORCE, "false", "ForwardCompatUnsupported", None, "RTX 4090 does not support forward"),
        ("compat", NEWER, "false", "CompatLibcudaMismatch", None, "older than the driver"),
        ("compat", OLDEST, "false", "CompatLibcudaMismatch", None, "and not 470"),
        ("compat", DATA_CENTER, "true", None, None, "runs through forward compatibility"),
        ("stub-unused", NEWER, "true", None, None, "libcuda.so resolves to /usr/local/cuda/lib64/stubs"),
        ("stub-opened", NEWER, "false", "StubLibcuda", "start", "/usr/local/cuda/lib64/stubs/libcuda.so"),
        ("cuda13", DATA_CENTER, "false", "DriverTooOld", None, "needs CUDA 13"),
        ("starts-new", DATA_CENTER, "false", "DriverTooOld", None, "/new/app needs CUDA 13"),
        ("starts-old", GEFORCE, "true", None, None, "/new/app needs CUDA 13"),
        ("bare", GEFORCE, "true", None, None, "rests only on a kernel"),
        ("musl", GEFORCE, "unknown", "UnsupportedImage", None, "has musl"),
        ("other-cpu", GEFORCE, "false", "WrongArchitecture", None, "built for"),
        ("absent", GEFORCE, "unknown", "ImagePullFailed", None, "localhost/absent:1"),
        ("hang", DATA_CENTER, "unknown", "Timeout", "wait", "still running after 1 s"),
        ("flood", DATA_CENTER, "unknown", "Timeout", "babble", "flooded its output"),
        ("greedy", NEWER, "false", "OutOfMemory", "model", "Step model"),
        ("no-secret", OLDEST, "unknown", "PodNotStarted", None, 'secret "none" not found'),
    ],
)
def test_result(kube, found, name, node, label, reason, step, words):
    result = found[name, node]
    assert (labels(kube, node)[name], result.get("reason"), result.get("failedStep")) == (label, reason, step)
    assert words in result["findings"][0]["message"]
    assert len(json.dumps(result)) < 10_000


def test_the_stub_that_no_step_opens_is_a_warning_and_the_loaders_choice_is_explained(found):
    warning, _ = found["stub-unused", NEWER]["findings"]
    assert (warning["reason"], warning["severity"]) == ("StubLibcuda", "warning")
    assert "/etc/ld.so.conf.d/00-compat.conf" in found["compat", GEFORCE]["findings"][0]["fix"]


def test_a_pass_says_that_it_rests_on_the_images_own_command(found):
    assert "what its command starts (/old/app)" in found["starts-old", GEFORCE]["findings"][-1]["message"]


def test_a_step_gets_its_volumes_and_variables_and_no_token(kube, found):
    printed = [line[2:] for line in found["given", OLDEST]["logTail"].splitlines() if line.startswith("| ")]
    assert printed == [
        "uid=1234",
        "weights",
        "train rows",
        "test rows",
        "[$DSN].",
        "DSN=[$DSN]",
        "MODE=fast",
        "$(MODE)",
        f"{TOKEN}: No such file or directory",
    ]
    assert PASSWORD not in json.dumps([kube.report(OLDEST), list(kube.seen_pods.values())])


def test_failing_workloads_leave_the_nodes_passed_and_a_failed_node_is_skipped(kube):
    assert [kube.labels(node)["validated"] for node in PASSING] == ["true"] * 4
    assert (labels(kube, BROKEN), results(kube, BROKEN)) == ({}, {})
    counts = {"total": 5, "passed": 1, "failed": 3, "unknown": 0, "pending": 0, "skipped": 1}
    expected = {"name": "compat", "reason": "CompatLibcudaMismatch", **counts}
    eventually("the validation's counts", lambda: expected in kube.status().get("workloads", []), timeout=20)


def test_kubectl_gpuvet_status_shows_the_workloads(kube):
    shown = kube.run(Path(sys.executable).with_name("kubectl-gpuvet"), "status", check=False).stdout
    assert not [each["name"] for each in WORKLOADS if each["name"] not in shown], shown
    assert "ForwardCompatUnsupported" in shown


def test_the_alert_fires_where_the_compat_library_fails_and_names_the_workload(metrics_address, tmp_path):
    def firing():
        ours = (a for a in alerts() if a["labels"]["alertname"] == "GpuForwardCompatFailure")
        return [a for a in ours if a["state"] == "firing" and "workload" in a["labels"]]

    with prometheus(metrics_address, tmp_path) as alerts:
        fired = eventually("the alerts", firing)
    assert {tuple(map(alert["labels"].get, ("workload", "node", "reason"))) for alert in fired} == {
        ("compat", GEFORCE, "ForwardCompatUnsupported"),
        ("compat", NEWER, "CompatLibcudaMismatch"),
        ("compat", OLDEST, "CompatLibcudaMismatch"),
    }
    assert all("in workload compat on" in alert["annotations"]["summary"] for alert in fired)


def test_pods_that_select_on_the_label_land_only_where_it_passed(kube):
    """They repel each other, so the second would take any other node that it may have."""
    apart = {"labelSelector": {"matchLabels": {"app": "user"}}, "topologyKey": "kubernetes.io/hostname"}
    spec = {
        "nodeSelector": {"workload.gpuvet.dev/compat": "true"},
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}},
        "containers": [{"name": "app", "image": reference("compat"), "args": ["hang"]}],
        "terminationGracePeriodSeconds": 0,
    }

    def place(name):
        metadata = {"name": name, "namespace": "default", "labels": {"app": "user"}}
        kube.apply({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
        path = f"/api/v1/namespaces/default/pods/{name}"
        pod = eventually(name, lambda: (pod := kube.get(path))["status"].get("conditions") and pod)
        return pod["spec"].get("nodeName") or pod["status"]["conditions"][0]["reason"]

    try:
        assert [place("first"), place("second")] == [DATA_CENTER, "Unschedulable"]
    finally:
        kube.kubectl("delete", "pods", "--namespace=default", "--selector=app=user")


def test_a_routine_look_repeats_nothing_until_the_tag_moves(kube, found, registry, pushed):
    first = found["bare", GEFORCE]
    assert first["imageDigest"] == pushed

    def make_due():
        index = list(results(kube, GEFORCE)).index("bare")
        path = f"/status/workloads/{index}/state/checkedAt"
        patch = json.dumps([{"op": "replace", "path": path, "value": "2020-01-01T00:00:00Z"}])
        kube.kubectl("patch", "gnr", GEFORCE, "--type=json", f"--patch={patch}")

    def once(what, holds):
        return eventually(what, lambda: holds(result := results(kube, GEFORCE)["bare"]) and result)

    make_due()
    looked = once("a look", lambda r: r["state"]["lastRun"]["podUid"] != first["state"]["lastRun"]["podUid"])
    assert looked | {"state": None} == first | {"state": None}
    (container,) = kube.seen_pods[looked["state"]["lastRun"]["podUid"]]["spec"]["containers"]
    assert container["command"][-1] == "--lookup"

    newer = small_images.bare().plus(small_images.compat_libcuda(), RELEASE="2")
    moved = registry.push(newer, "team/app", "latest")
    make_due()
    assert once("a run", lambda r: r["verdict"] == "Failed")["imageDigest"] == moved
