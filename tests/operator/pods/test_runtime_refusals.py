"""NVIDIA's runtime refuses our container: its words and the driver stage's facts give the verdict."""

import pytest
from machines import machine_in
from world import CONFIG, World, ended

from gpuvet.collect.host import stages
from gpuvet.model.codec import encode
from gpuvet.model.facts import Facts
from gpuvet.model.termination import log_line, termination_message
from gpuvet.rules import judge
from gpuvet_operator.pods.refusals import refusal_finding

CONTAINERD = "failed to create containerd task: failed to create shim task: OCI runtime create failed: "
MODIFYING = "could not apply required modification to OCI specification: error modifying OCI spec: "
GENERATING = (
    f'{MODIFYING}failed to create the automatic CDI modifier: failed to generate CDI spec for mode "auto": '
    "failed to construct device spec generators: "
)
NVML = f"{GENERATING}failed to initialize NVML: "
HOOK = (
    "runc create failed: unable to start container process: error during container init: error running "
    "prestart hook #0: exit status 1, stdout: , stderr: Auto-detected mode as 'legacy'\n"
    "nvidia-container-cli: "
)
HANDLE = f"{GENERATING}failed to get full GPU device editors: error getting device handle for index '3': "
NO_FILE = 'failed to inject devices: failed to stat CDI host device "/dev/{}": no such file or directory'
INJECTING = f"{MODIFYING}failed to inject CDI devices: "
HIDDEN = f"{INJECTING}unresolvable CDI devices runtime.nvidia.com/gpu=all"
DETECTION = f"{HOOK}detection error: nvml error: unknown error"

# The message, the reason, words of the finding, and whether a node that never passed fails too.
REFUSALS = {
    "no handle": (f"{HANDLE}Unknown Error", "GpuLost", "GPU 3 (", True),
    "a handle not found": (f"{HANDLE}Not Found", "GpuLost", "GPU 3 (", True),
    "lost": (f"{HANDLE}GPU is lost", "GpuLost", "GPU 3 (", True),
    "no power": (f"{HANDLE}Insufficient External Power", "GpuLost", "power cables", True),
    "a reset": (f"{HANDLE}GPU requires reset", "GpuResetRequired", "-i 0000:44:00.0", True),
    "by UUID": (
        f"{GENERATING}failed to get device handle from UUID: Unknown Error",
        "GpuLost",
        "A GPU",
        True,
    ),
    "legacy": (DETECTION, "GpuLost", "A GPU", True),
    "legacy, at the start": (
        f"{HOOK}initialization error: nvml error: unknown error",
        "ComputeFailed",
        "NVML does not start",
        True,
    ),
    "no module": (f"{NVML}Driver Not Loaded", "DriverNotLoaded", "Driver Not Loaded", True),
    "by its name": (f"{NVML}ERROR_DRIVER_NOT_LOADED", "DriverNotLoaded", "NOT_LOADED", True),
    "a mismatch": (f"{NVML}Driver/library version mismatch", "DriverLibraryMismatch", "mismatch", True),
    "no library": (f"{NVML}ERROR_LIBRARY_NOT_FOUND", "RuntimeNotConfigured", "/run/nvidia/driver", False),
    "no rights": (f"{NVML}Insufficient Permissions", "DeviceAccessDenied", "whichever user", False),
    "no GPU": (f"{NVML}No supported GPUs were found", "GpuCountMismatch", "0000:1a:00.0", True),
    "no UVM": (INJECTING + NO_FILE.format("nvidia-uvm"), "UvmUnavailable", "/dev/nvidia-uvm", True),
    "in containerd's CDI": (
        f"CDI device injection failed: {NO_FILE.format('nvidia7')}",
        "StaleCdiSpec",
        "/dev/nvidia7",
        True,
    ),
    "a mount": (
        "failed to fulfil mount request: open /lib/libnvidia-egl-gbm.so.1.1.1: no such file or directory",
        "StaleCdiSpec",
        "libnvidia-egl-gbm",
        True,
    ),
    "a hook": (
        f"{HOOK}ldcache error: process /sbin/ldconfig failed",
        "RuntimeNotConfigured",
        "ldconfig",
        False,
    ),
    "hidden": (HIDDEN, "GpuNotInjected", "nvidia-ctk cdi generate", True),
    "no specification": (
        f"{INJECTING}unresolvable CDI devices management.nvidia.com/gpu=all",
        "RuntimeNotConfigured",
        "management.nvidia.com",
        False,
    ),
}


