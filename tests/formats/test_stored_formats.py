"""What users stored with a release must open whole in every later one. Add samples; never edit them.

Those in later/ are made up, as a later version might write them: with fields and names that this one lacks.
"""

import json
from pathlib import Path

import pytest

from gpuvet.model.report import Report
from gpuvet_operator.api.record import Record
from gpuvet_operator.api.validation import Validation


def samples(pattern):
    return pytest.mark.parametrize(
        "file", sorted(Path(__file__).parent.glob(f"*/{pattern}")), ids=lambda f: f.name
    )


def holds(new, old):
    """Whether all of `old` is in `new`, which may have gained fields."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@samples("report*.json")
def test_a_saved_report(file):
    saved = json.loads(file.read_text())
    assert holds(Report.from_json(saved).to_json(), saved)


@samples("gpunodereport-*.json")
def test_a_gpunodereport(file):
    stored = json.loads(file.read_text())
    assert holds(Record.from_json(stored).to_status(), stored["status"])


@samples("gpuvalidation.json")
def test_a_gpuvalidation(file):
    spec = Validation.from_json(json.loads(file.read_text())).spec
    assert (spec.interval.total_seconds(), spec.timeout.total_seconds(), spec.max_concurrent) == (
        3600,
        300,
        20,
    )
