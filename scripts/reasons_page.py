"""Prints docs/reference/reasons.md from the catalogue."""

from gpuvet.model.reasons import Layer, Reason, Verdict

INTRODUCTION = """\
# Reasons

<!-- Made by `make docs` from validator/gpuvet/model/reasons.py. -->

Every finding has one of these reasons. The finding's own fix is often more exact than the one here.
[Node checks](node-checks.md) lists the borderline cases.
[Verdicts](../concepts/verdicts.md#blame) explains blame.
"""
EFFECTS = {Verdict.FAILED: "Fails", Verdict.UNKNOWN: "No verdict", Verdict.PASSED: "Still passes"}


def page() -> str:
    lines = [INTRODUCTION]
    for layer in Layer:
        lines += [f"## {layer}", "", "| Reason | Effect | Blame | Meaning | Fix |", "|---|---|---|---|---|"]
        lines += [
            f"| `{entry.name}` | {EFFECTS[entry.verdict]} | {entry.blame} "
            f"| {entry.description} | {entry.fix} |"
            for entry in (reason.entry for reason in Reason)
            if entry.layer == layer
        ]
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    print(page(), end="")
