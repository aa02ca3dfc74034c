"""What was read from programs' files, with no judgement and with no machine in mind."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from gpuvet.model.facts import Candidate, CompatNote
from gpuvet.model.needs import Link

OFF_PATH = "elsewhere in the input, off the loader's path"
# What a file that is not a program may be, by its suffix.
FILE_KINDS = {
    suffix: kind
    for kind, suffixes in {
        "Python source": ".py .ipynb",
        "CUDA source": ".cu .cuh",
        "Windows library": ".dll .pyd",
        "macOS library": ".dylib",
        "unlinked code": ".a .o",
        "separate GPU code": ".cubin .ptx .fatbin",
        "archive": ".whl .conda .bz2 .tar .tgz .zip .jar .sif .sqsh",
    }.items()
    for suffix in suffixes.split()
}


class Code(NamedTuple):
    """One cubin or PTX module: what it was built for."""

    arch: int  # 89 for sm_89
    suffix: str = ""  # "a" or "f"
    ptx: str = ""  # the PTX ISA version; empty for a cubin

    @property
    def target(self) -> str:
        return f"{'compute' if self.ptx else 'sm'}_{self.arch}{self.suffix}"


@dataclass(frozen=True)
class Kernels:
    """Fatbin containers that are built alike. The driver picks one code from each container."""

    codes: tuple[Code, ...]
    count: int = 1
    as_text: bool = False  # PTX outside any fatbin


@dataclass(frozen=True)
class DriverFile:
    """What a libcuda says of itself."""

    stub: bool
    version: str | None = None
    note: CompatNote | None = None


@dataclass(frozen=True)
class Binary:
    cpu: str
    executable: bool = False
    interpreter: str | None = None
    soname: str | None = None
    needed: tuple[str, ...] = ()
    rpath: tuple[str, ...] = ()
    runpath: tuple[str, ...] = ()
    needs_versions: tuple[tuple[str, str], ...] = ()  # a library's name, and a symbol version
    defines_versions: frozenset[str] = frozenset()
    kernels: tuple[Kernels, ...] = ()
    bare_cubins: tuple[Code, ...] = ()  # outside any fatbin, in a file with no other kernels
    zstd: bool = False  # most of its fatbins are packed so
    makes_ptx: bool = False  # it has NVRTC compile its kernels to PTX, and never to cubins
    built_with: tuple[str, ...] = ()  # the toolkit of its fatbins, or each that it could be
    static_cudart: str | None = None  # "12.9", or only "12"
    opens: tuple[str, ...] = ()
    driver: DriverFile | None = None

    @property
    def containers(self) -> int:
        return sum(group.count for group in self.kernels)


@dataclass(frozen=True)
class Shortfall:
    """A symbol version that the library found does not have."""

    library: str
    version: str
    path: str
    inside: bool  # the library is part of the input


class Installer(StrEnum):
    PIP = "pip"
    CONDA = "conda"


@dataclass(frozen=True)
class Distribution:
    """A Python or conda package. One without metadata goes by the name of its folder."""

    name: str
    version: str = ""
    installer: Installer = Installer.PIP
    environment: str = ""  # where it is installed, or the interpreter that imports it
    requires: tuple[str, ...] = ()  # requirements that always hold, without their markers
    extras_require: tuple[str, ...] = ()

    def __str__(self) -> str:
        return f"{self.name} {self.version}".strip()


@dataclass(frozen=True)
class ElfFile:
    """An ELF file, and what the loader makes of the libraries that it names."""

    path: str
    binary: Binary
    links: tuple[Link, ...] = ()
    shortfalls: tuple[Shortfall, ...] = ()
    inside: bool = True  # False for a library of this system
    distribution: Distribution | None = None

    @property
    def missing(self) -> tuple[str, ...]:
        return tuple(link.name for link in self.links if not (link.path or link.found_through))


@dataclass(frozen=True)
class OwnLibcuda:
    """A stub or compat libcuda that the loader would pick, or that NVIDIA's runtime may put in its way."""

    name: str
    file: Candidate
    stub: bool = False
    on_path: bool = True
    inside: bool = True


class Kind(StrEnum):
    FILE = "file"
    FOLDER = "folder"
    ENVIRONMENT = "Python environment"
    WHEEL = "wheel"
    CONDA_PACKAGE = "conda package"
    ROOT = "root filesystem"
    IMAGE = "image"


@dataclass(frozen=True)
class Program:
    """One input."""

    name: str
    kind: Kind
    base: str = ""  # what the paths of a folder's files start with
    # For each file that is known to be started: itself, and then all that the loader loads with it.
    starts: tuple[tuple[ElfFile, ...], ...] = ()
    parts: tuple[ElfFile, ...] = ()  # the other ELF files, any of which may never be loaded
    interpreters: tuple[str, ...] = ()  # the Pythons that are known to be started
    package: Distribution | None = None  # what a wheel or a conda package says of itself
    suffixes: dict[str, int] = field(default_factory=dict)  # how many of its files end in each
    libcuda: tuple[OwnLibcuda, ...] = ()
    absent: frozenset[str] = frozenset()  # CUDA libraries that its files name, and that are nowhere found
    require: dict[str, str] = field(default_factory=dict)  # the NVIDIA_REQUIRE_* in force
    cpu: str | None = None  # an image's platform
    own_glibc: str | None = None
    musl: bool = False
    unreadable: tuple[tuple[str, str], ...] = ()  # a path, and why
    unread_starts: tuple[str, ...] = ()  # those of them that would be started
    not_followed: tuple[str, ...] = ()  # links to libraries outside the input
    unknown_command: str | None = None  # why it is not known what an image runs, as a clause
    installs_packages: bool = False  # its command runs pip or the like
    out_of_time: str | None = None

    @property
    def is_package(self) -> bool:
        """It is yet to be installed, with whatever it depends on."""
        return self.kind in (Kind.WHEEL, Kind.CONDA_PACKAGE)

    @property
    def self_contained(self) -> bool:
        return self.kind in (Kind.ROOT, Kind.IMAGE)
