"""The driver and the kinds of GPU that facts describe, whether they were measured or found in a log."""

from dataclasses import replace

from gpuvet.model.facts import Facts, LibraryKind, PciGpu
from gpuvet.model.machine import Card, Machine, Origin
from gpuvet.model.versions import cuda_version
from gpuvet.nvidia.gpus import architecture_of_device, card_printed_as
from gpuvet.nvidia.releases import branch_cuda
from gpuvet.rules.targets import is_selected

_CPUS = {"amd64": "x86_64", "arm64": "aarch64", "386": "i386", "i686": "i386"}


def cpu_named(name: str) -> str:
    """Turn the names that Go, OCI and Kubernetes use into those of `uname -m`."""
    return _CPUS.get(name, name)


def machine_of(facts: Facts, *, driver: str | None = None, cpu: str | None = None) -> Machine:
    """Describe another machine from its report; with `driver`, as it would be after that is rolled out.

    `cpu` (amd64 or x86_64) replaces the report's, which the first release did not record.
    """
    gpus = [gpu for gpu in facts.gpus if is_selected(gpu, facts)]
    cards = [Card(g.name, g.compute_capability, () if g.brand is None else (g.brand,)) for g in gpus]
    for model in () if gpus else facts.models or ():  # a shortened report has only these
        known = card_printed_as(model.name)
        cards.append(replace(known, compute_capability=model.compute_capability or known.compute_capability))
    loaded = facts.libcuda.runtime.file if facts.libcuda and facts.cuda_starts else None
    cpu = cpu or facts.cpu
    machine = Machine(
        Origin.REPORT,
        driver_version=facts.driver_version,
        cuda_version=facts.cuda_version,
        cards=tuple(dict.fromkeys(cards)),
        glibc=facts.glibc or None,
        cpu=cpu_named(cpu) if cpu else None,
        compat_cuda=_working_compat(facts),
        working_libcuda=loaded.real_path if loaded else None,
    )
    return machine.with_driver(driver, branch_cuda(driver)) if driver else machine


def card_on_bus(gpu: PciGpu) -> Card:
    """Without a driver, a GPU's PCI ID tells only its architecture, and only where that has a limit."""
    architecture = architecture_of_device(gpu.device_id)
    return Card(architecture.name, next(iter(architecture.capabilities), None)) if architecture else Card()


def _working_compat(facts: Facts) -> str | None:
    library = facts.loaded(LibraryKind.COMPAT)
    return cuda_version(library.cuda_level) if library and library.cuda_level and facts.cuda_starts else None