@pytest.fixture
def driver_stage(tmp_path):
    def measure(profile="healthy", **overrides):
        machine = machine_in(tmp_path, profile, driver={"kernel_log": False}, **overrides)
        return judge(stages.driver_stage(Facts(), stages.Options(machine.root)))

    return measure


def refuse(world, driver, message, log=True):
    if world.settle().pod is None:
        world.request()
    refused = ended(128, CONTAINERD + message, "StartError")
    world.set_states([ended(0, termination_message(driver)), refused], phase="Failed")
    world.logs = {"driver": log_line(driver)} if log else {}
    return world.settle().verdict_labels


def named(world):
    return world.status["findings"][0]["evidence"].get("gpus")


@pytest.mark.parametrize("ending", ["", ": unknown"])
@pytest.mark.parametrize(("message", "reason", "words", "certain"), REFUSALS.values(), ids=REFUSALS)
def test_each_refusal_has_its_cause(world, measured, driver_stage, message, reason, words, certain, ending):
    driver = driver_stage()
    assert refuse(world, driver, message + ending) == ("false" if certain else "unknown", reason)
    assert world.run(measured("healthy")).verdict_labels == ("true", None)
    assert refuse(world, driver, message + ending) == ("false", reason)
    assert words in "{message} {fix}".format(**world.status["findings"][0])


def test_a_refusal_with_a_hidden_cause_fails_a_new_node_once_its_startup_grace_ends(driver_stage):
    world, driver = World(), driver_stage()
    world.node["metadata"]["creationTimestamp"] = encode(world.now)
    assert refuse(world, driver, HIDDEN) == ("unknown", "GpuNotInjected")
    assert "spec.startupGrace" in world.status["findings"][0]["fix"]
    assert refuse(world.wait(minutes=15), driver, HIDDEN) == ("false", "GpuNotInjected")
    assert "spec.gpuAccess" not in world.status["findings"][0]["fix"]


def test_a_second_refusal_taints_the_node(driver_stage):
    world, driver = World(taint={"enabled": True}), driver_stage("lost-gpu")
    world.config = CONFIG.model_copy(update={"may_taint": True})
    refuse(world, driver, HIDDEN)
    assert world.taints == []
    refuse(world, driver, HIDDEN)
    assert world.taints == ["gpuvet.dev/failed"]


@pytest.mark.parametrize("name", ["no module", "no UVM", "no library", "hidden"])
def test_a_node_that_is_starting_does_not_fail_for_its_set_up(world, measured, driver_stage, name):
    message, reason, *_ = REFUSALS[name]
    world.run(measured("healthy")).reboot()
    assert refuse(world, driver_stage(), message) == ("unknown", reason)


@pytest.mark.parametrize(
    "message",
    [
        f"{HANDLE}Unknown Error",
        DETECTION,
        HIDDEN,
        f"{NVML}Unknown Error",
        f"{HOOK}initialization error: driver rpc error: timed out",
        INJECTING + NO_FILE.format("nvidia3"),
    ],
    ids=lambda message: message[-40:],
)
def test_the_driver_stage_names_the_gpu_that_left_the_bus(world, driver_stage, message):
    driver = driver_stage("lost-gpu")
    card = driver.facts.kernel.pci_gpus[3]
    assert refuse(world, driver, message) == ("false", "GpuLost")
    assert named(world) == [{"index": 3, "name": card.name, "uuid": card.uuid, "pciAddress": card.address}]


@pytest.mark.parametrize(
    ("others", "address"),
    [
        ({}, "0000:44:00.0"),
        ({1: {"excluded": True}}, "0000:52:00.0"),
        ({1: {"vfio": True}}, "0000:52:00.0"),
        ({1: {"init_fails": True}}, None),
    ],
    ids=str,
)
def test_an_index_is_nvmls_and_never_names_the_wrong_card(world, driver_stage, others, address):
    refuse(world, driver_stage(gpus={"at": others}), f"{HANDLE}Unknown Error")
    assert [(gpu["index"], gpu.get("pciAddress")) for gpu in named(world)] == [(3, address)]


@pytest.mark.parametrize(("log", "address"), [(True, "0000:44:00.0"), (False, None)])
def test_facts_too_long_for_a_termination_message_come_from_the_log(world, driver_stage, log, address):
    driver = driver_stage(gpus={"count": 16})
    assert refuse(world, driver, f"{HANDLE}Unknown Error", log) == ("false", "GpuLost")
    assert [(gpu["index"], gpu.get("pciAddress")) for gpu in named(world)] == [(3, address)]


