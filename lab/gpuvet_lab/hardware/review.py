"""All that is asked of a recording: do today's verdicts, predictions and simulator agree with it?"""

import os
from dataclasses import replace
from pathlib import Path

from gpuvet.collect.host.recording.model import Recording
from gpuvet.diagnose.programs import read_inputs
from gpuvet.model.machine import Card
from gpuvet.rules.machines import machine_of
from gpuvet.rules.program import judge
from gpuvet_lab.hardware.comparison import call_differences, machine_facts, program_differences
from gpuvet_lab.hardware.programs import programs
from gpuvet_lab.hardware.replay import expected_headline, replay
from gpuvet_lab.hardware.suite.predictions import came_true


def wrong_verdicts(recording: Recording) -> list[str]:
    headlines = ((run, replay(run).headline, expected_headline(run)) for run in recording.runs)
    return [f"{run.step}: {got!r}, not {wanted!r}" for run, got, wanted in headlines if got != wanted]


def wrong_predictions(recording: Recording) -> list[str]:
    facts, wrong = machine_facts(recording), []
    for run in recording.programs:
        if facts is None:
            return ["no run describes the machine that the programs ran on"]
        machine = replace(machine_of(facts), cards=(Card(compute_capability=run.capability),))
        predicted = judge(read_inputs([str(programs() / run.name)], os.environ), machine).headline
        if not came_true(predicted, run.code):
            wrong.append(f"{run.name}: {predicted!r}, but {run.call} gave {run.code}")
    return wrong


def simulator_differences(recording: Recording) -> list[str]:
    try:
        calls = call_differences(recording)
        return calls + (program_differences(recording, programs()) if recording.programs else [])
    except LookupError as error:
        return [f"the machine cannot be simulated: {error}"]


def review(file: Path) -> bool:
    """Print what disagrees, and say whether nothing does."""
    recording = Recording.from_text(file.read_text())
    source = " on the SIMULATED driver" if recording.simulated else ""
    print(f"Recorded{source} by gpuvet {recording.gpuvet}:")
    for run in recording.runs:
        print(f"  {run.step}: {' '.join(run.command)}: {expected_headline(run)}")
    sections = {
        "Verdicts that are now otherwise": wrong_verdicts(recording),
        "Wrong predictions": wrong_predictions(recording),
        "Differences from the simulator": simulator_differences(recording),
    }
    for title, lines in sections.items():
        print(f"{title}: {len(lines)}", *lines, sep="\n  ")
    return not any(sections.values())
