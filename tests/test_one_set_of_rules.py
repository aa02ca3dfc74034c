"""A situation gets one reason and one fix, whether it is met as a machine, as files, as a log or as a pod."""

import sys
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from forge import elf, write
from inspecting import inspect
from machines import check, machine_in
from validator.collect.logs.logs import ERROR_35, ERROR_804, VECTOR_ADD, report_on, smi
from world import STAGES, World, ended

from gpuvet.cli.parse import parse_gpu
from gpuvet.model.facts import Facts, Model
from gpuvet.nvidia.gpus import CARDS
from gpuvet.nvidia.releases import branch_cuda
from gpuvet.rules.machines import machine_of

NO_DEVICE = VECTOR_ADD.format("no CUDA-capable device is detected")
NO_START = "RuntimeError: CUDA initialization failed\n"
VOLTA = {"driver": {"flavor": "proprietary"}, "gpus": {"model": "v100", "count": 1}}


@dataclass(frozen=True)
class Situation:
    reason: str
    profile: str
    printed: str  # by a program that fails there
    ways: str = "machine log pod"
    changes: dict = field(default_factory=dict)
    cuda: str | None = None  # of the toolkit that built the program, where that is the trouble


EVERY_WAY = "machine files log pod"
SITUATIONS = {
    "the stub is on the path": Situation(
        "StubLibcuda", "stub", VECTOR_ADD.format("CUDA driver is a stub library"), EVERY_WAY
    ),
    "a compat library on a GeForce": Situation(
        "ForwardCompatUnsupported", "forward-compat", ERROR_804, EVERY_WAY
    ),
    "a compat library older than the driver": Situation(
        "CompatLibcudaMismatch",
        "old-compat",
        VECTOR_ADD.format("system has unsupported display driver / cuda driver combination"),
        EVERY_WAY,
    ),
    # The module does not stay loaded, so a pod cannot learn the driver's version.
    "the driver has dropped the GPU": Situation(
        "GpuUnsupportedByDriver", "dropped-gpu", NO_DEVICE, "machine files log"
    ),
    "CUDA 13 on Volta": Situation("NoKernelImage", "healthy", NO_START, "machine files log", VOLTA, "13.2"),
    "CUDA 13 on driver 550": Situation(
        "DriverTooOld",
        "healthy",
        ERROR_35,
        "machine files log",
        {"driver": {"version": "550.54.15"}, "gpus": {"model": "l4", "count": 1}},
        "13.0",
    ),
    "a half-finished upgrade": Situation(
        "DriverLibraryMismatch",
        "library-mismatch",
        "Failed to initialize NVML: Driver/library version mismatch\n",
    ),
    "no module": Situation("DriverNotLoaded", "no-driver", "modprobe: FATAL: Module nvidia not found\n"),
    "nouveau": Situation("NouveauLoaded", "nouveau", "NVRM: GPU 0000:1a:00.0 is already bound to nouveau\n"),
    "the wrong kind of module": Situation("WrongModuleFlavor", "wrong-flavor", NO_DEVICE),
    "a GPU off the bus": Situation("GpuLost", "jit-cdi-lost-gpu", ""),
    "a GPU that needs a reset": Situation(
        "GpuResetRequired", "reset-required", "", changes={"gpus": {"at": {3: {"xids": [119]}}}}
    ),
    "no Fabric Manager": Situation(
        "FabricNotReady", "no-fabric", VECTOR_ADD.format("system not yet initialized")
    ),
    "no NVLSM": Situation(
        "FabricNotReady",
        "no-fabric",
        VECTOR_ADD.format("system not yet initialized"),
        changes={"gpus": {"model": "b200"}},
    ),
    "no UVM": Situation("UvmUnavailable", "no-uvm", "open /dev/nvidia-uvm: No such file or directory\n"),
    "a stale CDI specification": Situation("StaleCdiSpec", "stale-cdi", "", "log pod"),
}


def as_a_machine(situation, machine, folder):
    env = {}
    if situation.cuda:
        major, minor = map(int, situation.cuda.split("."))
        header = f"#define CUDA_VERSION {major * 1000 + minor * 10}\n".encode()
        home = write(machine.root / "usr/local/cuda", {"bin/nvcc": b"", "include/cuda.h": header})
        (home / "bin/nvcc").chmod(0o755)
        env = {"PATH": "/usr/local/cuda/bin", "CUDA_HOME": "", "CUDA_PATH": ""}
    return check(machine, "--all-gpus", env=env)["findings"][0]


