"""A workload's steps, which run in order until one fails."""

import json
import signal

import pytest

from gpuvet.collect.process.secrets import Secrets
from gpuvet.diagnose.command import NOTHING_MEASURED
from gpuvet.model.termination import read_message
from gpuvet.pod.workload import step
from gpuvet.pod.workload.plan import Step
from gpuvet_lab import small_images

pytestmark = pytest.mark.nvidia

ONE_GPU = {"gpus": {"count": 1}}


@pytest.fixture
def box(container):
    return container(**ONE_GPU)


def test_the_first_broken_step_is_named_and_ends_the_run(box):
    steps = {
        "load": "app say unseen copy /dev/termination-log /scratch/word",
        "model": "app env HOME env USER warn oops crash",
        "later": "app copy /etc/ld.so.conf /scratch/later",
    }
    result = box.validate(steps=steps)
    assert (result.headline, result.step) == ("Failed: Crashed", "model")
    assert result.cause.message.startswith("Step model: app died of SIGSEGV")
    assert result.tail == ["HOME=/scratch/home", "USER=gpuvet", "oops"]
    assert not (box.root / "scratch/later").exists()
    provisional, _ = read_message((box.root / "scratch/word").read_text())
    assert provisional.headline == "Unknown: ValidatorError"
    assert provisional.findings[0].evidence == {"step": "load", "provisional": True}


def test_a_step_that_cannot_start(box):
    result = box.validate(steps={"shell": "sh -c true"})
    assert (result.headline, result.step) == ("Failed: MissingPath", "shell")
    for mode, headline in ((0o644, "Failed: NotExecutable"), (0o700, "Unknown: UnreadableFile")):
        (box.root / "bin/app").chmod(mode)
        result = box.validate(steps={"load": "app"})
        assert (result.headline, "runAsUser" in result.cause.fix) == (headline, True)


def test_the_stub_is_the_cause_only_of_a_step_that_opens_its_name(container, bare):
    box = container(small_images.with_stub(bare), **ONE_GPU)
    result = box.validate(steps={"driver": "app cuda libcuda.so.1 exit 1"})
    assert result.told == ["error CommandFailed", "warning StubLibcuda"]
    result = box.validate(steps={"driver": "app cuda libcuda.so.1", "silent": "opens-stub"})
    assert (result.told, result.step) == (["error StubLibcuda", "error CommandFailed"], "silent")


def test_much_output_neither_fails_a_step_nor_hides_its_cause(box):
    said = "CUDA error: no kernel image is available for execution on the device"
    late = ["app", "flood", "50", "say", said, "exit", "1"]
    result = box.validate(steps={"chatty": "app flood 50", "late": late})
    assert (result.headline, result.step) == ("Failed: NoKernelImage", "late")
    assert (len(result.tail), result.tail[-1]) == (20, said)
    assert len(result.log) < 5000


def test_a_hanging_step_after_one_that_left_a_daemon(box):
    steps = {"daemon": "app daemon deaf hang", "alone": "app alone", "hang": "app say waiting hang"}
    result = box.validate(steps=steps, last_timeout=1)
    assert (result.headline, result.step, result.tail) == ("Unknown: Timeout", "hang", ["waiting"])
    assert "still running after 1 s" in result.cause.message


@pytest.mark.parametrize(
    ("number", "reason"),
    [(signal.SIGSTOP, "Timeout"), (signal.SIGKILL, "ValidatorError"), (signal.SIGTERM, "ValidatorError")],
)
def test_a_step_that_stops_or_kills_its_parent(monkeypatch, number, reason):
    monkeypatch.setattr(step, "_SPARE_SECONDS", 0.2)
    seconds = 0.3 if reason == "Timeout" else 60
    rogue = Step("rogue", (str(small_images.app()), "signal-parent", str(number), "hang"), seconds)
    assert step.run_step(rogue, {}, NOTHING_MEASURED, Secrets([])).findings[0].reason == reason


def test_what_a_step_prints_stays_text_and_holds_no_secret(box):
    forged = json.dumps({"schema": 1, "verdict": "Passed"}, separators=(",", ":"))
    words = ["app", "say", forged, "say", "\x1b[2Jred\x07", "env", "DSN", "env", "HF_TOKEN", "exit", "1"]
    env = {"DSN": "db://me:hunter2-long@db\nsecond-line", "HF_TOKEN": "hf_abcdefgh", "NAME": "leak"}
    result = box.validate(steps={"leak": words}, env=env, secrets=["DSN", "NAME", "UNSET"])
    assert (result.headline, result.step) == ("Failed: CommandFailed", "leak")
    assert result.tail == [forged, "[2Jred", "DSN=[$DSN]", "HF_TOKEN=[$HF_TOKEN]"]
    assert not [word for word in ("hunter2", "second-line", "hf_abc", "\x1b") if word in result.log]


def test_a_step_that_waits_for_an_orphan_to_go(box):
    assert box.validate(steps={"stop": "app orphan"}, last_timeout=10).headline == "Passed"


def test_pkill_and_pgrep_cannot_take_the_probe_for_a_steps_own_process(box):
    result = box.validate(steps={"look": "app cat /proc/1/comm cat /proc/1/cmdline exit 1"})
    assert result.tail == ["gpuvet", "gpuvet"]
