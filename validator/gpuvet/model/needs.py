"""What `gpuvet inspect` reports of its inputs, under `facts.inspection`."""

from dataclasses import dataclass

from gpuvet.model.machine import Machine


@dataclass(frozen=True)
class Link:
    """A library that the loader looks for, and what it finds."""

    name: str
    path: str | None = None
    found_through: str | None = None  # with no path: who supplies it at run time. With neither: missing


@dataclass(frozen=True)
class FileNeeds:
    path: str
    decides: bool  # whether the verdict rests on it
    distribution: str | None = None
    cuda_runtime: str | None = None
    runtime_from: str | None = None
    containers: int = 0  # fatbin containers that hold kernels
    text_modules: int = 0  # PTX modules outside any fatbin
    cubins: tuple[str, ...] = ()
    ptx: tuple[str, ...] = ()
    ptx_version: str | None = None  # the newest


@dataclass(frozen=True)
class Needs:
    name: str
    kind: str
    elf_files: int = 0
    cuda_files: int = 0
    cpus: tuple[str, ...] = ()
    cuda_runtime: str | None = None
    lowest_driver: str | None = None
    glibc: str | None = None
    libstdcxx: str | None = None
    own_glibc: str | None = None  # of an image or a root filesystem
    files: tuple[FileNeeds, ...] = ()  # the first of those that use CUDA
    libraries: tuple[Link, ...] = ()  # of a program that was named, or is an image's entrypoint
    opens: tuple[str, ...] = ()  # names of libraries that it may open at run time
    require: tuple[str, ...] = ()  # NVIDIA_REQUIRE_*, as NAME=VALUE
    rests_on: str | None = None  # what was judged, as a sentence
    unknown: tuple[str, ...] = ()


@dataclass(frozen=True)
class Inspection:
    target: Machine
    inputs: tuple[Needs, ...] = ()
