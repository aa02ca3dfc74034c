"""The libcuda checks and the kernel, in an image with no shell and no Python."""

import pytest
from machines import fault

from gpuvet_lab import small_images
from gpuvet_lab.sim import load_profile
from gpuvet_lab.small_images import Link

pytestmark = pytest.mark.nvidia

BUSY = {"used_mib": 9000, "utilization": 90}
USE_ALL = {"use": "app cuda libcuda.so.1"}


def test_one_kernel_for_each_model_and_the_nodes_own_faults_are_left_out(container):
    gpus = {"count": 4, "at": {0: {"wrong_element": 3}, 2: {"ecc_volatile": 2}, 3: {"model": "l4"}}}
    result = container(gpus=gpus).validate()
    assert (result.headline, result.told, sorted(result.contexts)) == ("Passed", [], [0, 1, 3])


@pytest.mark.parametrize(
    ("profile", "reason"),
    [
        ("no-uvm", "UvmUnavailable"),
        ("access-denied", "DeviceAccessDenied"),
    ],
)
def test_a_node_that_has_broken_since_gives_no_verdict(container, profile, reason):
    result = container(base=profile).validate(steps=USE_ALL)
    assert (result.headline, result.step) == ("Unknown: ValidatorError", None)
    assert result.cause.evidence["nodeReason"] == reason


def test_a_kernel_that_fails_on_every_gpu_fails_the_image(container):
    result = container(**fault("cuLaunchKernel", "return", code=700)).validate(steps=USE_ALL)
    assert (result.headline, sorted(result.contexts)) == ("Failed: ComputeFailed", [0, 1, 2])


def test_no_step_gets_at_a_busy_gpu_and_the_images_choice_and_order_stand(container):
    node = {"gpus": {"at": {2: BUSY}}}
    box, uuids = container(**node), [gpu.uuid for gpu in load_profile("healthy", node).gpus.each()]
    steps = {"use": "app cuda libcuda.so.1 env CUDA_VISIBLE_DEVICES exit 1"}
    result = box.validate(steps=steps, env={"CUDA_VISIBLE_DEVICES": "2,5,1"})
    assert (result.contexts, result.tail) == ([5, 5, 1], [f"CUDA_VISIBLE_DEVICES={uuids[5]},{uuids[1]}"])
    assert box.validate(steps=steps, env={"CUDA_VISIBLE_DEVICES": "5,1"}).tail == ["CUDA_VISIBLE_DEVICES=5,1"]
    assert box.validate(env={"CUDA_VISIBLE_DEVICES": ""}).headline == "Failed: DevicesHidden"


def test_with_no_idle_gpu_no_step_runs_and_the_image_can_still_fail(container, bare):
    box = container(base="busy")
    result = box.validate(steps=USE_ALL)
    assert (result.headline, result.step, result.contexts) == ("Unknown: GpuBusy", None, [])
    result = box.validate("--include-busy", steps=USE_ALL)
    assert (result.headline, result.contexts) == ("Passed", [0, *range(8)])
    result = container(bare.plus(small_images.compat_libcuda()), base="busy").validate(inspect=["/absent"])
    assert result.told == ["error CompatLibcudaMismatch", "error MissingPath"]


def test_where_mig_instances_are_made_on_demand_a_gpu_with_none_is_passed_over(container):
    some = container(gpus={"model": "a100", "count": 2, "at": {0: {"mig": 0}}})
    result = some.validate("--mig-on-demand", steps=USE_ALL)
    assert (result.headline, set(result.contexts)) == ("Passed", {1})
    none = container(gpus={"model": "a100", "count": 2, "mig": 0})
    assert none.validate("--mig-on-demand", steps=USE_ALL).headline == "Unknown: NotAllGpusTested"
    assert none.validate().headline == "Unknown: ValidatorError"


def test_a_model_whose_gpus_are_all_busy_leaves_the_verdict_open(container):
    result = container(gpus={"count": 2, "at": {1: {"model": "l4", **BUSY}}}).validate(steps=USE_ALL)
    assert (result.headline, result.contexts) == ("Unknown: GpuBusy", [0, 0])


@pytest.mark.parametrize(
    ("then", "step"),
    [([], None), (["warn", "torch.OutOfMemoryError: CUDA out of memory.", "exit", "1"], "first")],
    ids=["between steps", "under a step"],
)
def test_a_gpu_that_a_workload_takes_meanwhile(container, then, step):
    described = "usr/local/nvidia/lib64/.simulated-node"
    box = container(gpus={"count": 1})
    (box.root / "busy").write_text((container(gpus={"count": 1, **BUSY}).root / described).read_text())
    (box.root / described).chmod(0o666)
    result = box.validate(steps={"first": ["app", "copy", "/busy", f"/{described}", *then]} | USE_ALL)
    assert (result.headline, result.step, result.contexts) == ("Unknown: GpuBusy", step, [0])


def test_a_garbled_plan_gives_no_verdict_and_a_lookup_does_nothing(container):
    box = container(gpus={"count": 1})
    done = box.start("--lookup")
    assert (done.returncode, done.stdout, (box.root / "dev/termination-log").read_text()) == (0, "", "")
    result = box.validate(inspect="/app")
    assert result.headline == "Unknown: ValidatorError"
    assert "plan.inspect should be list" in result.cause.message


def test_the_launcher_names_an_image_that_it_cannot_run_in(container, bare):
    def refusal(image):
        done = container(image, gpus={"count": 1}).start("--lookup")
        assert (done.returncode, done.stdout) == (3, "")
        return done.stderr

    musl, other = small_images.musl(), small_images.other_architecture()
    assert refusal(musl).startswith("gpuvet: UnsupportedImage: this system has musl")
    assert refusal(small_images.Image({"/app": "static"})).startswith("gpuvet: UnsupportedImage: ")
    assert refusal(other).startswith("gpuvet: WrongArchitecture: ")
    # Alpine's libc6-compat gives musl the name of glibc's loader.
    glibc = next(path for path in bare.files if "ld-linux" in path).removeprefix("/usr")
    posing = musl.plus({glibc: Link(next(iter(musl.files)))})
    assert refusal(posing).startswith("gpuvet: UnsupportedImage: this system has musl")
    # A cross compiler brings the other's loader.
    both = bare.plus({f"/usr{path}": file for path, file in other.files.items()})
    assert container(both, gpus={"count": 1}).start("--lookup").returncode == 0
