"""What a container runtime's message means, when it refuses to start a GPU container.

NVIDIA's runtime opens every GPU that a container asks for, so one bad GPU refuses a container that asks for
all. The message names an index at most. What the kernel's files showed a moment earlier tells the rest.
"""

import re
from dataclasses import replace
from typing import NamedTuple

from gpuvet.codes import NVML_WORDING, NvmlCode
from gpuvet.facts import Facts, Kernel
from gpuvet.reasons import CATALOGUE, Reason
from gpuvet.report import Check, Finding, finding
from gpuvet.rules.errors import HARDWARE_ERRORS, handle_error
from gpuvet.rules.kernel import INIT_FIX
from gpuvet.rules.naming import GpuName, for_these, listed, name_pci_gpu
from gpuvet.text import plain
from gpuvet.versions import DRIVER_VERSION

_DRIVER_FILE = rf"lib\w{{0,40}}(nv|cuda)[\w-]{{0,60}}\.so\.{DRIVER_VERSION}"
# The runtime makes the CDI devices of this kind itself, for each container.
_GENERATED = r"runtime\.nvidia\.com/"
REFUSALS = {
    rf"{_DRIVER_FILE}.*no such file": Reason.STALE_CDI_SPEC,
    # containerd 1, containerd 2, CRI-O, and the API server.
    r'no runtime for "[^"]*" is configured': Reason.RUNTIME_NOT_CONFIGURED,
    r"failed to find runtime handler|RuntimeHandler \S+ not supported": Reason.RUNTIME_NOT_CONFIGURED,
    r'RuntimeClass "[^"]*" not found': Reason.RUNTIME_NOT_CONFIGURED,
    rf"unresolvable CDI devices(?! {_GENERATED})": Reason.RUNTIME_NOT_CONFIGURED,
    r"nvidia-container-runtime\S*: (no such file|executable file not found)": Reason.RUNTIME_NOT_CONFIGURED,
    r"load library failed: libnvidia-ml\.so": Reason.RUNTIME_NOT_CONFIGURED,
}
_HIDDEN_CAUSE = rf"unresolvable CDI devices {_GENERATED}"
HIDDEN_CAUSE_FIX = (
    "Run `nvidia-ctk cdi generate >/dev/null` on the node, which prints the cause. "
    "Container toolkit 1.18.2 and newer put it in this message."
)
_FROM_THE_TOOLKIT = r"nvml|nvidia-container-cli|automatic CDI modifier"
_ABOUT_ONE_GPU = r"device handle(?: for index '(?P<index>\d{1,3})')?|detection error|device editors"
_NO_DEVICE_FILE = r"failed to stat CDI host device \W{1,3}(?P<path>/dev/(?:nvidia|dri/)[\w/-]{0,60})"
_NVML_NOT_FOUND = r"device handle[^:]{0,40}: (?:ERROR_NOT_FOUND|Not Found)"


class _Cause(NamedTuple):
    reason: Reason
    what: str = ""
    fix: str | None = None  # more exact than the usual one
    gpus: tuple[GpuName, ...] = ()


_NO_ACCESS = _Cause(
    Reason.DEVICE_ACCESS_DENIED,
    "NVIDIA's runtime itself may not open the device nodes, whichever user the container has.",
    "Check `user` in /etc/nvidia-container-runtime/config.toml against the owner and mode of /dev/nvidia*, "
    "and look for SELinux denials.",
)
_NVML_CAUSES: dict[int, _Cause] = {
    NvmlCode.DRIVER_NOT_LOADED: _Cause(Reason.DRIVER_NOT_LOADED),
    NvmlCode.VERSION_MISMATCH: _Cause(Reason.DRIVER_LIBRARY_MISMATCH),
    NvmlCode.NO_PERMISSION: _NO_ACCESS,
    NvmlCode.OPERATING_SYSTEM: _NO_ACCESS,
    NvmlCode.LIBRARY_NOT_FOUND: _Cause(
        Reason.RUNTIME_NOT_CONFIGURED,
        "NVIDIA's runtime does not find libnvidia-ml.so.1.",
        "Install the driver's libraries, or set `root` in /etc/nvidia-container-runtime/config.toml to "
        "where they are, such as /run/nvidia/driver.",
    ),
}


def runtime_finding(message: str, facts: Facts | None = None) -> Finding | None:
    """Return the cause, or None if the message is not about GPUs or does not tell."""
    text, facts = plain(message, 4000), facts or Facts()
    judged = _nvml_error(text, facts) or _missing_device(text, facts) or _set_up(text) or _untold(text, facts)
    if judged is None:
        return None
    found, cause = judged
    # Runtimes wrap the cause in a long chain of their own errors.
    start = max(0, found.end() - 200)
    excerpt = ("..." if start else "") + plain(text[start:], 400)
    return finding(
        Check.POD,
        cause.reason,
        f"{cause.what} A GPU container cannot start: {excerpt}",
        fix=for_these(cause.fix or CATALOGUE[cause.reason].fix, cause.gpus),
        matched=found[0][:200],
        gpus=cause.gpus or None,
    )


