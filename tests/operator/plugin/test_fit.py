"""`fit`, and its affinity. tests/fleet/test_plugin.py gives one to the real scheduler."""

import json

import pytest
import yaml
from forge import Layout, elf, fatbin, write
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuvet_operator.plugin.affinity import node_affinity, selector_expressions

LEVEL, DRIVER, PRODUCT = "gpuvet.dev/cuda.level", "gpuvet.dev/driver.version", "nvidia.com/gpu.product"
ARCH = "kubernetes.io/arch"


def terms(affinity):
    return affinity["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]["nodeSelectorTerms"]


def holds(expression, labels):
    value, values = labels.get(expression["key"]), expression.get("values", [])
    return {
        "In": lambda: value in values,
        "NotIn": lambda: value not in values,
        "Exists": lambda: value is not None,
        "DoesNotExist": lambda: value is None,
        "Gt": lambda: value is not None and int(value) > int(*values),
    }[expression["operator"]]()


def selected(affinity, nodes):
    return {
        name
        for name, labels in nodes.items()
        for term in terms(affinity)
        if all(holds(each, labels) for each in term["matchExpressions"])
        and all(holds(each, {"metadata.name": name}) for each in term.get("matchFields", []))
    }


def keys(affinity):
    return {each["key"] for term in terms(affinity) for part in term.values() for each in part}


@pytest.fixture
def fit(server, report, run, tmp_path):
    for name, profile, product in (
        ("h100", "healthy", "H100"),
        ("a100", "working-compat", "A100"),
        ("t4", "mislabelled", "T4"),
        ("stub", "stub", "H100"),
        ("busy", "busy", "H100"),
    ):
        server.cluster.add(name, report(profile), {PRODUCT: product, ARCH: "amd64"})
    server.cluster.add("new", labels={ARCH: "amd64"})

    def fit(program, *args):
        path = write(tmp_path, {"app": program}) / "app" if isinstance(program, bytes) else program
        done = run("fit", path, *args, "-o", "json")
        said = json.loads(done.stdout)
        assert done.exit_code == {"Passed": 0, "Failed": 1, "Unknown": 3}[said["verdict"]]
        text = run("fit", path, *args).stdout
        print(text)
        assert (yaml.safe_load(text.partition("\n\n")[2]) or {}).get("affinity") == said.get("affinity")
        outcomes = {n: (g["state"], g.get("reason")) for g in said["groups"] for n in g["nodes"]}
        return outcomes, said.get("affinity")

    return fit


def labels_in(server):
    return {name: world.labels for name, world in server.cluster.worlds.items()}


def test_nodes_are_grouped_by_outcome_and_our_labels_select_those_that_fit(server, fit):
    outcomes, affinity = fit(elf(fatbin("sm_80", "sm_90"), exe=True))
    assert outcomes == {
        "h100": ("passed", None),
        "a100": ("passed", None),
        "t4": ("failed", "NoKernelImage"),
        "stub": ("failed", "StubLibcuda"),
        "busy": ("unknown", "GpuBusy"),
        "new": ("unknown", None),
    }
    assert selected(affinity, labels_in(server)) == {"h100", "a100"}
    assert keys(affinity) == {"gpuvet.dev/validated", LEVEL}


def test_a_selector_becomes_part_of_the_affinity(server, fit):
    outcomes, affinity = fit(elf(fatbin("sm_80", "sm_90"), exe=True), "-l", f"{PRODUCT}=A100")
    assert (outcomes, selected(affinity, labels_in(server))) == ({"a100": ("passed", None)}, {"a100"})


@pytest.mark.parametrize("driver", ["580.105.08", "R580"])
def test_a_driver_to_come_is_judged_and_its_affinity_waits_for_it(server, fit, driver):
    program = elf(fatbin("compute_80", isa="9.0"), exe=True)
    assert fit(program)[0]["a100"] == ("failed", "PtxTooNew")
    outcomes, affinity = fit(program, "--driver", driver)
    assert (outcomes["a100"], outcomes["t4"]) == (("passed", None), ("failed", "NoKernelImage"))
    now = labels_in(server)
    later = {name: labels | {DRIVER: "580.105.08", LEVEL: "13000"} for name, labels in now.items()}
    assert (selected(affinity, now) <= {"h100"}, selected(affinity, later)) == (True, {"h100", "a100"})


def test_an_image_is_read_for_each_cpu(server, report, fit, tmp_path):
    server.cluster.add("arm", report("healthy"), {PRODUCT: "H100", ARCH: "arm64"})
    layout = Layout()
    builds = [
        layout.image({"app": elf(fatbin(code), exe=True, cpu=cpu)}, arch=arch, Entrypoint=["/app"])
        for code, cpu, arch in (("sm_80", "x86_64", "amd64"), ("sm_90", "aarch64", "arm64"))
    ]
    outcomes, affinity = fit(write(tmp_path / "image", layout.tag(layout.index(*builds)).files))
    assert outcomes["h100"] == ("failed", "NoKernelImage")
    assert selected(affinity, labels_in(server)) == {"a100", "arm"}


def test_where_nothing_fits_there_is_no_affinity(fit):
    outcomes, affinity = fit(elf(fatbin("sm_90"), exe=True, cpu="aarch64"))
    assert (outcomes["h100"], affinity) == (("failed", "WrongArchitecture"), None)


def test_unreadable_input_is_bad_usage_even_with_no_nodes(run, tmp_path):
    done = run("fit", write(tmp_path, {"notes": b"words"}) / "notes")
    assert (done.exit_code, "cannot inspect" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("rival", "needs"),
    [
        ({LEVEL: "12020", PRODUCT: "T4"}, set()),
        ({DRIVER: "550.1", PRODUCT: "T4"}, {DRIVER}),
        ({PRODUCT: "T4"}, {PRODUCT}),
        ({"topology.kubernetes.io/zone": "b"}, {"metadata.name"}),
    ],
)
def test_our_labels_come_first_and_names_last(rival, needs):
    good = {"gpuvet.dev/validated": "true", LEVEL: "12040", DRIVER: "550.54.15", PRODUCT: "H100"}
    assert keys(node_affinity([good], {"b": good | rival}, [])) == {"gpuvet.dev/validated", LEVEL} | needs


CHOICES = {LEVEL: ["11040", "12040", "13000"], DRIVER: ["1", "2"], PRODUCT: ["a", "b", ""], ARCH: ["x", "y"]}
LABELS = st.fixed_dictionaries({}, optional={key: st.sampled_from(own) for key, own in CHOICES.items()})


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(st.lists(LABELS, min_size=1, max_size=5), st.lists(st.tuples(LABELS, st.booleans()), max_size=6))
def test_the_affinity_selects_exactly_the_wanted_nodes(good, bad):
    wanted = {f"good-{n}": labels | {"gpuvet.dev/validated": "true"} for n, labels in enumerate(good)}
    others = {f"bad-{n}": own | {"gpuvet.dev/validated": str(ok).lower()} for n, (own, ok) in enumerate(bad)}
    assert selected(node_affinity(list(wanted.values()), others, []), wanted | others) == wanted.keys()


def test_every_form_of_selector_is_restated():
    found = selector_expressions("a=1,b == 2, c!=3,x.io/d in (4, 5),e notin(6),f,!g,h>7,i<8,j=,origin")
    assert [(each["key"], each["operator"], *each.get("values", [])) for each in found] == [
        ("a", "In", "1"),
        ("b", "In", "2"),
        ("c", "NotIn", "3"),
        ("x.io/d", "In", "4", "5"),
        ("e", "NotIn", "6"),
        ("f", "Exists"),
        ("g", "DoesNotExist"),
        ("h", "Gt", "7"),
        ("i", "Lt", "8"),
        ("j", "In", ""),
        ("origin", "Exists"),
    ]


def test_of_several_inputs_those_that_fail_are_named(server, fit, run, tmp_path):
    builds = {"all": ("sm_75", "sm_80", "sm_90"), "no-t4": ("sm_80", "sm_90"), "no-h100": ("sm_75", "sm_80")}
    write(tmp_path, {f"{name}/app": elf(fatbin(*codes), exe=True) for name, codes in builds.items()})
    paths = [str(tmp_path / name) for name in builds]
    groups = json.loads(run("fit", *paths, "-o", "json").stdout)["groups"]
    at_fault = {node: group["inputs"] for group in groups for node in group["nodes"]}
    assert [at_fault[node] for node in ("a100", "t4", "h100", "new")] == [[], [paths[1]], [paths[2]], []]
    text = run("fit", *paths).stdout
    assert f"{paths[1]} will not run on 1 node." in text
    assert f"Fix for {paths[2]}: " in text
    assert paths[0] not in "".join(line for line in text.splitlines() if "Not known" not in line)
    assert text.count("Rests on: ") == 3


def test_an_input_with_nothing_to_judge_fits_nowhere_and_hides_no_failure(fit, run, tmp_path):
    empty = write(tmp_path / "scripts", {"train.py": b"print()"})
    outcomes, affinity = fit(empty)
    assert {outcomes[node] for node in ("h100", "t4", "busy")} == {("unknown", "NothingToJudge")}
    assert (outcomes["stub"], affinity) == (("failed", "StubLibcuda"), None)
    outcomes, _ = fit(elf(fatbin("sm_80", "sm_90"), exe=True), empty)
    assert (outcomes["h100"], outcomes["t4"]) == (("unknown", "NothingToJudge"), ("failed", "NoKernelImage"))
    text = run("fit", tmp_path / "app", empty).stdout
    assert f"{empty} has no verdict on 3 nodes." in text
    assert "Nothing known is in the way" not in text


@pytest.mark.parametrize("given", [("--driver=550", "--driver=580"), ("--glibc=2.28", "--glibc=2.35")])
def test_a_second_driver_or_glibc_is_refused(run, given):
    done = run("fit", "app", *given)
    assert (done.exit_code, "takes one value" in done.stderr) == (2, True)
