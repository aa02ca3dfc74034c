"""Whether the loader would load a file: its CPU, its symbol versions and its libraries."""

from collections.abc import Iterator

from gpuvet.model.machine import Machine, Origin
from gpuvet.model.programs import OFF_PATH, ElfFile, Kind, Program
from gpuvet.model.reasons import Reason
from gpuvet.model.text import some
from gpuvet.model.versions import newest_symbol_version, order
from gpuvet.nvidia.libraries import NVML, cuda_of, from_any_linux, from_toolkit, stem
from gpuvet.rules.problem import Problem

_TOOLCHAIN = ("GLIBC_", "GLIBCXX_", "CXXABI_", "GCC_")
_NOT_FOUND = {
    Kind.WHEEL: "neither the wheel nor its declared dependencies supply",
    Kind.CONDA_PACKAGE: "neither the package nor its declared dependencies supply",
    Kind.IMAGE: "the image's loader does not find",
    Kind.ROOT: "the loader of this root filesystem does not find",
}


def runs_on_cpu(cpu: str, machine: Machine) -> bool:
    return machine.cpu in (None, cpu) or (cpu, machine.cpu) == ("i386", "x86_64")


def cpu_problem(name: str, cpu: str, machine: Machine) -> Problem:
    return Problem(
        Reason.WRONG_ARCHITECTURE,
        f"{name} is built for {cpu}, and the target's CPU is {machine.cpu}.",
        name,
        machine=f"an {cpu} CPU" if cpu[0] in "aeioux" else f"a {cpu} CPU",
        evidence={"cpu": cpu, "targetCpu": machine.cpu},
    )


def needed_version(family: str, part: ElfFile) -> str | None:
    return newest_symbol_version(family, (version for _, version in part.binary.needs_versions))


def version_problems(name: str, part: ElfFile, program: Program, machine: Machine) -> Iterator[Problem]:
    # This system's libraries say nothing of another machine's.
    here = machine.origin is Origin.HERE
    lacks = [lack for lack in part.shortfalls if here or (lack.inside and part.inside)]
    for library in dict.fromkeys(lack.library for lack in lacks):
        own = [lack for lack in lacks if lack.library == library]
        worst = max(own, key=lambda lack: order(lack.version.rpartition("_")[2]))
        text = f"{name} needs version {worst.version} of {library}, which {worst.path} does not have."
        evidence = {"library": library, "version": worst.version, "resolved": worst.path}
        if not worst.version.startswith(_TOOLCHAIN):
            step = f"Put the {library} that {name} was built against first on the loader's path."
            yield Problem(Reason.LIBRARY_VERSION_SKEW, text, name, step=step, evidence=evidence)
        else:
            glibc = newest_symbol_version("GLIBC", (lack.version for lack in own))
            wanted = f"glibc {glibc} or newer" if glibc else f"a {library} with {worst.version}"
            yield Problem(Reason.GLIBC_TOO_OLD, text, name, machine=wanted, evidence=evidence)
    need = needed_version("GLIBC", part)
    looked_up = program.self_contained or (here and not program.is_package)
    if part.inside and not looked_up and need and machine.glibc and order(need) > order(machine.glibc):
        yield Problem(
            Reason.GLIBC_TOO_OLD,
            f"{name} needs glibc {need}, and the target has {machine.glibc}.",
            name,
            machine=f"glibc {need} or newer",
            evidence={"library": "libc.so.6", "version": f"GLIBC_{need}", "glibc": machine.glibc},
        )


def library_problems(name: str, part: ElfFile, program: Program, machine: Machine) -> Iterator[Problem]:
    here = machine.origin is Origin.HERE
    if machine.origin is Origin.REPORT and not part.inside:
        return
    # Any machine of the right kind has its own loader and libc, even where this one has none for that CPU.
    whole = program.self_contained or here
    missing = [m for m in part.missing if whole or not from_any_linux(m)]
    certain = program.self_contained or not (machine.origin is Origin.REPORT or program.is_package)
    if missing:
        where = _NOT_FOUND.get(program.kind, "the loader does not find on this system")
        text = f"{name} needs {some(missing, 8)}, which {where}."
        text += "" if certain else " The target has to supply that."
        yield Problem(Reason.MISSING_LIBRARY, text, name, certain, evidence={"libraries": missing[:32]})
    if certain and part.inside and (absent := _opened_and_absent(part, program)):
        text = f"{name} can open {some(absent)} at run time, which is not found. It fails if it needs that."
        yield Problem(Reason.MISSING_LIBRARY, text, name, fatal=False, evidence={"libraries": absent})
    for link in part.links:
        if link.found_through == OFF_PATH and part.binary.executable:
            text = f"{name} needs {link.name}, and {link.path} is not on the loader's path."
            step = "Add that folder to LD_LIBRARY_PATH, unless the script that starts the program does."
            yield Problem(Reason.MISSING_LIBRARY, text, name, fatal=False, step=step)
        elif link.path and "/stubs/" in link.path and (from_toolkit(link.name) or link.name == NVML):
            text = f"{link.name} resolves to {link.path}, a link-time stub, through {link.found_through}."
            install = "" if link.name == NVML else ", and install the real library"
            step = f"Take the stubs folder off the loader's path{install}."
            yield Problem(Reason.MISSING_LIBRARY, text, name, certain, step)


def _opened_and_absent(part: ElfFile, program: Program) -> list[str]:
    """A file may try several versions of a library, so one that is found is enough."""
    binary = part.binary
    if from_toolkit(binary.soname or ""):
        return []
    named = [name for name in binary.opens if cuda_of(name)]
    found = {stem(name) for name in (*binary.needed, *named) if name not in program.absent}
    found |= {"cudart"} if binary.static_cudart else set()
    return list({stem(name): name for name in named if stem(name) not in found}.values())
