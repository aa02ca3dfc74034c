"""What a log gives: symptoms, each with its possible causes, and whatever facts the text holds."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum

from gpuvet.model.facts import Facts
from gpuvet.model.reasons import Reason


class Weight(IntEnum):
    """How much a symptom tells, most first."""

    FIRM = 0  # an error code or an exact message
    PROBE = 1  # one attempt of several, which is harmless if a later one finds the GPU
    VAGUE = 2  # says only that there is no GPU to be had
    GENERAL = 3  # the same, in words that any program might use
    UNREAD = 4  # a CUDA error that the table does not list
    AFTERMATH = 5  # a consequence of some other fault, such as a segfault


@dataclass(frozen=True)
class Symptom:
    causes: tuple[Reason, ...]
    note: str = ""
    fix: str | None = None  # for the first cause
    weight: Weight = Weight.FIRM
    code: int | None = None  # CUDA's
    gpu_index: int | None = None
    pci_address: str | None = None
    line: str = ""


@dataclass(frozen=True)
class LogFacts:
    """A text's failures, and what it tells beside them. Its `facts` are partial."""

    symptoms: tuple[Symptom, ...] = ()
    facts: Facts = field(default_factory=Facts)
    program_cuda: str | None = None
    shown_cuda: str | None = None  # by nvidia-smi or a framework, which follow whichever libcuda loads
    libcuda_paths: tuple[str, ...] = ()  # named anywhere, loaded or not
    library_path: tuple[str, ...] | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    capacity: int | None = None
    seen: frozenset[str] = frozenset()  # the names of the groups that matched, such as "secure_boot"