def as_files(situation, machine, folder):
    profile, cublas = machine.profile, f"libcublas.so.{(situation.cuda or '11').partition('.')[0]}"
    files = {"app": elf(needed=[cublas], runpath="$ORIGIN"), cublas: elf(soname=cublas)}
    target = (f"--driver={profile.driver.version}", f"--gpu={profile.gpus.hardware.name}")
    own_folders = [path for path in machine.host_env["LD_LIBRARY_PATH"].split(":") if "/cuda/" in path]
    env = {"LD_LIBRARY_PATH": ":".join(own_folders)}
    return inspect(write(folder / "program", files) / "app", *target, env=env)["findings"][0]


def as_a_log(situation, machine, folder):
    """What people paste into an issue: the error, nvidia-smi, nvcc, the variables, `ls` and `dmesg`."""
    profile, path = machine.profile, machine.host_env["LD_LIBRARY_PATH"]
    parts = [situation.printed, machine.refusal or "", f"LD_LIBRARY_PATH={path}"]
    if profile.running_driver and profile.working_gpus:
        parts.append(
            smi(profile.gpus.hardware.name, profile.driver.version, branch_cuda(profile.driver.version))
        )
    elif profile.driver.version:
        parts.append(f"Driver Version: {profile.driver.version}")
    if situation.cuda:
        parts.append(f"Cuda compilation tools, release {situation.cuda}, V{situation.cuda}.51")
    parts += [
        str(file) for each in path.split(":") if "/cuda/" in each for file in sorted(Path(each).iterdir())
    ]
    parts.append((machine.root / "dev/kmsg").read_text())
    found = report_on("\n".join(parts)).findings[0]
    return {"reason": found.reason, "fix": found.fix}


def as_a_pod(situation, machine, folder):
    (machine.root / "dev/kmsg").unlink()
    world, states, places = World().settle(), [], (f"--facts={folder}/facts", f"--message={folder}/message")
    for stage in STAGES:
        if stage != "driver" and machine.refusal:
            states.append(ended(128, machine.refusal, "StartError"))
            break
        done = machine.run(sys.executable, "-m", "gpuvet.pod.stage", stage, f"--root={machine.root}", *places)
        states.append(ended(done.returncode, (folder / "message").read_text()))
        world.logs[stage] = done.stdout
        if done.returncode:
            break
    world.set_states(states, phase="Failed")
    return world.settle().status["findings"][0]


WAYS = {"machine": as_a_machine, "files": as_files, "log": as_a_log, "pod": as_a_pod}


@pytest.mark.parametrize("situation", SITUATIONS.values(), ids=SITUATIONS)
def test_every_way_in_gives_the_same_reason_and_fix(tmp_path_factory, situation):
    folder = tmp_path_factory.mktemp("s")
    machine = machine_in(folder, situation.profile, **situation.changes)
    found = {way: WAYS[way](situation, machine, folder) for way in situation.ways.split()}
    assert {way: each["reason"] for way, each in found.items()} == dict.fromkeys(found, situation.reason)
    fixes = {way: each["fix"] for way, each in found.items()}
    assert fixes == dict.fromkeys(found, fixes["log"])


@pytest.mark.parametrize("gpu", ["NVIDIA TITAN V", "Tesla V100-SXM2..."])
def test_cuda_13_is_never_advised_for_volta(gpu):
    text = smi(gpu, "580.95.05", "13.0") + "Cuda compilation tools, release 13.2, V13.2.51\n" + NO_START
    found = report_on(text).findings[0]
    assert (found.reason, found.fix.startswith("Rebuild with CUDA 12.9, for sm_70")) == (
        "NoKernelImage",
        True,
    )


@pytest.mark.parametrize("card", CARDS.values(), ids=lambda card: card.name)
def test_every_gpu_of_the_table_is_known_to_every_way_in(card):
    printed = f"NVIDIA {card.name}"
    in_logs = (smi(printed), f"GPU 0: {printed} (UUID: GPU-5b1d)", f"{printed} has failed")
    cards = [
        parse_gpu(card.name),
        *machine_of(Facts(models=(Model(printed, 1),))).cards,
        *(machine_of(report_on(text).facts).cards[0] for text in in_logs),
    ]
    assert [(each.compute_capability, each.brands[0]) for each in cards] == [
        (card.compute_capability, card.brands[0])
    ] * 5
