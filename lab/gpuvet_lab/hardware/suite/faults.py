"""Steps that break CUDA for one process, through its environment alone, and expect the cause by name."""

import shutil
from pathlib import Path

from gpuvet.model.reasons import Verdict
from gpuvet_lab.hardware.suite.host import Host
from gpuvet_lab.hardware.suite.outcomes import Failed, Skipped

_FOR_INIT_CODE = {0: "Passed", 803: "Failed: CompatLibcudaMismatch", 804: "Failed: ForwardCompatUnsupported"}


def hidden(host: Host) -> str:
    return host.with_env(CUDA_VISIBLE_DEVICES="").check("Failed: DevicesHidden").headline


def empty_libcuda(host: Host) -> str:
    folder = host.scratch()
    (folder / "libcuda.so.1").touch()
    return host.with_libraries(folder).check("Failed: BrokenLibcuda").headline


def stub(host: Host) -> str:
    folder = host.scratch()
    shutil.copy(host.folder / "stubs/libcuda.so", folder / "libcuda.so.1")
    return host.with_libraries(folder).check("Failed: StubLibcuda").headline


def compat_folders(root: Path) -> list[Path]:
    # NVIDIA's own images keep the library a folder further down.
    patterns = (f"usr/local/cuda*/compat/{below}libcuda.so.1" for below in ("", "*/"))
    return sorted({file.resolve().parent for pattern in patterns for file in root.glob(pattern)})


def no_compat(_: Host) -> str:
    raise Skipped("There is no library in /usr/local/cuda*/compat, and --compat names none.")


def compat(folder: Path, host: Host) -> str:
    """What cuInit really gives with this library decides which verdict is true."""
    host = host.on_one_gpu().with_libraries(folder)
    seen = host.ask_cuda()
    if seen.init_code is None or not any(Path(file).parent == folder for file in seen.libcuda_files):
        raise Skipped(f"The loader does not take libcuda from {folder}. {seen.error or ''}")
    report = host.check(_FOR_INIT_CODE.get(seen.init_code), "--include-busy")
    if seen.init_code and report.verdict is not Verdict.FAILED:
        raise Failed(f"cuInit gives {seen.init_code}, and gpuvet says {report.headline!r}.")
    return f"With {seen.libcuda_files[0]}, cuInit gives {seen.init_code}. {report.headline}"
