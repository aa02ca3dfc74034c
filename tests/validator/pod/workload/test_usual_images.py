"""The habits of images as people build them: NGC's, vLLM's, PyTorch's, conda's, and those with a USER."""

import platform

import pytest
from forge import elf, fatbin

from gpuvet_lab.small_images import Link, app, idle_compat_libcuda, runtime

pytestmark = pytest.mark.nvidia

COMPAT, TOOLKIT = "/usr/local/cuda/compat", "/usr/local/cuda/lib64"
SITE = "lib/python3.12/site-packages"
USE = {"use": "app cuda libcuda.so.1"}


def node(driver="550.54.15", model="l4"):
    return {"driver": {"version": driver}, "gpus": {"model": model, "count": 1}}


@pytest.mark.parametrize(
    ("on", "told"),
    [
        (node(), ["info RequirementMet"]),
        (node(model="rtx-4090"), ["error DriverTooOld"]),
        (node("580.95.05"), []),
    ],
    ids=["needed", "refused", "outdated"],
)
def test_ngc_takes_its_compat_library_only_where_that_works(container, bare, on, told):
    files = idle_compat_libcuda(f"{COMPAT}/lib.real") | runtime("13.0", TOOLKIT)
    image = bare.plus(files, _CUDA_COMPAT_PATH=COMPAT, LD_LIBRARY_PATH=f"{COMPAT}/lib")
    assert container(image, **on).validate(steps=USE).told == told


def test_vllm_takes_its_compat_library_wherever_it_is_told_to(container, bare):
    image = bare.plus(idle_compat_libcuda("/usr/local/cuda-13.0/compat") | runtime("13.0", TOOLKIT))
    box, on = container(image, **node()), {"VLLM_ENABLE_CUDA_COMPATIBILITY": "1"}
    assert (box.validate().headline, box.validate(env=on).headline) == ("Failed: DriverTooOld", "Passed")
    refused = container(image, **node(model="rtx-4090")).validate(env=on)
    assert refused.headline == "Failed: ForwardCompatUnsupported"
    assert "VLLM_ENABLE_CUDA_COMPATIBILITY" in refused.cause.fix


@pytest.mark.parametrize(
    ("cuda", "target", "headline"),
    [
        ("13.0", "sm_80", "Failed: DriverTooOld"),
        ("12.9", "sm_90", "Failed: NoKernelImage"),
        ("12.9", "sm_80", "Passed"),
    ],
)
def test_pytorch_decides_over_the_toolkit_of_its_base_image(
    container, bare, tmp_path, cuda, target, headline
):
    needed = [f"libcudart.so.{cuda[:2]}", "libcudnn.so.9"]  # which torch loads by hand
    (tmp_path / "torch").write_bytes(elf(fatbin(target), needed=needed, cpu=platform.machine()))
    files = runtime("12.9", TOOLKIT) | {f"/usr/local/{SITE}/torch/lib/libtorch_cuda.so": tmp_path / "torch"}
    assert container(bare.plus(files), **node()).validate().headline == headline


@pytest.mark.parametrize("folder", ["/opt/conda/envs/app/lib", f"/.venv/{SITE}/nvidia/cuda_runtime/lib"])
def test_an_environment_that_only_the_entrypoint_activates(container, bare, folder):
    image = bare.plus(runtime("13.0", TOOLKIT) | runtime("12.9", folder), PATH="/opt/conda/condabin:/bin")
    assert container(image, **node()).validate().headline == "Passed"


def test_what_only_the_images_own_user_may_do_fails_nothing(container, bare):
    files = {"/root/uv/bin/python": app(), "/opt/venv/bin/python": Link("/root/uv/bin/python")}
    box = container(bare.plus(files | runtime("12.9", "/root/uv/lib"), PATH="/opt/venv/bin:/bin"), **node())
    write = {"write": "app copy /etc/ld.so.conf /opt/out"}
    assert box.validate(steps={"plain": "app exit 1"}).headline == "Failed: CommandFailed"
    assert box.validate(steps=write, usualUser=True).headline == "Failed: CommandFailed"
    (box.root / "root").chmod(0o700)
    lost = ["app", "warn", "ModuleNotFoundError: No module named 'torch'", "exit", "1"]
    for result in (
        box.validate(steps=write),
        box.validate(steps={"start": "python"}),
        box.validate(steps={"import": lost}, env={"PATH": "/root/.local/bin:/bin"}),
        box.validate(inspect=["/root/uv"]),
        box.validate(env={"PATH": "/root/uv/bin"}),
        box.validate(),
    ):
        assert (result.headline, "runAsUser" in result.cause.fix) == ("Unknown: UnreadableFile", True)


def test_steps_keep_the_packages_of_the_images_user_and_get_a_place_to_write(container, bare):
    image = bare.plus({f"/home/app/.local/{SITE}/x.py": ""}, PATH="/home/app/.local/bin:/bin")
    result = container(image, **node()).validate(steps={"look": "app env PYTHONUSERBASE env TMPDIR exit 1"})
    assert result.tail == ["PYTHONUSERBASE=/home/app/.local", "TMPDIR=/scratch/tmp"]


def test_a_preload_that_the_loader_skips_is_not_the_cause(container, bare):
    box = container(bare.plus({}, LD_PRELOAD="/usr/lib/libtcmalloc.so.4"), **node())
    result = box.validate(steps=USE | {"fail": "app exit 1"})
    assert (result.headline, result.step) == ("Failed: CommandFailed", "fail")
