"""Looking up a reason, or a result code of CUDA or NVML, by name or number."""

import re
from typing import Any

from gpuvet.model.reasons import Reason
from gpuvet.model.symptoms import LogFacts, Symptom
from gpuvet.nvidia.causes import NVML_SYMPTOMS, cuda_symptom
from gpuvet.nvidia.codes import CUDA_WORDING, NVML_WORDING
from gpuvet.rules.logs.remedies import meaning, remedy


def names() -> list[str]:
    wordings = (*CUDA_WORDING.values(), *NVML_WORDING.values())
    return [*Reason, *(name for wording in wordings for name in wording.names)]


def look_up(word: str) -> list[dict[str, Any]]:
    """Return the entries for a word, as JSON data. A number can be both CUDA's and NVML's."""
    wanted, entries = word.lower(), []
    number = int(word) if re.fullmatch(r"-?[0-9]{1,4}", word) else None
    for library, table in (("CUDA", CUDA_WORDING), ("NVML", NVML_WORDING)):
        for code, wording in table.items():
            if code == number or wanted in map(str.lower, wording.names):
                symptom = cuda_symptom(code) if library == "CUDA" else NVML_SYMPTOMS[code]
                error = {"library": library, "code": code, "names": wording.names, "text": wording.text}
                entries.append({"error": error, "causes": [_cause(r, symptom) for r in symptom.causes]})
    return entries + [{"causes": [_entry(reason)]} for reason in Reason if reason.lower() == wanted]


def _entry(reason: Reason) -> dict[str, str]:
    entry = reason.entry
    test = dict(zip(("command", "shows"), entry.confirm or (), strict=False))
    own = {"layer": entry.layer, "verdict": entry.verdict, "meaning": entry.description}
    return {"reason": reason, **own, "fix": entry.fix, "blame": entry.blame, **test}


def _cause(reason: Reason, symptom: Symptom) -> dict[str, str]:
    """The catalogue's entry, worded for a failed program rather than for a node's check."""
    fix = symptom.fix if reason is symptom.causes[0] else None
    if reason.entry.in_a_log:
        return _entry(reason) | {"meaning": meaning(reason), "fix": remedy(reason, LogFacts())}
    return _entry(reason) | ({"fix": fix} if fix else {})
