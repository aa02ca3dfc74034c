"""The image's CUDA runtimes and programs, which are NVIDIA's real libcudart and programs linked to it."""

import pytest

from gpuvet_lab.small_images import app, compat_libcuda, cuda_program, runtime

pytestmark = pytest.mark.nvidia

ON_550 = {"driver": {"version": "550.54.15"}, "gpus": {"model": "l4", "count": 1}}
TOOLKIT = "/usr/local/cuda/lib64"
WHEEL = "/opt/venv/lib/python3.12/site-packages/nvidia/cuda_runtime/lib"
VENV = {"PATH": "/opt/venv/bin:/bin"}


@pytest.mark.parametrize(
    ("folder", "env"), [(TOOLKIT, {}), ("/opt/lib", {"LD_LIBRARY_PATH": "/opt/lib"}), (WHEEL, VENV)]
)
def test_the_images_only_runtime_decides_though_the_kernel_passes(container, bare, folder, env):
    result = container(bare.plus(runtime("13.0", folder), **env), **ON_550).validate(steps={"any": "app"})
    assert (result.told, result.step, result.contexts) == (["error DriverTooOld"], None, [0])
    assert result.cause.evidence["path"].startswith(folder)


def test_a_toolkit_that_nothing_uses_fails_nothing(container, bare):
    image = bare.plus(runtime("13.0", TOOLKIT) | runtime("12.9", WHEEL) | cuda_program("12.9", "/srv"))
    box = container(image.plus({"/opt/venv/bin/python": app()}), **ON_550)
    for result in (box.validate(steps={"try": "/opt/venv/bin/python"}), box.validate(inspect=["/srv"])):
        assert (result.headline, "/srv/app" in result.basis) == ("Passed", True)


def test_a_working_compat_library_raises_the_cuda_level(container, bare):
    node = {"driver": {"version": "535.104.05"}, "gpus": {"model": "a100", "count": 1}}
    result = container(bare.plus(compat_libcuda() | runtime("13.0", TOOLKIT)), **node).validate()
    assert (result.headline, result.cause.evidence["support"]) == ("Passed", "Forward")


def test_a_working_compat_library_is_named_even_in_an_image_with_no_cuda_code(container, bare):
    result = container(bare.plus(compat_libcuda()), **ON_550).validate()
    assert (result.headline, result.cause.evidence["support"]) == ("Passed", "Forward")


def test_a_requirement_that_the_runtime_let_through_only_warns(container):
    result = container(**ON_550).validate(env={"NVIDIA_REQUIRE_CUDA": "cuda>=13.0"})
    assert (result.headline, result.told) == ("Passed", ["warning RequirementNotMet"])


def test_listed_paths(container, bare):
    box = container(bare.plus(cuda_program("13.0", "/srv") | {"/run.sh": "#!/bin/sh\n"}), **ON_550)
    result = box.validate(inspect=["/srv/app", "/gone", "/lost", "/run.sh"])
    assert result.told == ["error DriverTooOld", *["error MissingPath"] * 2, "warning UnreadableFile"]
    assert "it is a script" in result.findings[-1].message


def test_a_steps_program_is_judged_and_holds_back_no_earlier_step(container, bare):
    box = container(bare.plus(cuda_program("13.0", "/srv")), **ON_550)
    result = box.validate(steps={"load": "/srv/app", "start": "/srv/app exit 1"})
    assert (result.told, result.step) == (["error DriverTooOld", "error CommandFailed"], "start")
    result = box.validate(steps={"load": "/srv/app"})
    assert (result.told, result.step) == (["error DriverTooOld"], None)


def test_a_library_that_an_earlier_step_supplies_is_not_missing(container, bare):
    files = cuda_program("12.9", "/srv")
    files["/kept"] = files.pop("/srv/libcudart.so.12")
    box = container(bare.plus(files, LD_LIBRARY_PATH="/scratch"), **ON_550)
    result = box.validate(steps={"load": "/srv/app"})
    assert (result.headline, result.step) == ("Failed: MissingLibrary", "load")
    steps = {"fetch": "app copy /kept /scratch/libcudart.so.12", "load": "/srv/app"}
    assert box.validate(steps=steps).headline == "Passed"
