"""What an input needs, and what is left unknown of it, for the report's facts."""

from collections.abc import Iterator, Sequence

from gpuvet.model.machine import Machine, Origin
from gpuvet.model.needs import FileNeeds, Needs
from gpuvet.model.programs import ElfFile
from gpuvet.model.text import plain, some
from gpuvet.model.versions import newest, order
from gpuvet.nvidia.libraries import from_driver
from gpuvet.nvidia.releases import FIRST_WITH_ZSTD, branch_for_cuda, branch_for_ptx, lowest_driver
from gpuvet.rules.cards import arch_of
from gpuvet.rules.cuda import Driver
from gpuvet.rules.program.evidence import is_cudart, is_nvidias, runtime_of, uses_cuda
from gpuvet.rules.program.kernels import targets
from gpuvet.rules.program.loading import needed_version
from gpuvet.rules.program.roles import FileRoles, is_framework

_MOST_FILES, _MOST_LINKS = 40, 100


def needs_of(roles: FileRoles, unknown: Sequence[str]) -> Needs:
    program, deciding = roles.program, roles.deciding
    inside = [part for part in deciding if part.inside]
    everything = {p.path: p for p in (*inside, *program.parts)}.values()
    leading = (*roles.started, *(each.files[0] for each in roles.components))
    users = {part.path: part for part in (*leading, *deciding, *roles.others) if uses_cuda(part.binary)}
    decides = {part.path for part in deciding}
    chosen = [*roles.started, *(p for each in roles.components for p in _least_demanding(each.files, roles))]
    # NVIDIA's libraries are often built with a later minor version than the program itself.
    own = [p for p in chosen if not is_nvidias(p) or is_cudart(p.binary)]
    runtime, highest = (newest(_cuda(part, roles) for part in parts) for parts in (own, chosen))
    runtime = runtime if order(runtime)[:1] == order(highest)[:1] else highest
    links = {link.name: link for closure in program.starts for part in closure for link in part.links}
    return Needs(
        name=program.name,
        kind=program.kind,
        elf_files=len(everything),
        cuda_files=sum(uses_cuda(part.binary) for part in everything),
        cpus=tuple(sorted({part.binary.cpu for part in inside} or filter(None, [program.cpu]))),
        cuda_runtime=runtime,
        lowest_driver=newest(
            [runtime and lowest_driver(runtime), _driver_for_ptx(own), *_driver_for_zstd(own)]
        ),
        glibc=newest(needed_version("GLIBC", part) for part in inside),
        libstdcxx=newest(needed_version("GLIBCXX", part) for part in inside),
        own_glibc=program.own_glibc,
        files=tuple(_file(p, roles, p.path in decides) for p in list(users.values())[:_MOST_FILES]),
        libraries=tuple(links.values())[:_MOST_LINKS],
        opens=tuple(sorted({name for part in deciding for name in part.binary.opens if part.path in users})),
        require=tuple(plain(f"{name}={value}", 4000) for name, value in program.require.items())[:16],
        rests_on=_rests_on(roles),
        unknown=tuple(map(plain, unknown)),
    )


def _cuda(part: ElfFile, roles: FileRoles) -> str | None:
    return next((each.versions[0] for each in roles.evidence(part)), None)


def _rests_on(roles: FileRoles) -> str | None:
    program = roles.program
    starts = [roles.name_of(closure[0]) for closure in program.starts if any(map(roles.can_judge, closure))]
    judged = [each for each in roles.components if any(map(roles.can_judge, each.files))]
    found = (
        str(part.distribution if each.distribution else roles.name_of(each.files[0]))
        for each in judged
        for part in each.files
    )
    if not (names := list(dict.fromkeys((*starts, *found)))):
        return None
    why = f" It is not known what is run: {program.unknown_command}." if program.unknown_command else ""
    return plain(f"The CUDA code of {some(names, 8)}.{why}")


def _least_demanding(alternatives: Sequence[ElfFile], roles: FileRoles) -> Sequence[ElfFile]:
    """Of builds for several versions of CUDA, the oldest sets the lowest driver."""
    majors = {part.path: order(cuda)[0] for part in alternatives if (cuda := _cuda(part, roles))}
    oldest = min(majors.values(), default=0)
    return [part for part in alternatives if majors.get(part.path, oldest) == oldest]


def _driver_for_ptx(parts: Sequence[ElfFile]) -> str | None:
    """A file with no cubin at all needs a driver that compiles its PTX, on any GPU."""
    codes = ([code for group in part.binary.kernels for code in group.codes] for part in parts)
    oldest = (min((code.ptx for code in own), key=order) for own in codes if own)
    number = branch_for_ptx(isa) if (isa := newest(oldest)) else None
    return str(number) if number else None


def _driver_for_zstd(parts: Sequence[ElfFile]) -> Iterator[str]:
    return (str(branch_for_cuda(FIRST_WITH_ZSTD)) for part in parts if part.binary.zstd)


def _file(part: ElfFile, roles: FileRoles, decides: bool) -> FileNeeds:
    groups = part.binary.kernels
    codes = {code for group in groups for code in group.codes}
    return FileNeeds(
        path=roles.name_of(part),
        decides=decides,
        distribution=part.distribution.name if part.distribution else None,
        cuda_runtime=_cuda(part, roles),
        runtime_from=next((each.how for each in roles.evidence(part)), None),
        containers=sum(group.count for group in groups if not group.as_text),
        text_modules=sum(group.count for group in groups if group.as_text),
        cubins=targets(code for code in codes if not code.ptx)[:64],
        ptx=targets(code for code in codes if code.ptx)[:64],
        ptx_version=newest(code.ptx for code in codes),
    )


def unknowns(roles: FileRoles, machine: Machine, driver: Driver) -> Iterator[str]:
    program = roles.program
    users = [part for part in roles.deciding if uses_cuda(part.binary)]
    if program.not_followed:
        yield f"Links that lead out of the input were not followed: {some(program.not_followed, 3)}."
    opens = {name for part in users for name in part.binary.opens if not from_driver(name)}
    if opens or any(is_framework(part.path) for part in users):
        hints = f", such as {some(sorted(opens))}" if opens else ""
        yield f"Whether libraries that are opened by name at run time are there{hints}."
    judged = {each.distribution for each in roles.components}
    callers = (
        part.distribution for part in roles.others if uses_cuda(part.binary) and not roles.can_judge(part)
    )
    if users and (names := sorted({each.name for each in callers if each and each not in judged})):
        yield f"Which CUDA is used by {some(names)}, which can call it but names no version."
    if machine.origin is Origin.NOWHERE:
        return
    codes = {code for part in users for group in part.binary.kernels for code in group.codes}
    if users and not (driver.version or driver.cuda):
        yield "The driver's version, so neither the CUDA runtime nor PTX was judged."
    if codes and not any(map(arch_of, machine.cards)):
        yield "The GPU, so it was not checked that there is code for it."
    if not roles.runtimes and any(is_framework(p.path) and not runtime_of(p.binary) for p in users):
        yield "The CUDA runtime that it opens at run time, which is not in the input."
    if users and not (codes or any(part.binary.bare_cubins for part in users)):
        yield "Which GPUs it supports: it holds no kernels, so it compiles or loads them at run time."
    if machine.cpu is None and roles.deciding:
        yield "The target's CPU architecture."
    if not program.self_contained and (machine.origin is not Origin.HERE or program.is_package):
        yield f"The target's {'' if machine.glibc else 'glibc, '}libstdc++ and other installed libraries."
