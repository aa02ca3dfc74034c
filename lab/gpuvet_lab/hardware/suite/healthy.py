"""Steps on the machine as it is, which is taken to be healthy."""

import importlib.util
import select
import subprocess
import tarfile

from gpuvet.collect.host.recording.model import Recording
from gpuvet.model.facts import LibraryKind, Outcome
from gpuvet_lab.hardware.suite import processes
from gpuvet_lab.hardware.suite.host import WITNESS, Host
from gpuvet_lab.hardware.suite.outcomes import Failed, Skipped, expect

_HELD_MIB = 1500  # more than any driver reserves for itself


def idle(host: Host) -> str:
    if host.nvml.in_use:
        raise Skipped(f"A GPU already has {host.nvml.most_used_mib} MiB in use.")
    return f"{len(host.check('Passed').facts.vectoradd or ())} verified, and none was taken for busy."


def facts(host: Host) -> str:
    """The report's facts are those that the witness read."""
    gpu, seen, nvml = host.gpu, host.cuda, host.nvml
    found = host.check("Passed", "--include-busy").facts
    library = found.libcuda and found.libcuda.runtime
    if not (found.libcuda and library and library.file and seen.cuda_level):
        raise Failed("The report passed, and names no libcuda.")
    expect("libcuda's CUDA level", library.cuda_level, seen.cuda_level)
    if library.kind is LibraryKind.HOST:
        version = f"{seen.cuda_level // 1000}.{seen.cuda_level % 1000 // 10}"
        expect("The CUDA version", found.cuda_version, version)
    if library.file.real_path not in seen.libcuda_files:
        raise Failed(f"The report names {library.file.real_path}, and {seen.libcuda_files} loaded.")
    first = [candidate.path for candidate in found.libcuda.candidates[:1]]
    expect("The first libcuda on the loader's path", first, [library.file.path])
    verified = [result.gpu for result in found.vectoradd or () if result.outcome is Outcome.VERIFIED]
    expect("The set of untested devices", {d.uuid for d in seen.devices} - {g.uuid for g in verified}, set())
    if not nvml.error:
        expect("The driver's version", found.driver_version, nvml.driver)
        expect("The number of GPUs", len((found.nvml and found.nvml.gpus) or ()), nvml.gpu_count)
        index = next(target.index for target in verified if target.uuid == gpu.uuid)
        capability = next(each.compute_capability for each in found.gpus if each.index == index)
        expect("The compute capability", capability, gpu.capability)
    return f"Driver {found.driver_version}, CUDA {found.cuda_version} and {library.file.real_path} agree."


def cupy(host: Host) -> str:
    if importlib.util.find_spec("cupy") is None:
        raise Skipped(f"{host.python} has no cupy.")
    report = host.check("Passed", "--include-busy")
    results = report.facts.cupy or ()
    if too_new := [result.detail for result in results if "newer CUDA" in (result.detail or "")]:
        raise Skipped(f"{too_new[0]}.")
    if any(result.outcome is not Outcome.VERIFIED for result in results):
        raise Failed(" ".join(found.message for found in report.findings))
    models = {result.gpu.name for result in report.facts.vectoradd or ()}
    expect("The set of models that cupy ran on", {result.gpu.name for result in results}, models)
    return f"cupy verified the sum on {', '.join(sorted(models))}."


def one_gpu(host: Host) -> str:
    results = host.on_one_gpu().check("Passed", "--include-busy").facts.vectoradd or ()
    expect("The list of tested devices", [result.gpu.uuid for result in results], [host.gpu.uuid])
    return "CUDA_VISIBLE_DEVICES chose one device."


def busy(host: Host) -> str:
    if host.nvml.hides_memory:
        raise Skipped("NVML does not report this GPU's memory, so memory that is held cannot show.")
    host = host.on_one_gpu()
    command = (host.python, "-P", str(WITNESS), "hold", str(_HELD_MIB))
    with processes.started(command, host.environ, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout
        if not select.select([holder.stdout], [], [], host.seconds)[0]:
            raise Failed("The process that was to hold GPU memory hung.")
        if (answer := holder.stdout.readline().decode(errors="replace").strip()) != "holding":
            raise Skipped(f"No process could hold {_HELD_MIB} MiB: {answer or 'it crashed'}.")
        report = host.check("Unknown: GpuBusy")
        calls = {call.function for probe in host.runs[-1].probes for call in probe.calls}
        if "cuDevicePrimaryCtxRetain" in calls:
            raise Failed("gpuvet made a context on the busy GPU.")
        if any(gpu.compute_mode == "exclusive" for gpu in report.facts.gpus):
            return f"A GPU with {_HELD_MIB} MiB held was left alone."
        host.check("Passed", "--include-busy")
    return f"A GPU with {_HELD_MIB} MiB held was left alone, and passed with --include-busy."


def text(host: Host) -> str:
    done = host.run_python("-m", "gpuvet", "check", "--include-busy", *host.machine_options)
    if done.code or not done.last_line.endswith("Passed"):
        raise Failed(f"`gpuvet check` {done}")
    return "The text report ends with Passed."


def bundle(host: Host) -> str:
    file = host.scratch() / "bundle.tar.gz"
    done = host.run_python("-m", "gpuvet", "bundle", file, *host.machine_options)
    if not file.exists():
        raise Failed(f"`gpuvet bundle` {done}")
    with tarfile.open(file) as archive:
        member = archive.extractfile("gpuvet-bundle/recording.json")
        recording = member.read().decode() if member else ""
    calls = sum(len(probe.calls) for run in Recording.from_text(recording).runs for probe in run.probes)
    serials = [serial for serial in host.nvml.serials if len(serial) > len("N/A")]
    expect("The number of serial numbers in it", sum(serial in recording for serial in serials), 0)
    return f"Its recording holds {calls} calls, and none of {len(serials)} serial numbers."
