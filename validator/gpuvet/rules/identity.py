"""What follows directly from the measurements: the driver's versions, and each libcuda's kind."""

from collections import Counter
from dataclasses import replace
from pathlib import PurePosixPath

from gpuvet.codes import Cuda
from gpuvet.facts import Facts, Gpu, Library, LibraryKind, Model
from gpuvet.versions import branch, branch_cuda, cuda_version, numbers


def identified(facts: Facts) -> Facts:
    driver = (facts.kernel and facts.kernel.module_version) or (facts.nvml and facts.nvml.driver_version)
    facts = replace(facts, driver_version=driver if driver and numbers(driver) else None)
    if libcuda := facts.libcuda:
        runtime, link = (replace(lib, kind=_kind(lib, facts)) for lib in (libcuda.runtime, libcuda.link))
        facts = replace(facts, libcuda=replace(libcuda, runtime=runtime, link=link))
    return replace(facts, cuda_version=_cuda_version(facts), models=_models(facts))


def _models(facts: Facts) -> tuple[Model, ...] | None:
    """Return None unless NVML described every GPU."""
    gpus = facts.gpus
    if not gpus or any(gpu.error or not gpu.name for gpu in gpus):
        return None
    counts = Counter((g.name or "", g.memory_mib, g.compute_capability, _instances(g)) for g in gpus)
    return tuple(Model(name, count, size, level, mig) for (name, size, level, mig), count in counts.items())


def _instances(gpu: Gpu) -> int | None:
    return None if gpu.mig_instances is None else len(gpu.mig_instances)


def _cuda_version(facts: Facts) -> str | None:
    # Never NVML's answer: it follows whichever libcuda loads, a compat one included.
    if facts.libcuda and facts.libcuda.host_cuda_level:
        return cuda_version(facts.libcuda.host_cuda_level)
    # Under WSL there is no kernel module, and no version in libcuda's name, to match them by.
    library = facts.loaded(LibraryKind.HOST)
    if library and library.cuda_level and facts.cuda_starts:
        return cuda_version(library.cuda_level)
    return branch_cuda(facts.driver_version) if facts.driver_version else None


def _kind(library: Library, facts: Facts) -> LibraryKind | None:
    if library.file is None or library.load_error:
        return None
    if library.version_result in (Cuda.STUB_LIBRARY, Cuda.OLD_STUB):
        return LibraryKind.STUB
    file, driver = library.file, facts.driver_version
    if driver and file.version == driver:
        return LibraryKind.HOST
    if any("compat" in PurePosixPath(path).parent.name for path in (file.path, file.real_path)):
        return LibraryKind.COMPAT
    # Another version, elsewhere. It is the host's own, half upgraded, unless the driver's libraries are
    # there too and it merely shadows them.
    other_branch = branch(file.version or "") != branch(driver or "")
    nvml_fits = other_branch and bool(facts.nvml and facts.nvml.gpus is not None)
    shadows = any(c.version == driver for c in facts.libcuda.candidates) if facts.libcuda else False
    return LibraryKind.COMPAT if driver and file.version and (nvml_fits or shadows) else LibraryKind.HOST
