"""What follows from the measurements: the driver's versions, each libcuda's kind, each GPU's card."""

from collections import Counter
from dataclasses import replace
from pathlib import PurePosixPath

from gpuvet.model.facts import Facts, Gpu, Library, LibraryKind, Model
from gpuvet.model.versions import branch, cuda_version, numbers
from gpuvet.nvidia.codes import Cuda
from gpuvet.nvidia.releases import branch_cuda


def identified(facts: Facts) -> Facts:
    driver = (facts.kernel and facts.kernel.module_version) or (facts.nvml and facts.nvml.driver_version)
    facts = replace(facts, driver_version=driver if driver and numbers(driver) else None)
    facts = _with_silent_gpus_named(_with_exclusions(facts))
    if libcuda := facts.libcuda:
        runtime, link = (replace(lib, kind=_kind(lib, facts)) for lib in (libcuda.runtime, libcuda.link))
        facts = replace(facts, libcuda=replace(libcuda, runtime=runtime, link=link))
    return replace(facts, cuda_version=_cuda_version(facts), models=_models(facts))


def _with_exclusions(facts: Facts) -> Facts:
    """NVML lists them even in a container from which the kernel's entries are hidden."""
    kernel, excluded = facts.kernel, facts.nvml and facts.nvml.excluded
    if not (kernel and kernel.pci_gpus and excluded):
        return facts
    gpus = tuple(replace(gpu, excluded=True) if gpu.address in excluded else gpu for gpu in kernel.pci_gpus)
    return replace(facts, kernel=replace(kernel, pci_gpus=gpus))


def _with_silent_gpus_named(facts: Facts) -> Facts:
    """NVML gives only the index of a GPU that is down. The kernel knows the rest, and both go by address."""
    kernel, nvml = facts.kernel, facts.nvml
    if not (kernel and nvml and nvml.gpus and any(gpu.error for gpu in nvml.gpus)):
        return facts
    nodes = facts.access.device_nodes if facts.access else ()
    given = [card for card in kernel.nvml_order if f"/dev/nvidia{card.minor}" in nodes]
    cards = next((cards for cards in (kernel.nvml_order, given) if len(cards) == len(nvml.gpus)), None)
    pairs = list(zip(nvml.gpus, cards or (), strict=False))
    if not pairs or any(gpu.pci_address not in (None, card.address) for gpu, card in pairs):
        return facts
    gpus = tuple(
        replace(
            g,
            pci_address=c.address,
            uuid=g.uuid or c.uuid,
            name=g.name or c.name,
            serial=g.serial or c.serial,
        )
        for g, c in pairs
    )
    return replace(facts, nvml=replace(nvml, gpus=gpus))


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
