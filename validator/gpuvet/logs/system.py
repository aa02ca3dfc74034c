"""What container runtimes, Kubernetes, the dynamic loader and shells say."""

import re

from gpuvet.logs.signs import Sign, failure
from gpuvet.reasons import Reason as R
from gpuvet.rules.runtime import HIDDEN_CAUSE_FIX, REFUSALS
from gpuvet.rules.symptoms import NO_LIBCUDA, NO_MODULE, NO_NVML, TOO_FEW, Symptom, Weight
from gpuvet.versions import DRIVER_VERSION

_LIBRARY = r"(?<![\w+.-])(?P<library>[\w+.-]{1,80}\.so(?:\.\d{1,4}){0,3})"
_DRIVER_FILE = (
    r"/(?:nvidia-(?:smi|cuda-mps|debugdump|modeset|caps)|nvidia(?:ctl|\d)"
    r"|\w{0,20}nvidia\w{0,20}\.(?:json|so))"
)
# A program that only warns has gone on without the library.
_OPTIONAL = (
    r"^(?!\W*(?:\w+\W+)?\w*(?:Error|Exception):)"
    r".*?(?:warn|(?<!/)\b(?:info|debug)\b(?!/)|(?-i:\b[WI]\d* )|ignor|skipp|dlerror|load library failed)"
)
# Where the shared rules' patterns are looked for.
_RUNTIME_KEYS = (
    "no such file",
    "no runtime for",
    "get sandbox runtime",
    "runtime handler",
    "runtime class",
    "unresolvable CDI",
    "nvidia-container",
)


def _missing(found: re.Match[str]) -> Symptom:
    library = found["library"]
    if library == "libcuda.so":
        note = "A driver need not provide this name: only libcuda.so.1 is promised."
        return Symptom(
            (R.MISSING_LIBRARY, *NO_LIBCUDA), note, "Link libcuda.so to the driver's libcuda.so.1."
        )
    if library.startswith(("libcuda.so", "libnvidia-ml.so")):
        return Symptom(NO_LIBCUDA if "cuda" in library else NO_NVML)
    return Symptom((R.MISSING_LIBRARY,), f"The loader cannot find {library}.")


def _undefined(found: re.Match[str]) -> Symptom:
    symbol = found["symbol"]
    if re.search(r"/stubs/lib(?:cuda|nvidia-ml)\.so[.\d]*: $", found.string[: found.start()]):
        return Symptom((R.STUB_LIBCUDA,))
    if re.match(r"cu[A-Z]|nvml[A-Z]", symbol):
        return Symptom((R.DRIVER_TOO_OLD, R.STUB_LIBCUDA), f"The driver's library lacks {symbol}.")
    return Symptom((R.LIBRARY_VERSION_SKEW,), f"A library of another version loads, and lacks {symbol}.")


