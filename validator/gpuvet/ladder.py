"""The three rungs. Each takes the facts so far and adds what it measures."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from gpuvet.facts import CudaInit, Facts, Libcuda, Library, Nvml, Outcome, Sum, Target, Trouble
from gpuvet.probes import isolate
from gpuvet.probes.access import read_access
from gpuvet.probes.cuda import LINK_NAME, RUNTIME_NAME
from gpuvet.probes.cupy_sum import cupy_sum
from gpuvet.probes.driver_sum import driver_sum
from gpuvet.probes.isolate import Probe, Watch
from gpuvet.probes.kernel import read_kernel
from gpuvet.probes.libcuda import identify, initialise
from gpuvet.probes.loader import Loader, off_path
from gpuvet.probes.nvml import read_nvml
from gpuvet.probes.vectors import Vectors
from gpuvet.rules.targets import busy_detail, can_compute, one_of_each_model, targets

DEFAULT_TIMEOUT = 60.0  # without persistence mode, waking eight GPUs can take tens of seconds


@dataclass(frozen=True)
class Options:
    root: Path = Path("/")
    timeout: float = DEFAULT_TIMEOUT  # for each probe
    all_gpus: bool = False
    include_busy: bool = False


def climb(options: Options) -> Facts:
    """Measure all that can be measured here, even above a broken rung."""
    facts = libcuda_rung(driver_rung(Facts(), options), options)
    return _compute(facts, options)


def driver_rung(facts: Facts, options: Options) -> Facts:
    return replace(facts, kernel=read_kernel(options.root))


def libcuda_rung(facts: Facts, options: Options) -> Facts:
    nvml, init = Probe(read_nvml), Probe(initialise)
    runtime, link = (Probe(partial(identify, name)) for name in (RUNTIME_NAME, LINK_NAME))
    access = Probe(partial(read_access, options.root, options.all_gpus))
    isolate.run([nvml, init, runtime, link, access], options.timeout)
    candidates = Loader(os.environ).candidates(RUNTIME_NAME)
    libcuda = Libcuda(
        runtime=_library(RUNTIME_NAME, runtime),
        link=_library(LINK_NAME, link),
        init=CudaInit(trouble=init.result) if isinstance(init.result, Trouble) else init.result,
        candidates=candidates,
        off_path=() if candidates else off_path(RUNTIME_NAME),
    )
    # The first CUDA call can load kernel modules, so their state is read again.
    kernel = read_kernel(options.root)
    return replace(
        facts,
        kernel=kernel,
        access=None if isinstance(access.result, Trouble) else access.result,
        nvml=_nvml(nvml),
        libcuda=replace(libcuda, host_cuda_level=_host_cuda_level(libcuda, kernel.module_version, options)),
    )


def vectoradd_rung(facts: Facts, options: Options) -> Facts:
    # A workload may have taken a GPU since the last container looked.
    nvml = Probe(read_nvml)
    isolate.run([nvml], options.timeout)
    return _compute(replace(facts, nvml=_nvml(nvml)), options)


def _compute(facts: Facts, options: Options) -> Facts:
    if not can_compute(facts):
        return replace(facts, vectoradd=())
    loads = targets(facts)
    details = {} if options.include_busy else {gpu: busy_detail(load) for gpu, load in loads.items()}
    sums = {gpu: Sum(gpu, Outcome.BUSY, detail) for gpu, detail in details.items() if detail}
    vectors = Vectors()
    sums |= _run_sums(driver_sum, [gpu for gpu in loads if gpu not in sums], vectors, options)
    results = tuple(sums[gpu] for gpu in loads)
    cupy = _run_sums(cupy_sum, one_of_each_model(results), vectors, options)
    return replace(facts, vectoradd=results, cupy=tuple(cupy.values()))


def _run_sums(
    add: Callable[[Target, Vectors, Watch], Sum], gpus: Sequence[Target], vectors: Vectors, options: Options
) -> dict[Target, Sum]:
    probes = {gpu: Probe(partial(add, gpu, vectors)) for gpu in gpus}
    isolate.run(list(probes.values()), options.timeout)
    return {
        gpu: Sum(gpu, Outcome.NO_ANSWER, trouble=p.result) if isinstance(p.result, Trouble) else p.result
        for gpu, p in probes.items()
    }


def _host_cuda_level(libcuda: Libcuda, module_version: str | None, options: Options) -> int | None:
    """Ask the libcuda that matches the kernel module, which need not be the one that loads."""
    if module_version is None:
        return None
    if libcuda.runtime.file and libcuda.runtime.file.version == module_version:
        return libcuda.runtime.cuda_level
    own = next((c for c in libcuda.candidates + libcuda.off_path if c.version == module_version), None)
    if own is None:
        return None
    probe = Probe(partial(identify, own.real_path))
    isolate.run([probe], options.timeout)
    return _library(own.real_path, probe).cuda_level


def _library(name: str, probe: Probe[Library]) -> Library:
    return Library(name, trouble=probe.result) if isinstance(probe.result, Trouble) else probe.result


def _nvml(probe: Probe[Nvml]) -> Nvml:
    return Nvml(trouble=probe.result) if isinstance(probe.result, Trouble) else probe.result
