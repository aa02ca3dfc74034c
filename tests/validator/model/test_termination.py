import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuvet.model.codec import DecodeError
from gpuvet.model.facts import Facts, Kernel, Outcome, PciGpu, Target, VectorAddResult
from gpuvet.model.reasons import Reason, Verdict
from gpuvet.model.report import Check, Report, finding
from gpuvet.model.termination import (
    MESSAGE_LIMIT,
    gpus_of_machine,
    log_line,
    read_log,
    read_message,
    termination_message,
)

SMALL = Report(Verdict.FAILED, (finding(Check.DRIVER, Reason.DRIVER_NOT_LOADED, "No module.", pci=["a"]),))
MANY = tuple(VectorAddResult(Target(f"MIG-{n:036}", "H100", n // 7), Outcome.VERIFIED) for n in range(56))
LARGE = Report(Verdict.PASSED, (), Facts("580.95.05", "13.0", vectoradd=MANY))


def test_a_small_report_travels_whole():
    assert read_message(termination_message(SMALL)) == (SMALL, None)


def test_a_large_report_keeps_its_verdict_and_versions_and_is_whole_in_the_log():
    short, digest = read_message(termination_message(LARGE))
    assert short == Report(Verdict.PASSED, (), Facts("580.95.05", "13.0"))
    assert read_log(f"noise\n{log_line(SMALL)}\n{log_line(LARGE)}\nmore noise", digest) == LARGE
    assert read_log(log_line(LARGE)[:-1], digest) is None


@settings(deadline=None, derandomize=True, max_examples=60)
@given(st.lists(st.tuples(st.sampled_from('a"\\é😀'), st.integers(1, 3000)), min_size=1, max_size=30))
def test_the_verdict_always_fits(shapes):
    texts = [character * length for character, length in shapes]
    findings = tuple(finding(Check.LIBCUDA, Reason.STUB_LIBCUDA, t, fix=t, path=t) for t in texts)
    message = termination_message(Report(Verdict.FAILED, findings, LARGE.facts))
    assert len(message.encode()) <= MESSAGE_LIMIT
    report, _ = read_message(message)
    assert (report.verdict, report.reason) == (Verdict.FAILED, Reason.STUB_LIBCUDA)


def test_a_message_cut_anywhere_is_refused():
    message = termination_message(SMALL)
    for cut in range(1, len(message)):
        for part in (message[:cut], message[cut:]):
            with pytest.raises(DecodeError):
                read_message(part)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"schema": 2}, "schema 1"),
        ({"verdict": "Fine!"}, "report.verdict cannot be 'Fine!'"),
        ({"verdict": None}, "report.verdict should be str"),
        ({"findings": [{}]}, r"report.findings\[0\].check is missing"),
        ({"facts": {"driverVersion": 580}}, "report.facts.driverVersion should be str"),
    ],
)
def test_a_garbled_message_is_refused_by_field(change, words):
    with pytest.raises(DecodeError, match=words):
        read_message(json.dumps(SMALL.to_json() | change))


def test_deep_nesting_is_refused():
    with pytest.raises(DecodeError):
        read_message("[" * 100_000)


def test_fields_of_a_later_version_are_kept():
    later = SMALL.to_json() | {"later": 1, "facts": {"later": 2}}
    report, _ = read_message(json.dumps(later))
    assert (report.verdict, report.findings, report.to_json()) == (SMALL.verdict, SMALL.findings, later)


def test_a_shortened_report_still_names_the_machines_gpus_and_the_faulty_ones():
    uuids = tuple(f"GPU-{n:036}" for n in range(8))
    cards = tuple(PciGpu(f"0000:{n}:00.0", "2330", uuid=uuid) for n, uuid in enumerate(uuids))
    named = [{"uuid": each.gpu.uuid, "parentUuid": uuids[each.gpu.index]} for each in MANY]
    wrong = finding(Check.VECTORADD, Reason.WRONG_RESULT, "x" * 900, gpus=named)
    short, _ = read_message(
        termination_message(Report(Verdict.FAILED, (wrong,), Facts(kernel=Kernel(cards))))
    )
    assert gpus_of_machine(short) == uuids
    assert short.findings[0].evidence == {"gpus": [{"uuid": uuid} for uuid in uuids]}
