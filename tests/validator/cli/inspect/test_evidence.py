"""Which CUDA a file needs, however it is linked; and Unknown where the evidence is absent or disagrees."""

import pytest
from forge import elf, fatbin, static_runtime, wheel, write
from inspecting import inspect, needs, outcome

NAMES_OF_12, NAMES_OF_13 = b"cudaStreamGetId\0", b"cudaStreamGetId\0cudaMemDiscardBatchAsync\0"


def verdicts(path, *drivers):
    return [inspect(path, "--driver", driver)["reason"] for driver in drivers]


@pytest.mark.parametrize(
    ("runtime", "version"),
    [
        (static_runtime(13000, names=NAMES_OF_13, apart=3 << 20), "13.0"),
        (static_runtime(12090, names=NAMES_OF_13), "12.9"),  # the program's own table of newer functions
        (static_runtime(10020), "10.2"),
        (static_runtime(14010, names=NAMES_OF_13), "14.1"),
        (static_runtime(0, names=NAMES_OF_12, apart=3 << 20), "12"),
    ],
)
def test_a_static_runtime_is_found_wherever_its_strings_lie(app, runtime, version):
    assert needs(inspect(app(**runtime), "--driver", "580"))["cudaRuntime"] == version


def test_copies_of_the_runtimes_texts_are_no_runtime(app):
    texts = b"CUDA driver version is insufficient for CUDA runtime version\0" + NAMES_OF_13
    assert verdicts(app(rodata=texts), "550", "580") == ["NothingToJudge"] * 2


@pytest.mark.parametrize(
    ("options", "on_470_550_580"),
    [
        ({"rodata": b"libcudart.so.13\0"}, ["DriverTooOld", "DriverTooOld", None]),
        ({"rodata": b"libcublas.so.12\0"}, ["DriverTooOld", None, None]),
        ({"rodata": b"libcudart.so.13\0libcudart.so.12\0"}, ["DriverTooOld", "NothingToJudge", None]),
        ({"rodata": b"libcudart.so\0"}, ["NothingToJudge"] * 3),
        ({"needed": ["libcuda.so.1"]}, ["NothingToJudge"] * 3),
        (static_runtime(0), ["NothingToJudge"] * 3),
    ],
)
def test_a_runtime_that_is_opened_by_name(app, options, on_470_550_580):
    assert verdicts(app(**options), "470", "550", "580") == on_470_550_580


@pytest.mark.parametrize(
    ("code", "on_470_550_580"),
    [
        (fatbin("sm_80", toolkit="11.8"), [None, None, None]),
        (fatbin("sm_80", toolkit="12.9"), ["DriverTooOld", None, None]),
        (fatbin("sm_80", toolkit="13.0"), ["DriverTooOld", "DriverTooOld", None]),
        (fatbin("sm_80", "compute_80", toolkit=None, isa="9.1"), ["DriverTooOld", "DriverTooOld", None]),
        (fatbin("sm_120", toolkit="13.0"), ["DriverTooOld", "NothingToJudge", None]),  # or else 12.8
        (fatbin("sm_80", toolkit=None), ["NothingToJudge"] * 3),
    ],
)
def test_fatbins_tell_their_toolkit(app, code, on_470_550_580):
    assert verdicts(app(code), "470", "550", "580") == on_470_550_580


def test_a_few_fatbins_of_a_newer_toolkit_do_not_decide(app):
    program = app(*[fatbin("sm_80", toolkit="12.4")] * 5, fatbin("sm_80", toolkit="13.0"))
    assert verdicts(program, "550") == [None]


@pytest.mark.parametrize(
    ("about", "on_550"),
    [
        ({"name": "demo-cu13"}, "DriverTooOld"),
        ({"name": "demo-cuda13x"}, "DriverTooOld"),
        ({"version": "2.9.0+cu130"}, "DriverTooOld"),
        ({"version": "2.6.0+cu126"}, None),
        ({"requires": ["nvidia-cublas-cu12>=12.1; platform_system == 'Linux'"]}, None),
        ({"requires": ["cuda-toolkit[cudart]==13.*"]}, "DriverTooOld"),
        ({"requires": ["nvidia-cuda-runtime<14,>=13.0"]}, "DriverTooOld"),
        ({"requires": ["nvidia-cuda-runtime~=13.0; extra == 'cuda'"]}, "DriverTooOld"),
        ({"requires": [f"cuda-toolkit=={n}.*; extra == 'cu{n}'" for n in (12, 13)]}, "NothingToJudge"),
        ({"name": "demo-cu12", "requires": ["nvidia-nccl-cu13"]}, "NothingToJudge"),
        ({"name": "circuit13"}, "NothingToJudge"),
    ],
)
def test_a_packages_metadata(tmp_path, about, on_550):
    path = wheel(tmp_path / "a.whl", {"demo/_C.so": elf(fatbin("sm_80", toolkit=None))}, **about)
    assert verdicts(path, "550") == [on_550]


def test_evidence_that_disagrees_is_unknown_where_that_matters(tmp_path):
    path = wheel(tmp_path / "a.whl", {"a.so": elf(fatbin("sm_80", toolkit="13.0"))}, name="demo-cu12")
    assert verdicts(path, "470", "550", "580") == ["DriverTooOld", "NothingToJudge", None]
    message = inspect(path, "--driver", "550")["findings"][0]["message"]
    assert "belongs to demo-cu12 1 (CUDA 12), but also holds GPU code of that toolkit (CUDA 13)" in message


def test_a_linked_runtime_that_is_too_new_fails_whatever_the_name_says(tmp_path):
    path = wheel(tmp_path / "a.whl", {"a.so": elf(**static_runtime(13000))}, name="demo-cu12")
    assert verdicts(path, "550") == ["DriverTooOld"]


@pytest.mark.parametrize(("installed", "reason"), [(12, None), (13, "DriverTooOld")])
def test_of_several_names_the_installed_runtime_counts(tmp_path, installed, reason):
    name = f"libcudart.so.{installed}"
    write(tmp_path, {"a.so": elf(rodata=b"libcudart.so.13\0libcudart.so.12\0"), name: elf(soname=name)})
    assert verdicts(tmp_path, "550") == [reason]


def test_a_library_that_is_named_and_not_there_warns(app, tmp_path):
    program = app(fatbin("sm_80"), rodata=b"libcublas.so.11\0", runpath="$ORIGIN")
    assert outcome(inspect(program, "--driver", "550")) == "(MissingLibrary)"
    write(tmp_path, {"libcublas.so.11": elf()})
    assert outcome(inspect(program, "--driver", "550")) == ""


def test_a_linked_library_that_only_names_a_runtime_does_not_decide(app, tmp_path):
    write(tmp_path, {"libmpi.so": elf(rodata=b"libcudart.so.13\0")})
    assert verdicts(app(fatbin("sm_80"), needed=["libmpi.so"], runpath="$ORIGIN"), "550") == [None]
    assert verdicts(app(needed=["libmpi.so"], runpath="$ORIGIN"), "550") == ["DriverTooOld"]
