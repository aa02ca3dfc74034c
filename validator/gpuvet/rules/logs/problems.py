"""Puts the partial facts of a log to the rules that judge machines and files."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import PurePosixPath

from gpuvet.model.facts import Candidate, LibraryKind
from gpuvet.model.machine import Machine, Origin
from gpuvet.model.symptoms import LogFacts
from gpuvet.model.versions import DRIVER_VERSION, order
from gpuvet.nvidia.libraries import LIBCUDA
from gpuvet.rules.cuda import cuda_problems, unsupported_gpu_problems
from gpuvet.rules.machines import card_on_bus, machine_of
from gpuvet.rules.problem import Problem


def machine_in(known: LogFacts) -> Machine:
    machine = machine_of(known.facts)
    on_bus = tuple(card for gpu in known.facts.gpus_on_bus if (card := card_on_bus(gpu)).name)
    return replace(machine, origin=Origin.HERE, cards=machine.cards or on_bus)


def version_problems(known: LogFacts) -> Iterator[Problem]:
    """Yield what is certain from the versions of the driver, the GPUs and the program's CUDA."""
    machine = machine_in(known)
    yield from unsupported_gpu_problems(machine)
    if known.program_cuda:
        yield from cuda_problems("The program", known.program_cuda, machine)


def libcuda_in(word: str, known: LogFacts) -> Candidate | None:
    """Return the libcuda in a folder named `stubs` or `compat` that loaded, or that the text names."""
    loaded = known.facts.loaded(LibraryKind.COMPAT if word == "compat" else LibraryKind.STUB)
    named = [path for path in known.libcuda_paths if word in PurePosixPath(path).parts]
    folders = [path for path in known.library_path or () if word in PurePosixPath(path).parts]
    paths = [*filter(version_in_name, named), *named, *(f"{folder}/{LIBCUDA}" for folder in folders)]
    if loaded and loaded.file and (loaded.file.version or not named):
        file = loaded.file
    elif paths:
        path = paths[0]
        file = Candidate(path, path, version=version_in_name(path))
    else:
        return None
    on_path = str(PurePosixPath(file.path).parent) in folders
    return replace(file, found_through="LD_LIBRARY_PATH") if on_path and not file.found_through else file


def off_path_folder(known: LogFacts) -> str | None:
    """Return a folder of the driver that the loader does not search by itself, as on GKE."""
    for folder in (PurePosixPath(path).parent for path in known.libcuda_paths):
        parts = set(folder.parts)
        unusual = parts & {"nvidia", "opengl-driver"} and not parts & {"stubs", "compat"}
        if unusual and str(folder) not in (known.library_path or ()):
            return str(folder)
    return None


def version_in_name(path: str) -> str | None:
    version = path.rpartition("libcuda.so.")[2]
    return version if re.fullmatch(DRIVER_VERSION, version) else None


def is_newer(version: str | None, than: str | None) -> bool:
    """Programs drop or pad parts of a version, so only those that both have are compared."""
    ours, theirs = order(version), order(than)
    return ours[: len(theirs)] > theirs[: len(ours)] if theirs else bool(ours)
