"""Follows docs/tutorial.md in one shell, from `make lab-up` to `make lab-down`."""

import re
import subprocess

import pytest
from manual import REPO

from gpuvet_lab import keeper, state

pytestmark = pytest.mark.lab

END_OF_STEP = "--- end of step ---"


def steps():
    """Yield each command with the output that the page shows for it, or None where it shows none."""
    page = (REPO / "docs/tutorial.md").read_text()
    for language, block in re.findall(r"(?s)```(\w+)\n(.*?)```", page):
        if language == "console":
            command, _, shown = block.removeprefix("$ ").partition("\n")
            yield command, shown
        else:
            yield from ((command, None) for command in block.splitlines())


def script():
    """Stop at a failed set-up step, since kubectl would then act on whichever cluster it knew before."""
    return "\n".join(
        f"{command}{' || exit' if shown is None else ''}\necho '{END_OF_STEP}'" for command, shown in steps()
    )


def matches(shown, printed):
    """On the page, … stands for any text. Widths of columns and line breaks are not compared."""
    pattern = ".*".join(re.escape(" ".join(part.split())) for part in shown.split("…"))
    return re.fullmatch(pattern, " ".join(printed.split()))


def test_the_tutorial_prints_what_it_shows(tmp_path):
    assert not state.is_running(), "the tutorial starts its own lab; run `make lab-down` first"
    log = tmp_path / "output"
    try:
        with log.open("w") as output:
            done = subprocess.run(
                ["bash", "-c", script()], cwd=REPO, stdout=output, stderr=subprocess.STDOUT, timeout=900
            )
        assert done.returncode == 0, log.read_text()
        assert not state.is_running()
    finally:
        keeper.stop_any()
    *outputs, _ = log.read_text().split(END_OF_STEP)
    for (command, shown), printed in zip(steps(), outputs, strict=True):
        assert shown is None or matches(shown, printed), f"{command} printed:{printed}"