_CONTAINERS = (
    failure(rf"«firmware/nvidia»/{DRIVER_VERSION}/gsp\w*\.bin\W{{1,3}}no such file", R.STALE_CDI_SPEC),
    failure(
        r"«failed to stat CDI host device» \W{1,2}/dev/(?:nvidia(?!-uvm)|dri/)",
        (R.STALE_CDI_SPEC, R.DRIVER_NOT_LOADED),
    ),
    failure(r"«load library failed»: libnvidia-ml", (R.RUNTIME_NOT_CONFIGURED, R.DRIVER_NOT_LOADED)),
    failure(
        r"«unresolvable CDI» devices runtime\.nvidia\.com/",
        (R.GPU_LOST, R.DRIVER_NOT_LOADED, R.DRIVER_LIBRARY_MISMATCH),
        "NVIDIA's runtime cannot list the GPUs, and this version of it does not say why.",
        fix=HIDDEN_CAUSE_FIX,
    ),
    # A library that does not load is read above, or is the loader's matter.
    *(
        failure(pattern.replace(".*", "…"), reason, keys=_RUNTIME_KEYS, unless="cannot open shared object")
        for pattern, reason in REFUSALS.items()
    ),
    failure(
        r"«could not select device driver»…(?:gpu|nvidia)|«OCI runtime» \W{1,2}nvidia\W{1,2} not found"
        r"|«unknown or invalid runtime name»: nvidia"
        r"|«Unknown runtime specified» nvidia|«failed to discover GPU vendor» from CDI"
        r"|«while adding custom device» \W{1,2}nvidia\.com/"
        r"|«nvidia-container»-(?:runtime-hook|toolkit|cli)\W{1,3}(?:executable file not found|no such file)",
        R.RUNTIME_NOT_CONFIGURED,
    ),
    failure(
        r"«unsatisfied condition»: (?:cuda >= (?P<program>\d{1,2}\.\d{1,2})|(?:brand|driver|arch)\b)",
        R.REQUIREMENT_NOT_MET,
        "The image's NVIDIA_REQUIRE_CUDA does not admit this driver or GPU.",
    ),
    failure(
        r"«nvidia-container»-cli\S{0,6} (?:mount|container) error: …(?:device rules|cgroup)",
        R.DEVICE_ACCESS_DENIED,
        "NVIDIA's runtime cannot set the container's device rules.",
        fix="Upgrade the NVIDIA Container Toolkit. If rootless, use CDI or set no-cgroups = true.",
    ),
    failure(
        r"«file creation failed»: …lib(?:nvidia|cuda)[\w.-]{1,40}: file exists",
        R.BROKEN_LIBCUDA,
        "The image holds driver libraries of its own, where the runtime mounts the host's.",
        fix="Remove libcuda.so* and libnvidia-*.so* from the image.",
    ),
    failure(
        r"«nvidia-container»-cli\S{0,6} device error: …unknown device",
        TOO_FEW,
    ),
    failure(r"«driver error: failed to process» request|«driver rpc error»: (?:failed|timed out)", NO_MODULE),
    failure(r"«WSL environment detected but no» adapters", R.NO_GPU_FOUND),
    failure(
        r"«while adding custom device» \W{1,2}/dev/nvidia(?!-uvm)", (R.DRIVER_NOT_LOADED, R.NO_GPU_FOUND)
    ),
    failure(
        r"«nvidia-persistenced»/socket\W{1,3}no such (?:file|device)",
        R.RUNTIME_NOT_CONFIGURED,
        "The runtime cannot mount the socket of nvidia-persistenced.",
        fix="Start nvidia-persistenced, or generate the CDI spec again. Do not mount the host's /run.",
    ),
    failure(
        r"«nvidia-container»-cli\S{0,6} [a-z]{3,20} error: \w",
        R.RUNTIME_NOT_CONFIGURED,
        "NVIDIA's runtime cannot set the container up.",
        fix="Run `nvidia-container-cli -k -d /dev/tty info` on the host, and upgrade the toolkit.",
        weight=Weight.UNREAD,
    ),
    failure(
        r"«error executing hook»\W{1,3}\S{0,100}nvidia-"
        r"|«nvidia-container-runtime»(?: did not terminate|: \w…(?:not found|no such))"
        r"|«error running»…hook…(?:nvidia-(?:ctk|cdi|container)|Auto-detected mode)"
        r"|«invoking the NVIDIA Container Runtime» Hook directly|«CDI device injection failed»"
        r"|(?:«failed to inject CDI devices»|«setting up CDI devices»):|«no known GPU vendor found»",
        (R.RUNTIME_NOT_CONFIGURED, R.STALE_CDI_SPEC, R.DRIVER_NOT_LOADED),
        "NVIDIA's hook or CDI spec cannot set the container up.",
        fix="Upgrade the NVIDIA Container Toolkit, and run `nvidia-ctk runtime configure`.",
        weight=Weight.UNREAD,
    ),
    failure(
        rf"(?:«cannot stat»|«error mounting»|«failed to fulfil mount» request)…{_DRIVER_FILE}…no such file",
        (R.STALE_CDI_SPEC, R.DRIVER_NOT_LOADED),
        weight=Weight.VAGUE,
        unless=r"\b(?:cp|mv|stat|install): cannot",
    ),
    failure(
        r"«number of devices unavailable for» nvidia\.com/|«no healthy devices present»…nvidia\.com/"
        r"|«have enough resource: nvidia»\.com/(?:gpu|mig)",
        (R.GPUS_NOT_ADVERTISED, R.GPU_BUSY),
        "The kubelet had no GPU to give to the pod.",
    ),
    failure(
        r"«Insufficient nvidia\.com»/",
        (R.GPUS_NOT_ADVERTISED, R.GPU_BUSY),
        "The scheduler finds no node with a free GPU.",
        weight=Weight.VAGUE,
        until="scheduled",
    ),
    failure(
        r"«Incompatible strategy detected»|«Incompatible platform detected»(?![,.])"
        r"|«No devices found\. Waiting indefinitely»",
        (R.GPU_NOT_INJECTED, R.DRIVER_NOT_LOADED, R.NO_GPU_FOUND),
        weight=Weight.VAGUE,
    ),
    failure(
        r"«failed to construct NVML resource» managers",
        R.GPUS_NOT_ADVERTISED,
        "The device plugin cannot list the GPUs.",
        weight=Weight.UNREAD,
    ),
    failure(
        r"«unhealthy devices nvidia»\.com/|nvidia\.com/\S+ «device marked unhealthy»",
        (R.GPUS_NOT_ADVERTISED, R.GPU_LOST, R.GPU_RESET_REQUIRED),
    ),
)
_LOADER = (
    Sign(rf"«while loading shared libraries»: (?:\S{{0,200}}/)?{_LIBRARY}: cannot open", _missing),
    Sign(rf"{_LIBRARY}(?: \(deleted\))?: «cannot open shared object»", _missing, unless=_OPTIONAL),
    Sign(r"(?P<library>«libcuda»\.so\.1): cannot open shared object", _missing),
    Sign(rf"{_LIBRARY} => not found", _missing, ("not found",)),
    Sign(rf"«Error loading shared library» {_LIBRARY}: No such", _missing),
    Sign(rf"(?:Library|Could not load library) {_LIBRARY} is «not found or cannot be loaded»", _missing),
    Sign(rf"«Unable to load any of» \{{{_LIBRARY}", _missing),
    Sign(rf"{_LIBRARY}\S{{0,10}} «not found in the system path»", _missing),  # PyTorch's wording
    Sign(r"«Could not find module» '(?P<library>(?:cu|nv)[\w-]{1,40}\.dll)'", _missing),
    Sign(rf"«Failure finding» \W{_LIBRARY}", _missing),  # cuda.pathfinder's wording
    Sign(r"«WinError» 126\]…Error loading \S{0,200}?\b(?P<library>\w{0,20}(?:cu|nv)\w{1,40}\.dll)", _missing),
    Sign(r"(?P<library>«libcuda»\.so) cannot found", _missing),  # Triton's wording
    failure(
        r"version \W(?P<needed>(?:GLIBC|GLIBCXX|CXXABI)_(?:[\d.]{1,12}|ABI_\w{1,20}))\W not found",
        R.GLIBC_TOO_OLD,
        "The program needs {needed}, which the system's library lacks.",
        keys=("version GLIBC", "version CXXABI", "not found required by"),
    ),
    failure(
        r"\b(?:«GLIBC»(?:XX)?|«CXXABI»)[_\s]?\d[\d.]{1,10}\W{0,2}(?:is |was )?(?:not found|missing)"
        r"|«Failed dependencies»: lib(?:c|m|stdc\+\+)\.so\.6\(GLIBC|\(GLIBC(?:XX)?_[\d.]+\)\S* is needed by",
        R.GLIBC_TOO_OLD,
        weight=Weight.VAGUE,
    ),
    failure(r"«version .lib»(?:cu|nv)[\w.]{1,40}\W not found", R.LIBRARY_VERSION_SKEW),
    Sign(r"«undefined symbol»: (?P<symbol>\w{1,120})", _undefined, unless=_OPTIONAL),
    failure(r"symbol \w+,? version lib\S+ «not defined in file»", R.LIBRARY_VERSION_SKEW),
    failure(r"«libcuda»\.so[.\d]*: (?:file too short|invalid ELF header)", R.BROKEN_LIBCUDA),
    failure(r"«wrong ELF class»", R.WRONG_ARCHITECTURE, unless=f"{_OPTIONAL}|load err"),
    failure(
        r"(?:exec /\S+|binary file|process caused|Errno 8\]):? \"?«exec format error»", R.WRONG_ARCHITECTURE
    ),
)
_SHELLS = (
    failure(
        r"(?:^|\d |signal: |error: |signal \d+ \()"
        r"(?:«Segmentation fault»|«Illegal instruction»|«Bus error»)"
        r"(?= \(core dumped\)|\)|$|:| \S*/)"
        r"|(?:received|with|by) signal \W?«SIGSEGV»|^«SIGSEGV»: segmentation|Signal 11 \(«SIGSEGV»\)",
        R.CRASHED,
        weight=Weight.AFTERMATH,
        wraps=False,
    ),
    # Windows' codes for an access violation and an illegal instruction.
    failure(r"(?:«exit status»|«exit code») 0xc00000(?:05|1d)\b", R.CRASHED, weight=Weight.AFTERMATH),
    failure(r"«Segmentation fault» \(core dumped\)", R.CRASHED, weight=Weight.AFTERMATH),
)
SIGNS = (*_CONTAINERS, *_LOADER, *_SHELLS)
