"""Whether each fatbin container has code that a GPU runs (CUDA programming guide, and the PTX ISA)."""

from collections.abc import Iterable, Iterator, Sequence

from gpuvet.model.machine import Card
from gpuvet.model.programs import Code, ElfFile, Kernels
from gpuvet.model.reasons import Reason
from gpuvet.model.text import some
from gpuvet.model.versions import order
from gpuvet.nvidia.gpus import TEGRA
from gpuvet.nvidia.releases import branch_for_ptx
from gpuvet.rules.cards import arch_of, describe
from gpuvet.rules.cuda import Driver
from gpuvet.rules.problem import Problem


def targets(codes: Iterable[Code]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(code.target for code in sorted(codes, key=lambda c: (bool(c.ptx), c))))


def runs_on(code: Code, arch: int) -> bool:
    if code.arch == arch or code.suffix == "a":
        return code.arch == arch
    if code.ptx and not code.suffix:
        return code.arch < arch
    return code.arch // 10 == arch // 10 and code.arch < arch and not {code.arch, arch} & TEGRA


def _fitting(group: Kernels, arch: int | None) -> list[Code]:
    return [code for code in group.codes if arch is None or runs_on(code, arch)]


def usable(group: Kernels, arch: int | None, driver: Driver) -> list[Code]:
    return [code for code in _fitting(group, arch) if not code.ptx or driver.compiles(code.ptx) is not False]


def _cannot_run(lacking: Sequence[Kernels], groups: Sequence[Kernels], arch: int | None) -> bool:
    """Kernels for one architecture alone are normal. A build list that leaves the GPU out is not."""
    total, lack = sum(g.count for g in groups), sum(g.count for g in lacking)
    texts = [group for group in groups if group.as_text]
    if lack == total or (sum(g.count for g in texts) * 2 > total and all(g in lacking for g in texts)):
        return True
    general = sum(g.count for g in lacking if len({code.arch for code in g.codes}) >= 3)
    predates = arch and all(code.arch < arch for group in lacking for code in group.codes)
    return general * 4 > total * 3 or (general * 2 > total and bool(predates or lack * 10 > total * 9))


def kernel_problems(name: str, part: ElfFile, cards: Sequence[Card], driver: Driver) -> Iterator[Problem]:
    groups = part.binary.kernels
    for card in [card for card in cards if arch_of(card)] or [Card()]:
        arch = arch_of(card)
        if lacking := [group for group in groups if not usable(group, arch, driver)]:
            yield _problem(name, groups, lacking, card, driver)


def ptx_doubt(name: str, part: ElfFile, cards: Sequence[Card], driver: Driver) -> Problem | None:
    """Where a GPU has only PTX to run, it has to be known that the driver compiles it."""
    for arch in {arch_of(card) for card in cards} or {None} if driver.version or driver.cuda else ():
        for codes in (usable(group, arch, driver) for group in part.binary.kernels):
            if codes and all(code.ptx and driver.compiles(code.ptx) is None for code in codes):
                text = (
                    f"{name} needs PTX {codes[0].ptx}. Both that and {driver} are newer than gpuvet's tables."
                )
                step = "Upgrade gpuvet, or try it on such a machine with `gpuvet run`."
                return Problem(Reason.NOTHING_TO_JUDGE, text, name, fatal=False, step=step)
    return None


def cubin_doubt(name: str, part: ElfFile, cards: Sequence[Card]) -> Problem | None:
    """A program picks among cubins outside fatbins by itself, and may have another way for other GPUs."""
    codes = part.binary.bare_cubins
    for card in cards if codes else ():
        if (arch := arch_of(card)) and not any(runs_on(code, arch) for code in codes):
            text = f"{name} holds cubins for {some(targets(codes), 12)}, and none for {describe(card)}."
            step = f"Build its kernels for sm_{arch} too, unless it compiles them at run time."
            return Problem(Reason.NOTHING_TO_JUDGE, text, name, fatal=False, step=step)
    return None


def _problem(
    name: str, groups: Sequence[Kernels], lacking: Sequence[Kernels], card: Card, driver: Driver
) -> Problem:
    arch = arch_of(card)
    fatal = _cannot_run(lacking, groups, arch)
    total, lack = sum(g.count for g in groups), sum(g.count for g in lacking)
    unit = "PTX modules" if all(group.as_text for group in groups) else "fatbin containers"
    who = name if lack == total else f"{name}, in {lack} of its {total} {unit},"
    has = targets(code for group in lacking for code in group.codes)
    outcome = "" if fatal else " It runs unless it launches those kernels."
    evidence = {"gpu": card.compute_capability, "containers": total, "lacking": lack, "has": has}
    # Whatever fits and is still of no use is PTX that is too new.
    too_new = [(min((c.ptx for c in fit), key=order), g.count) for g in lacking if (fit := _fitting(g, arch))]
    if sum(count for _, count in too_new) * 2 <= lack:
        text = f"{who} has no code for {describe(card)}, only for {some(has, 12)}.{outcome}"
        largest = max(lacking, key=lambda group: group.count)
        # Another GPU is a way out only through code that this driver can use, or else with a newer driver.
        offered = usable(largest, None, driver)
        main = targets(offered or largest.codes)
        wanted = f"a GPU that runs one of {some(main, 12)}" if main[1:] else f"a GPU that runs {main[0]}"
        only_ptx = None if offered else min((c.ptx for c in largest.codes), key=order)
        needs = branch_for_ptx(only_ptx) if only_ptx else None
        return Problem(
            Reason.NO_KERNEL_IMAGE,
            text,
            name,
            fatal,
            driver=str(needs) if needs else None,
            machine=wanted,
            evidence={"cudaError": 209} | evidence,
        )
    isa = max((version for version, _ in too_new), key=order)
    needs = branch_for_ptx(isa)
    text = (
        f"{who} has no cubin{f' for {describe(card)}' if arch else ''}, and its PTX is version {isa}. "
        f"The target's {driver} compiles PTX up to {driver.newest_ptx or 'an older version'}.{outcome}"
    )
    return Problem(
        Reason.PTX_TOO_NEW,
        text,
        name,
        fatal,
        driver=str(needs) if needs else None,
        machine=None if needs else f"a driver that compiles PTX {isa}",
        evidence={"cudaError": 222, "ptxVersion": isa} | evidence,
    )
