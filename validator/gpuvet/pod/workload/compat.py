"""Compat libraries that an image puts on the loader's path only as it starts, by code that we do not run."""

import glob
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from gpuvet.collect.host import isolate
from gpuvet.collect.host.cuda import Driver
from gpuvet.collect.host.isolate import CallTracker, Probe
from gpuvet.model.facts import FailureKind, ProbeFailure
from gpuvet.model.report import Finding
from gpuvet.nvidia.libraries import LIBCUDA

_NGC, _VLLM = "_CUDA_COMPAT_PATH", "VLLM_ENABLE_CUDA_COMPATIBILITY"


@dataclass(frozen=True)
class CompatSwitch:
    variable: str
    folder: str

    def named_in(self, found: Finding) -> Finding:
        """Name the variable in the fix, since it was not the user who changed LD_LIBRARY_PATH."""
        fix = found.fix.replace(f"Take {self.folder} out of LD_LIBRARY_PATH", f"Unset {self.variable}")
        return replace(found, fix=fix)


def switch_compat_on(timeout: float) -> CompatSwitch | None:
    """May re-execute this program, since the loader reads LD_LIBRARY_PATH only at start-up."""
    switch, path = _switch(os.environ), os.environ.get("LD_LIBRARY_PATH", "")
    if switch and path.partition(":")[0] != switch.folder:
        if switch.variable == _NGC and _is_refused(switch.folder, timeout):  # its entrypoint tries it too
            return None
        path = f"{switch.folder}:{path}" if path else switch.folder
        os.execve(sys.executable, sys.orig_argv, {**os.environ, "LD_LIBRARY_PATH": path})
    return switch


def _switch(environ: Mapping[str, str]) -> CompatSwitch | None:
    places = []
    if environ.get(_VLLM, "").strip().lower() in ("1", "true"):
        conda = (prefix := environ.get("CONDA_PREFIX")) and f"{prefix}/cuda-compat"
        toolkits = sorted(glob.glob("/usr/local/cuda-*.*/compat"), reverse=True)  # noqa: PTH207
        places += [
            (_VLLM, folder) for folder in (environ.get("VLLM_CUDA_COMPATIBILITY_PATH"), conda, *toolkits)
        ]
    if top := environ.get(_NGC):
        places.append((_NGC, f"{top}/lib.real"))
    switches = (CompatSwitch(variable, os.path.normpath(folder)) for variable, folder in places if folder)
    return next((s for s in switches if os.path.isfile(f"{s.folder}/{LIBCUDA}")), None)  # noqa: PTH113


def _is_refused(folder: str, timeout: float) -> bool:
    """A slow driver is no refusal: the checks that follow will say what became of it."""
    probe = Probe(partial(_start, f"{folder}/{LIBCUDA}"))
    isolate.run([probe], timeout)
    return (
        probe.result.kind is FailureKind.CRASHED
        if isinstance(probe.result, ProbeFailure)
        else probe.result != 0
    )


def _start(library: str, watch: CallTracker) -> int:
    return Driver(library, watch).status("cuInit", 0)
