"""What the image itself starts: the search of its files, and the second run that records its command."""

import platform

import pytest
from forge import elf, fatbin

from gpuvet.model.facts import Facts
from gpuvet.pod.workload.survey import survey
from gpuvet.rules.workload_files import survey_findings
from gpuvet_lab.small_images import Link, app, cuda_program, runtime

pytestmark = pytest.mark.nvidia

ON_550 = {"driver": {"version": "550.54.15"}, "gpus": {"model": "l4", "count": 1}}


def learnt(box, *command):
    asked = box.validate(mayAsk=True, steps={"never": "app exit 1"})
    assert (asked.headline, asked.step) == ("Unknown: NothingToJudge", None)
    return box.validate(**box.record(asked.cause.evidence["covers"], *command))


def test_the_only_cuda_program_decides_wherever_it_lies_though_the_command_is_unknown(container, bare):
    result = container(bare.plus(cuda_program("13.0", "/var/odd/place")), **ON_550).validate()
    assert (result.headline, "/var/odd/place/app" in result.cause.message) == ("Failed: DriverTooOld", True)


def test_where_every_program_suits_the_node_one_run_is_enough(container, bare):
    result = container(bare.plus(cuda_program("12.9", "/srv")), **ON_550).validate(mayAsk=True)
    assert "the CUDA code found in it (/srv/app" in result.basis


def test_a_volume_is_not_the_images_and_a_pass_with_no_cuda_code_says_so(container, bare):
    result = container(bare.plus(cuda_program("13.0", "/volume")), **ON_550).validate(mayAsk=True)
    assert result.basis.startswith("The pass rests only on a kernel that ran in the image. No GPU code")


def test_the_recorded_command_decides_between_programs_and_none_of_them_runs(container, bare, portable):
    files = cuda_program("13.0", "/new") | cuda_program("12.9", "/old")
    files |= {"/bin/tini": portable / "gpuvet", "/bin/sh": Link("app")}  # a static program, and a dynamic
    files |= {"/start.sh": '#!/bin/sh\ncd /new && exec ./app "$@"\n'}
    box = container(bare.plus(files), **ON_550)
    covers = box.validate(mayAsk=True).cause.evidence["covers"]
    assert [path.rpartition("/")[2][:4] for path in covers["files"]] == ["tini", "ld-l"]

    failed = box.validate(**box.record(covers, "/start.sh", "say", "ran"))
    assert (failed.headline, "/new/app needs" in failed.cause.message) == ("Failed: DriverTooOld", True)
    passed = box.validate(**box.record(covers, "/bin/tini", "--", "/old/app", "say", "ran"))
    assert (passed.told[0], "what its command starts (/old/app)" in passed.basis) == (
        "warning DriverTooOld",
        True,
    )


def test_a_sample_matters_only_if_it_is_what_the_image_starts(container, bare):
    samples = "/usr/local/cuda/extras/demo_suite"
    box = container(bare.plus(cuda_program("13.0", samples) | cuda_program("12.9", "/srv")), **ON_550)
    assert box.validate().headline == "Passed"
    assert learnt(box, f"{samples}/app").headline == "Failed: DriverTooOld"


def test_a_library_off_the_loaders_path_is_missed_by_the_command(container, bare):
    files = cuda_program("12.9", "/srv")
    files["/opt/lib/libcudart.so.12"] = files.pop("/srv/libcudart.so.12")
    assert learnt(container(bare.plus(files), **ON_550), "/srv/app").headline == "Failed: MissingLibrary"


def test_the_python_that_the_command_activates_decides(container, bare, tmp_path):
    def environment(top, cuda):
        site, library = f"{top}/lib/python3.12/site-packages", tmp_path / cuda
        library.write_bytes(elf(fatbin("sm_80"), needed=[f"libcudart.so.{cuda[:2]}"], cpu=platform.machine()))
        files = {f"{top}/pyvenv.cfg": "", f"{top}/bin/python": Link("/bin/python3.12")}
        return files | {f"{site}/torch/lib/libtorch_cuda.so": library} | runtime(cuda, f"{site}/torch/lib")

    files = (
        environment("/new", "13.0")
        | environment("/old", "12.9")
        | {"/bin/python3.12": app(), "/bin/sh": app()}
    )
    box = container(bare.plus(files), **ON_550)
    assert learnt(box, "sh", "-c", ". /new/bin/activate; python train.py").headline == "Failed: DriverTooOld"
    assert "what its command starts (torch" in learnt(box, "/old/bin/python").basis


def test_a_pytorch_without_cuda_and_a_listed_path_without_any_give_no_pass(container, bare):
    box = container(
        bare.plus({"/usr/lib/python3.12/site-packages/torch/lib/libtorch_cpu.so": app()}), **ON_550
    )
    result = box.validate(mayAsk=True, inspect=["/bin/app"])
    assert result.told == ["warning NothingToJudge"] * 2
    assert "CPU-only" in result.findings[1].message


def test_no_second_run_is_asked_for_if_a_program_could_escape_the_recorder(container, bare):
    box = container(bare.plus(cuda_program("13.0", "/srv") | {"/unlisted/app": app()}), **ON_550)
    (box.root / "unlisted").chmod(0o711)
    assert box.validate(mayAsk=True).headline == "Failed: DriverTooOld"


def test_files_that_are_not_read_in_time_give_no_pass():
    late = survey(None, Facts(), {}, 0, may_ask=True)
    (found,) = survey_findings(late, named=False)
    assert (found.verdict, found.reason, late.covers) == ("Unknown", "Timeout", None)
