"""What speaks for and against each cause, from the rest of a text and from what was measured."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from gpuvet.model.facts import Access, Facts, LibraryKind
from gpuvet.model.reasons import Layer, Trait
from gpuvet.model.reasons import Reason as R
from gpuvet.model.requirements import CudaSupport
from gpuvet.model.symptoms import LogFacts
from gpuvet.model.text import some
from gpuvet.model.versions import DRIVER_VERSION, branch, order
from gpuvet.nvidia.causes import NO_LIBCUDA, NO_MODULE
from gpuvet.nvidia.gpus import (
    BRANDS_WITHOUT_FORWARD_COMPAT,
    architecture_of_capability,
    architecture_of_device,
)
from gpuvet.rules.compat import cuda_support, dropped_gpus, without_forward_compat
from gpuvet.rules.startup import lacks_compute
from gpuvet.rules.targets import hides_every_gpu

_HINTS = {
    "suspended": (R.UVM_UNAVAILABLE, "The text tells of a suspend."),
    "vgpu": (R.VGPU_UNLICENSED, "The GPU is a virtual one."),
    "nvswitch": (R.FABRIC_NOT_READY, "The machine has NVSwitches."),
    "secure_boot": (R.MODULE_SIGNATURE_REJECTED, "Secure Boot is on."),
    "nouveau": (R.NOUVEAU_LOADED, "nouveau is in use."),
    "no_cgroups": (R.DEVICE_ACCESS_DENIED, "The text tells of no-cgroups or a daemon-reload."),
    "no_module": (R.DRIVER_NOT_LOADED, "/proc/driver/nvidia/version does not exist."),
    "no_mig": (R.MIG_NO_INSTANCES, "MIG is on, with no instance."),
    "exclusive": (R.GPU_BUSY, "The GPU is in an exclusive or prohibited mode."),
    "forked": (R.COMMAND_FAILED, "The error comes from a forked worker."),
}


def folder_named(word: str, known: LogFacts) -> str | None:
    """Return a libcuda, or else a folder of LD_LIBRARY_PATH, that lies in stubs/ or compat/."""
    files = (path for path in known.libcuda_paths if word in PurePosixPath(path).parts)
    folders = (path for path in known.library_path or () if word in PurePosixPath(path).parts)
    return next(files, None) or next(folders, None)


def compat_library(known: LogFacts) -> tuple[str | None, str | None]:
    """Return the compat libcuda that was loaded, or else one that is named, and its version."""
    loaded = known.facts.loaded(LibraryKind.COMPAT)
    if loaded and loaded.file and loaded.file.version:
        return loaded.file.real_path, loaded.file.version
    named = {path: version_in_name(path) for path in known.libcuda_paths if "/compat/" in path}
    return next(((path, version) for path, version in named.items() if version), (None, None))


def version_in_name(path: str) -> str | None:
    version = path.rpartition("libcuda.so.")[2]
    return version if re.fullmatch(DRIVER_VERSION, version) else None


def is_newer(version: str | None, than: str | None) -> bool:
    """Programs drop or pad parts of a version, so only those that both have are compared."""
    ours, theirs = order(version), order(than)
    return ours[: len(theirs)] > theirs[: len(ours)] if theirs else bool(ours)


def arguments_for(known: LogFacts) -> dict[R, str]:
    found: dict[R, str] = {}
    for reason, why in (*_libcuda(known), *_versions(known), *_access(known), *_hints(known)):
        found[reason] = f"{found[reason]} {why}" if reason in found else why
    return found


def ruled_out(known: LogFacts, live: Facts | None) -> set[R]:
    facts, out = known.facts, set()
    if live and live.cuda_starts:
        # A program can still hide the GPUs, or bring a libcuda of its own.
        out |= {r for r in R if r.entry.layer is Layer.KERNEL or r.has(Trait.NO_DRIVER_HERE)}
        if live.gpus and not live.loaded(LibraryKind.COMPAT):
            out.add(R.COMPUTE_FAILED)
    if "smi_works" in known.seen:  # perhaps on the host, so this says nothing of a container
        out |= {*NO_MODULE, R.WRONG_MODULE_FLAVOR}
    if facts.gpus or facts.gpus_on_bus:
        out.add(R.NO_GPU_FOUND)
    if facts.gpus and all(gpu.brand in BRANDS_WITHOUT_FORWARD_COMPAT for gpu in facts.gpus):
        out |= set(R.having(Trait.DATA_CENTER))
    if "device_node" in known.seen:
        out.add(R.GPU_NOT_INJECTED)
    if facts.libcuda and facts.libcuda.runtime.file:
        out |= set(NO_LIBCUDA[1:])
    if facts.access and (asked := facts.access.driver_capabilities) and not lacks_compute(asked):
        out.add(R.COMPUTE_NOT_INJECTED)
    if _support(known) in (CudaSupport.NATIVE, CudaSupport.MINOR_VERSION):
        out.add(R.DRIVER_TOO_OLD)
    return out


def _support(known: LogFacts) -> CudaSupport | None:
    support = cuda_support(known.program_cuda, known.facts) if known.program_cuda else None
    return support[0] if support else None


def _libcuda(known: LogFacts) -> Iterator[tuple[R, str]]:
    facts, driver = known.facts, known.facts.driver_version
    if stub := folder_named("stubs", known):
        yield R.STUB_LIBCUDA, f"The text names {stub}."
    (compat, version), host = compat_library(known), facts.host_libcuda_version
    if version and is_newer(driver, version):
        yield R.COMPAT_LIBCUDA_MISMATCH, f"{compat} is older than driver {driver}."
    elif host and driver and (is_newer(host, driver) or is_newer(driver, host)):
        yield R.DRIVER_LIBRARY_MISMATCH, f"The kernel module is {driver}, but libcuda is {host}."
    elif models := without_forward_compat(facts):
        over = f", and the driver is {driver}" if driver else ""
        yield R.FORWARD_COMPAT_UNSUPPORTED, f"{some(models)} has no forward compatibility{over}."
    if off_path := off_path_folder(known):
        yield R.LIBCUDA_OFF_LOADER_PATH, f"The driver is in {off_path}, which LD_LIBRARY_PATH does not name."


def off_path_folder(known: LogFacts) -> str | None:
    """Return a folder of the driver that the loader does not search by itself, as on GKE."""
    for folder in (PurePosixPath(path).parent for path in known.libcuda_paths):
        unusual = {"nvidia", "opengl-driver"} & set(folder.parts) and not {"stubs", "compat"} & set(
            folder.parts
        )
        if unusual and str(folder) not in (known.library_path or ()):
            return str(folder)
    return None


def _versions(known: LogFacts) -> Iterator[tuple[R, str]]:
    facts, wanted = known.facts, known.program_cuda
    offered = facts.cuda_version
    need, have = order(wanted), order(offered)
    if wanted and (dropped := dropped_gpus(wanted, facts)):
        yield R.NO_KERNEL_IMAGE, f"{dropped}."
    if need and have and need > have:
        driver = f"driver {facts.driver_version}" if facts.driver_version else "the driver"
        gap = f"The program is for CUDA {wanted}, and {driver} supports CUDA {offered}."
        yield R.PTX_TOO_NEW, gap
        if need[0] > have[0] or _support(known) is not CudaSupport.MINOR_VERSION:
            yield R.DRIVER_TOO_OLD, gap
    kinds = [architecture_of_capability(gpu.compute_capability) for gpu in facts.gpus]
    for kind in {*kinds, *(architecture_of_device(gpu.device_id) for gpu in facts.gpus_on_bus)}:
        if kind and kind.last_branch and (branch(facts.driver_version or "") or 0) > kind.last_branch:
            yield R.GPU_UNSUPPORTED_BY_DRIVER, f"{kind.name} GPUs need branch {kind.last_branch} or older."


def _access(known: LogFacts) -> Iterator[tuple[R, str]]:
    facts, access = known.facts, known.facts.access or Access()
    visible = access.cuda_visible_devices
    # Only nvidia-smi's table, or a measurement, shows how many GPUs there are.
    if visible in ("", "-1") or ("smi_works" in known.seen and hides_every_gpu(facts)):
        yield R.DEVICES_HIDDEN, f"CUDA_VISIBLE_DEVICES is {visible!r}, which selects no GPU."
    if (asked := access.driver_capabilities) and lacks_compute(asked):
        yield R.COMPUTE_NOT_INJECTED, f"The container's driver capabilities are {asked!r}."


def _hints(known: LogFacts) -> Iterator[tuple[R, str]]:
    return (hint for mark, hint in _HINTS.items() if mark in known.seen)