_Judged = tuple[re.Match[str], _Cause] | None


def _search(pattern: str, text: str) -> re.Match[str] | None:
    return re.search(pattern, text, re.IGNORECASE)


def _set_up(text: str) -> _Judged:
    matches = ((_search(pattern, text), reason) for pattern, reason in REFUSALS.items())
    return next(((found, _Cause(reason)) for found, reason in matches if found), None)


def _nvml_error(text: str, facts: Facts) -> _Judged:
    """The toolkit ends its message with NVML's words, or with the error's name if NVML did not load."""
    if not _search(_FROM_THE_TOOLKIT, text):
        return None
    spellings = {
        code: rf": (?:{words}|{name.removeprefix('NVML_')})\b"
        for code, ((name,), words) in NVML_WORDING.items()
    }
    for code, pattern in (spellings | {NvmlCode.NOT_FOUND: _NVML_NOT_FOUND}).items():
        if (found := _search(pattern, text)) and (cause := _nvml_cause(code, text, facts)):
            return found, cause
    return None


def _nvml_cause(code: int, text: str, facts: Facts) -> _Cause | None:
    steps = list(re.finditer(_ABOUT_ONE_GPU, text, re.IGNORECASE))
    if down := handle_error(code) if steps else HARDWARE_ERRORS.get(code):
        reason, what, fix = down
        gpus = _suspects(steps[-1]["index"] if steps else None, facts)
        return _Cause(reason, f"{listed(gpus) or 'A GPU'}: {what}.", fix, gpus)
    if code == NvmlCode.UNKNOWN:
        return _off_the_bus(facts) or _Cause(Reason.COMPUTE_FAILED, "NVML does not start on the host.")
    # A host for virtual machines says this too, but has no GPU of its own on the bus.
    if code == NvmlCode.GPU_NOT_FOUND and facts.gpus_on_bus:
        gpus = tuple(map(name_pci_gpu, facts.gpus_on_bus))
        what = f"The driver offers none of the GPUs on the PCI bus. Missing: {listed(gpus)}."
        return _Cause(Reason.GPU_COUNT_MISMATCH, what, INIT_FIX, gpus)
    return _NVML_CAUSES.get(code)


def _suspects(index: str | None, facts: Facts) -> tuple[GpuName, ...]:
    """Name the GPU that NVML could not open. An index alone is better than the wrong card."""
    cards = (facts.kernel or Kernel()).nvml_order
    if silent := _silent(facts):
        return silent if index is None or len(silent) > 1 else (replace(silent[0], index=int(index)),)
    if index is None:
        return (name_pci_gpu(cards[0], 0),) if len(cards) == 1 else ()
    place = int(index)
    # NVML does not count a GPU that failed to initialise, so each such GPU moves the later ones up.
    moved = any(card.initialised for card in cards) and not all(card.initialised for card in cards[:place])
    return (name_pci_gpu(cards[place], place) if place < len(cards) and not moved else GpuName(place),)


def _silent(facts: Facts) -> tuple[GpuName, ...]:
    cards = (facts.kernel or Kernel()).nvml_order
    return tuple(name_pci_gpu(card, index) for index, card in enumerate(cards) if card.responds is False)


def _off_the_bus(facts: Facts) -> _Cause | None:
    gpus = _silent(facts)
    return _Cause(Reason.GPU_LOST, f"{listed(gpus)}: no answer on the PCI bus.", None, gpus) if gpus else None


def _missing_device(text: str, facts: Facts) -> _Judged:
    if not (found := _search(_NO_DEVICE_FILE, text)):
        return None
    path = found["path"]
    if path.startswith("/dev/nvidia-uvm"):
        return found, _Cause(Reason.UVM_UNAVAILABLE, f"The CDI specification names {path}, which is absent.")
    what = f"The CDI specification names {path}, which is absent: it is stale, or that device is gone."
    return found, _off_the_bus(facts) or _Cause(Reason.STALE_CDI_SPEC, what)


def _untold(text: str, facts: Facts) -> _Judged:
    """Toolkits 1.18.0 and 1.18.1 hide every cause, and a lost GPU can give words that no table has."""
    lost = _off_the_bus(facts)
    if found := _search(_HIDDEN_CAUSE, text):
        what = "NVIDIA's runtime cannot list the node's GPUs, and this version of it does not say why."
        return found, lost or _Cause(Reason.GPU_NOT_INJECTED, what, HIDDEN_CAUSE_FIX)
    found = _search(_FROM_THE_TOOLKIT, text)
    return (found, lost) if found and lost else None
