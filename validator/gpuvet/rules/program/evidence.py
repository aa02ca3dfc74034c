"""Which CUDA a file needs, from all that says so. What does not agree is a doubt, and never a guess."""

import posixpath
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from gpuvet.model.programs import Binary, Distribution, ElfFile
from gpuvet.model.reasons import Reason
from gpuvet.model.requirements import CudaSupport
from gpuvet.model.text import some
from gpuvet.model.versions import order
from gpuvet.nvidia.libraries import cuda_of, from_driver, from_toolkit, stem, toolkit_of
from gpuvet.nvidia.packages import cuda_in_name, cuda_required_by
from gpuvet.rules.cuda import Driver, too_old_problems
from gpuvet.rules.problem import Problem


class Evidence(NamedTuple):
    versions: tuple[str, ...]  # oldest first; several where any one of them would serve
    how: str  # follows the file's name
    certain: bool = False  # the loader brings that runtime in, whatever else is said

    def __str__(self) -> str:
        return f"{self.how} (CUDA {' or '.join(self.versions)})"


def is_cudart(binary: Binary) -> bool:
    return stem(binary.soname or "") == "cudart"


def is_nvidias(part: ElfFile) -> bool:
    """NVIDIA's libraries choose among their kernels by architecture, and keep most outside fatbins."""
    name = part.binary.soname or posixpath.basename(part.path)
    return from_toolkit(name) or from_driver(name)


def runtime_of(binary: Binary) -> Evidence | None:
    """Return the newest CUDA that a file links, or is."""
    needs = [(version, f"links {name}") for name in binary.needed if (version := cuda_of(name))]
    if binary.static_cudart:
        how = "is the runtime" if is_cudart(binary) else "links the runtime statically"
        needs.append((binary.static_cudart, how))
    if own := cuda_of(binary.soname or ""):
        needs.append((own, "is a library of the toolkit"))
    newest = max(needs, key=lambda need: order(need[0]), default=None)
    return Evidence(newest[:1], newest[1], certain=True) if newest else None


def uses_cuda(binary: Binary) -> bool:
    linked = any(stem(name) == "cuda" or from_toolkit(name) for name in binary.needed)
    # Libraries for video and for monitoring name libcuda too.
    named = any(from_toolkit(name) or (stem(name) == "cuda" and binary.executable) for name in binary.opens)
    return not binary.driver and bool(
        binary.kernels or binary.bare_cubins or linked or named or runtime_of(binary)
    )


def evidence_of(part: ElfFile, installed: Sequence[str] = ()) -> list[Evidence]:
    """Return it, strongest first. `installed` has the versions of the runtimes in the same input."""
    binary = part.binary
    found = list(filter(None, [runtime_of(binary)]))
    if is_nvidias(part) or not uses_cuda(binary):
        return found
    if binary.built_with:
        found.append(Evidence(binary.built_with, "holds GPU code of that toolkit"))
    if named := {n: cuda for n in (*binary.opens, *binary.needed) if (cuda := toolkit_of(n))}:
        found.append(_any_of(named.values(), f"names {some(list(named), 3)}"))
    found += _declared(part.distribution) if part.distribution else ()
    if any(len(each.versions) == 1 for each in found):
        return found
    return [*_from_surroundings(part, found, installed), *found]


def _any_of(versions: Iterable[str], how: str) -> Evidence:
    return Evidence(tuple(sorted(set(versions), key=order)), how)


def _declared(package: Distribution) -> Iterator[Evidence]:
    if named := cuda_in_name(package.name) or cuda_in_name(package.version):
        yield Evidence((named,), f"belongs to {package}")
    yield from _required(package.requires, f"belongs to {package.name}, which requires")


def _required(requirements: Iterable[str], how: str) -> Iterator[Evidence]:
    if tied := {each: cuda for each in requirements if (cuda := cuda_required_by(each))}:
        yield _any_of(tied.values(), f"{how} {some(list(tied), 2)}")


def _from_surroundings(
    part: ElfFile, open_choices: Sequence[Evidence], installed: Sequence[str]
) -> list[Evidence]:
    """A file that takes whichever runtime it finds gets one that is installed, or that an extra installs."""
    binary, package = part.binary, part.distribution
    if not (open_choices or binary.containers or any(stem(name) == "cudart" for name in binary.opens)):
        return []
    allowed = [{order(version)[0] for version in each.versions} for each in open_choices]
    if fitting := [version for version in installed if all(order(version)[0] in a for a in allowed)]:
        return [_any_of(fitting, "opens the runtime that is installed with it")]
    how = f"belongs to {package.name}, whose extras require" if package else ""
    return list(_required(package.extras_require, how)) if package and not open_choices else []


def runtime_problems(name: str, evidence: Sequence[Evidence], driver: Driver) -> Iterator[Problem]:
    """Fail a file if its own runtime is too new, or if the rest says so with one voice."""
    against, in_favour = _weighed(evidence, driver)
    if against and (against[0].certain or not in_favour):
        yield from too_old_problems(name, against[0].versions[0], driver, against[0].how)


def _weighed(evidence: Sequence[Evidence], driver: Driver) -> tuple[list[Evidence], list[Evidence]]:
    too_new = [[driver.support(version) is CudaSupport.NONE for version in e.versions] for e in evidence]
    pairs = list(zip(evidence, too_new, strict=True))
    return [each for each, new in pairs if all(new)], [each for each, new in pairs if not any(new)]


def runtime_doubt(name: str, part: ElfFile, evidence: Sequence[Evidence], driver: Driver) -> Problem | None:
    """Say why the evidence does not show that this driver runs the file, if it does not."""
    if not (driver.version or driver.cuda):
        return None
    against, in_favour = _weighed(evidence, driver)
    step = "Inspect the environment or image in which it is installed with its CUDA libraries."
    if against and in_favour:
        text = f"{name} {in_favour[0]}, but also {against[0]}, and {driver} runs only the first."
        step = "Ask its publisher which CUDA it needs, or try it on such a machine with `gpuvet run`."
    elif evidence and not (against or in_favour):
        text = f"{name} {evidence[0]}, and {driver} does not run them all."
    elif not evidence and any(not code.ptx for group in part.binary.kernels for code in group.codes):
        text = f"{name} holds GPU code, but nothing says which CUDA it was built with."
    elif unlisted := [v for each in in_favour[:1] for v in each.versions if driver.support(v) is None]:
        text = f"{name} needs CUDA {unlisted[0]}. Both that and {driver} are newer than gpuvet's tables."
        step = "Give the driver's CUDA version with --cuda, or upgrade gpuvet."
    else:
        return None
    return Problem(Reason.NOTHING_TO_JUDGE, text, name, fatal=False, step=step)
