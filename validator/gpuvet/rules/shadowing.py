"""A stub or a forward-compatibility libcuda that loads in place of the driver's own, and how to stop it."""

from pathlib import PurePosixPath
from typing import Any

from gpuvet.model.facts import Candidate, CompatNote
from gpuvet.model.machine import Card
from gpuvet.model.reasons import Reason
from gpuvet.model.versions import at_least, order
from gpuvet.nvidia.codes import Cuda
from gpuvet.nvidia.gpus import BRANDS_WITHOUT_FORWARD_COMPAT
from gpuvet.nvidia.libraries import LIBCUDA
from gpuvet.rules.problem import Problem


def off_the_path(file: Candidate) -> str:
    """Say how to stop the loader from picking this file."""
    folder, through = PurePosixPath(file.path).parent, file.found_through or ""
    if "preload" in through.lower():
        return f"Remove {file.path} from {through}."
    where = through or "LD_LIBRARY_PATH and /etc/ld.so.conf.d"
    refresh = " and run `ldconfig`" if ".conf" in where or where.endswith("ld.so.cache") else ""
    # A folder such as /usr/local/cuda/lib64 must stay on the path, so there the file itself has to go.
    if not any(word in folder.name for word in ("compat", "stubs")) or where.endswith("ld.so.cache"):
        return f"Remove {file.path}{refresh}."
    return f"Take {folder} out of {where}{refresh}."


def evidence_of(file: Candidate) -> dict[str, Any]:
    return {"libcudaVersion": file.version, "foundThrough": file.found_through}


def stub_problem(name: str, file: Candidate) -> Problem:
    fatal = name == LIBCUDA
    effect = "Every CUDA call fails" if fatal else "CUDA fails in programs that open that name"
    return Problem(
        Reason.STUB_LIBCUDA,
        f"{name} resolves to {file.real_path}, the toolkit's link-time stub and not the driver. "
        f'{effect}, with error 34 or "Unknown error -1".',
        fatal=fatal,
        step=f"{off_the_path(file)} The stub is for linking only.",
        evidence={"cudaError": Cuda.STUB_LIBRARY} | evidence_of(file),
    )


def is_older_than(file: Candidate, driver: str | None) -> bool:
    return () < order(file.version) < order(driver)


def takes_compat(card: Card, note: CompatNote | None = None) -> bool | None:
    """Say whether a GPU has forward compatibility, by the library's own note where it has one."""
    known = [brand for brand in card.brands if brand]  # NVML's 0 is "unknown"
    answers = {b in note.brands if note else b not in BRANDS_WITHOUT_FORWARD_COMPAT for b in known}
    return answers.pop() if len(answers) == 1 else None


def compat_problem(
    code: int, file: Candidate, driver: str | None, why: str, *, on_path: bool = True
) -> Problem:
    """`code` is 803 or 804. A library that is not `on_path` is one that NVIDIA's runtime would put there."""
    unsupported = code == Cuda.COMPAT_NOT_SUPPORTED
    newer = bool(file.version and driver and not at_least(driver, file.version))
    return Problem(
        Reason.FORWARD_COMPAT_UNSUPPORTED if unsupported else Reason.COMPAT_LIBCUDA_MISMATCH,
        f"{LIBCUDA} {'resolves to' if on_path else 'would be'} {file.real_path}, a forward-compatibility "
        f"library, over kernel driver {driver}. {why}",
        step=off_the_path(file) if on_path else f"Remove {PurePosixPath(file.path).parent}.",
        # On the path, it would give 803 over any newer driver. The runtime leaves it out there.
        driver=file.version if newer and not on_path else None,
        machine=f"exactly driver {file.version}" if newer and on_path else None,
        evidence={"cudaError": code} | evidence_of(file),
    )
