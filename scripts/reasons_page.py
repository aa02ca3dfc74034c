"""Prints docs/reasons.md from the catalogue."""

from gpuvet.reasons import CATALOGUE, Verdict

INTRODUCTION = """\
# Reasons

<!-- Made by `make docs` from validator/gpuvet/reasons.py. -->

Every finding has one of these reasons. The finding's own fix is often more exact than the one here.
[Verdicts](verdicts.md) says when a reason counts for less than it does below.
"""
EFFECTS = {Verdict.FAILED: "Fails", Verdict.UNKNOWN: "No verdict", Verdict.PASSED: "Still passes"}


def page() -> str:
    lines = [INTRODUCTION]
    for layer in dict.fromkeys(entry.layer for entry in CATALOGUE.values()):
        lines += [f"## {layer}", "", "| Reason | Effect | Meaning | Fix |", "|---|---|---|---|"]
        lines += [
            f"| `{reason}` | {EFFECTS[entry.verdict]} | {entry.meaning} | {entry.fix} |"
            for reason, entry in CATALOGUE.items()
            if entry.layer == layer
        ]
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    print(page(), end="")
