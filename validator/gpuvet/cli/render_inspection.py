"""The report of `gpuvet inspect` as prose: what each input needs, what stands in the way, and one fix."""

from collections.abc import Iterator

from gpuvet.cli.render import print_findings, print_rows, print_verdict
from gpuvet.model.machine import Machine, Origin
from gpuvet.model.needs import FileNeeds, Needs
from gpuvet.model.report import Report, Severity
from gpuvet.model.text import plain, some
from gpuvet.nvidia.gpus import BRAND_NAMES
from gpuvet.nvidia.libraries import from_any_linux
from gpuvet.rules.cards import describe

_MOST_FILES, _MOST_LINKS = 6, 24

Rows = Iterator[tuple[str, str]]


def print_inspection(report: Report) -> None:
    inspection = report.facts.inspection
    assert inspection is not None
    for needs in inspection.inputs:
        print_rows(needs_rows(needs))
        print()
    judged = inspection.target.origin is not Origin.NOWHERE
    if judged:
        print_rows([("target", _target(inspection.target))])
    errors = [found for found in report.findings if found.severity is Severity.ERROR]
    print_findings(errors, with_fix=False)
    print_findings(found for found in report.findings if found.severity is not Severity.ERROR)
    if judged or report.reason:
        print_verdict(report, fixes=dict.fromkeys(found.fix for found in errors))
    else:
        print("No GPU here, so nothing was judged. Describe a target with --driver and --gpu, or --target.")


def _target(machine: Machine) -> str:
    cuda = f" (CUDA {machine.cuda_version})" if machine.cuda_version else ""
    parts = [machine.driver_version and f"driver {machine.driver_version}{cuda}"]
    for card in machine.cards:
        brands = [
            BRAND_NAMES[brand] for brand in card.brands if brand in range(len(BRAND_NAMES)) and not card.name
        ]
        parts += [describe(card) if card.name or card.compute_capability else None, "/".join(brands)]
    parts += [machine.glibc and f"glibc {machine.glibc}", machine.cpu]
    return ("this machine: " if machine.origin is Origin.HERE else "") + ", ".join(filter(None, parts))


def needs_rows(needs: Needs) -> Rows:
    counts = (
        f"ELF files: {needs.elf_files:,}, using CUDA: {needs.cuda_files:,}" if needs.kind != "file" else None
    )
    about = (needs.kind, *needs.cpus, needs.own_glibc and f"with glibc {needs.own_glibc}")
    yield "input", f"{needs.name} ({'; '.join(filter(None, (', '.join(filter(None, about)), counts)))})"
    deciding = [file for file in needs.files if file.decides]
    source = next((file for file in deciding if file.cuda_runtime == needs.cuda_runtime), None)
    if needs.cuda_runtime:
        how = f": {source.path.rpartition('/')[2]} {source.runtime_from}" if source else ""
        yield "CUDA runtime", needs.cuda_runtime + how
    elif needs.elf_files:
        yield (
            "CUDA runtime",
            "none linked; it uses the driver API, or opens one at run time" if deciding else "none found",
        )
    if needs.lowest_driver:
        yield "driver", f"{needs.lowest_driver} or newer"
    holders = [file for file in deciding if file.cubins or file.ptx]
    for number, file in enumerate(holders[:_MOST_FILES]):
        yield "" if number else "kernels", f"{file.path.rpartition('/')[2]}: {_kernels(file)}"
    if holders[_MOST_FILES:]:
        yield "", "and more, which -o json lists"
    if versions := [
        v
        for v in (needs.glibc and f"glibc {needs.glibc}", needs.libstdcxx and f"GLIBCXX_{needs.libstdcxx}")
        if v
    ]:
        yield "system", " and ".join(versions) + ", or newer"
    links = [link for link in needs.libraries if not (link.path and from_any_linux(link.name))]
    for number, link in enumerate(links[:_MOST_LINKS]):
        found = (
            f"{link.path}, through {link.found_through}"
            if link.path
            else link.found_through and f"from {link.found_through}"
        )
        yield "" if number else "libraries", f"{link.name}: {found or 'not found'}"
    if links[_MOST_LINKS:]:
        yield "", "and more, which -o json lists"
    if needs.opens:
        yield "may open", some(needs.opens, 10)
    for requirement in needs.require:
        yield "requires", plain(requirement, 100)
    if needs.rests_on and needs.kind != "file":
        yield "rests on", needs.rests_on
    for number, line in enumerate(needs.unknown):
        yield "" if number else "unknown", line


def _kernels(file: FileNeeds) -> str:
    counts = (
        file.containers and f"{file.containers:,} fatbin container{'s' * (file.containers > 1)}",
        file.text_modules and f"{file.text_modules:,} PTX module{'s' * (file.text_modules > 1)} as text",
    )
    cubins = f"cubins for {', '.join(file.cubins)}" if file.cubins else "no cubins"
    ptx = f"PTX {file.ptx_version} for {', '.join(file.ptx)}" if file.ptx else "no PTX"
    return f"{' and '.join(count for count in counts if count)}; {cubins}; {ptx}"