@pytest.mark.parametrize(
    ("profile", "message"),
    [
        ("healthy", f"{HOOK}initialization error: driver rpc error: timed out"),
        ("healthy", f"{GENERATING}failed to get device handle from UUID: Not Found"),
        ("healthy", f"{GENERATING}error getting MIG device handle at index '2': Unknown Error"),
        ("healthy", f"{HOOK}device error: GPU-23a1320e-7dad-e76a-1d08-50ac3be37cbc: unknown device"),
        ("healthy", f"{HOOK}ldcache error: process /sbin/ldconfig.real terminated with signal 9"),
        ("healthy", 'error mounting "/var/lib/kubelet/pods/1/volumes/10_nvidia.json": no such file'),
        ("healthy", f"{INJECTING}unresolvable CDI devices example.com/nic=0"),
        ("healthy", f"{HOOK}requirement error: unsatisfied condition: cuda>=13.0: unknown"),
        ("lost-gpu", 'exec: "python3": executable file not found in $PATH: unknown error'),
        ("lost-gpu", NO_FILE.format("infiniband/uverbs0")),
    ],
)
def test_a_refusal_that_shows_no_fault_of_a_gpu_fails_no_node(world, driver_stage, profile, message):
    assert refuse(world, driver_stage(profile), message) == ("unknown", "PodNotStarted")


def test_the_runtimes_index_is_never_given_to_another_card(world, driver_stage):
    refuse(world, driver_stage(gpus={"at": {5: {"lost": True}}}), f"{HANDLE}Unknown Error")
    assert [(gpu["index"], gpu["pciAddress"]) for gpu in named(world)] == [
        (3, "0000:44:00.0"),
        (5, "0000:60:00.0"),
    ]


def test_a_host_whose_gpus_all_went_to_virtual_machines_does_not_fail(world, driver_stage):
    driver = driver_stage(gpus={"vfio": True})
    assert refuse(world, driver, f"{NVML}No supported GPUs were found") == ("unknown", "PodNotStarted")


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        ('failed to get sandbox runtime: no runtime for "nvidia" is configured', "RuntimeNotConfigured"),
        ("failed to find runtime handler nvidia from runtime list map[runc:0xc0]", "RuntimeNotConfigured"),
        ('pod rejected: RuntimeClass "nvidia" not found', "RuntimeNotConfigured"),
        ("failed to inject CDI devices: unresolvable CDI devices nvidia.com/gpu=all", "RuntimeNotConfigured"),
        ("initialization error: nvml error: driver not loaded: unknown", "DriverNotLoaded"),
        ("x" * 3000 + " nvml error: driver/library version mismatch: unknown", "DriverLibraryMismatch"),
        ("crun: cannot stat `/lib64/libEGL_nvidia.so.550.54.14`: No such file or directory", "StaleCdiSpec"),
        (f"{HOOK}mount error: failed to add device rules: no such file", "DeviceAccessDenied"),
        ("open /run/nvidia-persistenced/socket: no such file or directory", "RuntimeNotConfigured"),
        ("open /lib/firmware/nvidia/550.54.15/gsp_ga10x.bin: no such file or directory", "StaleCdiSpec"),
        ("unresolvable CDI devices k8s.device-plugin.nvidia.com/gpu=GPU-1", "RuntimeNotConfigured"),
        ("unresolvable CDI devices example.com/nic=0, nvidia.com/gpu=0", "RuntimeNotConfigured"),
        ("unknown or invalid runtime name: nvidia", "RuntimeNotConfigured"),
        ('exec: "python3": executable file not found in $PATH', None),
        ("failed to setup network for sandbox", None),
        ("", None),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_runtimes_refusal(message, reason):
    finding = refusal_finding(message)
    assert (finding and finding.reason) == reason
    assert finding is None or message[-20:] in finding.message


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (f"{HOOK}requirement error: unsatisfied condition: cuda>=12.8", "RequirementNotMet"),
        (f"{HOOK}error while loading shared libraries: libnvidia-container.so.1: cannot open", None),
        (f"{HOOK}detection error: nvml error: function not found", None),
        ("/usr/bin/nvidia-container-runtime-hook: /lib64/libc.so.6: version `GLIBC_2.34' not found", None),
        ("fork/exec /usr/bin/nvidia-container-runtime-hook: exec format error", None),
    ],
)
def test_a_broken_hook_on_the_host_is_not_the_images_fault(message, reason):
    found = refusal_finding(message, of_image=True)
    assert (found and found.reason) == reason
