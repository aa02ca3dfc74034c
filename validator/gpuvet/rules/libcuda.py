"""Does the right libcuda load? If it does and CUDA still will not start, `startup` finds the cause."""

from collections.abc import Iterator
from typing import Any

from gpuvet.model.facts import CallError, Candidate, Facts, Libcuda, Library, LibraryKind
from gpuvet.model.reasons import Reason
from gpuvet.model.report import Check, Finding, Severity, finding
from gpuvet.model.text import some
from gpuvet.model.versions import order
from gpuvet.nvidia.codes import Cuda
from gpuvet.nvidia.errors import describe_error
from gpuvet.rules.compat import note_objections
from gpuvet.rules.fixes import combined_fix
from gpuvet.rules.machines import machine_of
from gpuvet.rules.mig import nothing_to_test
from gpuvet.rules.probe_failures import probe_failure_finding
from gpuvet.rules.shadowing import compat_problem, evidence_of, is_older_than, stub_problem
from gpuvet.rules.startup import missing_libcuda, startup_failure

_WRONG_VERSION = (Cuda.SYSTEM_DRIVER_MISMATCH, Cuda.COMPAT_NOT_SUPPORTED)


def libcuda_findings(facts: Facts, explained: bool) -> Iterator[Finding]:
    libcuda = facts.libcuda
    if libcuda is None:
        return
    runtime, link, error = libcuda.runtime, libcuda.link, libcuda.init.error
    if runtime.file and runtime.kind is LibraryKind.STUB:
        yield _stub(runtime, runtime.file)
        return
    if link.file and link.kind is LibraryKind.STUB:
        yield _stub(link, link.file)
    # The rules below read an empty list of files or device nodes as their absence.
    unlisted = libcuda.failure or (facts.access.failure if facts.access else None)
    if failure := libcuda.init.failure or runtime.failure or unlisted:
        yield probe_failure_finding(Check.LIBCUDA, "The libcuda probe", failure)
        return
    if runtime.load_error and (runtime.file or libcuda.candidates):
        yield _broken(libcuda)
    elif error and error.code in _WRONG_VERSION and runtime.file and runtime.kind is LibraryKind.COMPAT:
        yield _compat(facts, runtime, runtime.file, error)
    elif (
        explained or facts.cuda_starts or (error and error.code == Cuda.NO_DEVICE and nothing_to_test(facts))
    ):
        return
    elif runtime.load_error:
        yield missing_libcuda(facts, libcuda)
    elif error and error.code in _WRONG_VERSION and runtime.file:
        yield _half_upgraded(facts, runtime, runtime.file, error)
    else:
        yield startup_failure(facts, error)


def _evidence(library: Library, file: Candidate) -> dict[str, Any]:
    return {"name": library.name, "path": file.real_path, "kind": library.kind} | evidence_of(file)


def _stub(library: Library, file: Candidate) -> Finding:
    problem = stub_problem(library.name, file)
    return finding(
        Check.LIBCUDA,
        problem.reason,
        problem.text,
        fix=problem.step,
        severity=Severity.ERROR if problem.fatal else Severity.WARNING,
        cudaError=library.version_result,
        **_evidence(library, file),
    )


def _broken(libcuda: Libcuda) -> Finding:
    file = libcuda.runtime.file or libcuda.candidates[0]
    return finding(
        Check.LIBCUDA,
        Reason.BROKEN_LIBCUDA,
        f"{file.path} is on the loader's path but cannot be used: {libcuda.runtime.load_error}.",
        **_evidence(libcuda.runtime, file),
    )


def _compat(facts: Facts, library: Library, file: Candidate, error: CallError) -> Finding:
    driver, older = facts.driver_version, is_older_than(file, facts.driver_version)
    models = sorted({gpu.name for gpu in facts.gpus if gpu.name})
    if error.code == Cuda.COMPAT_NOT_SUPPORTED:
        who = (
            models[0] if len(models) == 1 else f"One of these GPUs ({some(models)})" if models else "This GPU"
        )
        cause = f"{who} does not support forward compatibility"
    else:
        cause = "That library does not support this driver"
        if older:
            cause = "That library is older than the driver"
        elif order(file.version) > order(driver) > ():
            cause = "That library is newer than the driver, and does not reach back to it"
    on_path = facts.libcuda.candidates if facts.libcuda else ()
    note = next((c.note for c in on_path if c.real_path == file.real_path), None)
    objections = note_objections(note, facts) if note and not older else []
    why = f"{cause}: {describe_error(error)}."
    why += f" By its own note, {' and '.join(objections)}." if objections else ""
    problem = compat_problem(error.code, file, driver, why)
    return finding(
        Check.LIBCUDA,
        problem.reason,
        problem.text,
        fix=combined_fix([problem], machine_of(facts)),
        cudaError=error.code,
        driverVersion=driver,
        models=models,
        note=note,
        **_evidence(library, file),
    )


def _half_upgraded(facts: Facts, library: Library, file: Candidate, error: CallError) -> Finding:
    return finding(
        Check.LIBCUDA,
        Reason.DRIVER_LIBRARY_MISMATCH,
        f"The host's {file.real_path} does not fit driver {facts.driver_version}: {describe_error(error)}.",
        cudaError=error.code,
        driverVersion=facts.driver_version,
        **_evidence(library, file),
    )
