"""The machines that the options of `gpuvet inspect` describe: one for each combination of their values."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

import click

from gpuvet.cli.parse import only_one
from gpuvet.cli.saved_reports import SavedReport
from gpuvet.diagnose.matrix import Target
from gpuvet.model.machine import Card, Machine, Origin
from gpuvet.model.versions import branch, order
from gpuvet.nvidia.releases import BRANCHES, branch_cuda, branch_for_cuda
from gpuvet.rules.machines import machine_of

T = TypeVar("T")

_MOST_TARGETS = 256


class _Driver(NamedTuple):
    version: str | None
    cuda: str | None


def described_targets(
    drivers: Sequence[str],
    cudas: Sequence[str],
    gpus: Sequence[Card],
    brands: Sequence[tuple[int, ...]],
    glibcs: Sequence[str],
    cpus: Sequence[str],
    saved: Sequence[SavedReport],
) -> list[Target]:
    """With no option, there are none."""
    if not (drivers or cudas or gpus or brands or glibcs or cpus or saved):
        return []
    for report in () if drivers or cudas or gpus else saved:
        if not (report.facts.driver_version or report.facts.gpus or report.facts.models):
            raise click.BadParameter(
                f"{report.file!r} is a report of a machine with no driver and no GPU. "
                "Add --driver and --gpu for those that it will have",
                param_hint="--target",
            )
    brand, cards = only_one("--brand", brands), tuple(dict.fromkeys(gpus))
    by_file = {report.file: report for report in saved}
    axes = (_axis(list(by_file)), _axis(_drivers(drivers, cudas)), _axis(cpus), _axis(glibcs))
    combinations = list(itertools.islice(itertools.product(*axes), _MOST_TARGETS + 1))
    if len(combinations) * (len(cards) or 1) > _MOST_TARGETS:
        raise click.UsageError(f"The options give more than {_MOST_TARGETS} targets.")
    targets = []
    for file, driver, cpu, glibc in combinations:
        machine = _machine(by_file[file] if file else None, driver)
        own = cards or machine.cards
        if brand:
            own = tuple(replace(card, brands=brand) for card in own or (Card(),))
        machine = replace(machine, cards=own, cpu=cpu or machine.cpu, glibc=glibc or machine.glibc)
        targets.append(Target(machine, file, each_gpu=bool(cards)))
    return targets


def _axis(values: Sequence[T]) -> list[T | None]:
    return [*dict.fromkeys(values)] or [None]


def _machine(report: SavedReport | None, driver: _Driver | None) -> Machine:
    machine = machine_of(report.facts) if report else Machine(Origin.TYPED)
    return machine.with_driver(*driver) if driver else machine


def _drivers(versions: Sequence[str], cudas: Sequence[str]) -> list[_Driver]:
    """Given together, --driver and --cuda describe the same drivers, as the top of nvidia-smi does."""
    if not versions:
        # CUDA 12 promises no more than 12.0. Each version in the tables came with one branch of drivers.
        whole = (cuda if "." in cuda else f"{cuda}.0" for cuda in cudas)
        return [_Driver(str(n) if (n := branch_for_cuda(cuda)) else None, cuda) for cuda in whole]
    drivers = {version: branch_cuda(version) for version in versions}
    for cuda in cudas:
        if any(order(own)[: len(order(cuda))] == order(cuda) for own in drivers.values()):
            continue
        unlisted = next((v for v, own in drivers.items() if own is None and _may_support(v, cuda)), None)
        if unlisted is None:
            raise click.UsageError(_disagreement(drivers, cuda))
        drivers[unlisted] = cuda if "." in cuda else f"{cuda}.0"
    return [_Driver(*pair) for pair in drivers.items()]


def _may_support(version: str, cuda: str) -> bool:
    """A branch that the tables lack has a CUDA version between those of its neighbours."""
    number, wanted = branch(version) or 0, order(cuda)
    listed = [(n, order(row.cuda)[: len(wanted)]) for n, row in BRANCHES.items()]
    return all(own <= wanted if n < number else own >= wanted for n, own in listed)


def _disagreement(drivers: dict[str, str | None], cuda: str) -> str:
    known = "".join(f" Driver {version} supports CUDA {own}." for version, own in drivers.items() if own)
    return (
        f"--cuda {cuda} fits no --driver that was given.{known} --cuda is the newest CUDA that the driver "
        "supports, and not the toolkit's version. For several targets, repeat just one of the two options."
    )
