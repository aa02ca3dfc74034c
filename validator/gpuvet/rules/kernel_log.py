"""What the kernel's messages mean. A message tells of the past, so it fails only a GPU that is broken now."""

import re
from collections.abc import Iterator

from gpuvet.facts import Facts, Outcome, PciGpu
from gpuvet.reasons import Reason
from gpuvet.report import Check, Finding, Severity, finding
from gpuvet.rules.targets import is_selected
from gpuvet.tables import XIDS, XidKind
from gpuvet.text import some

SIGNATURE_REFUSED = r"unsigned module loading is restricted|(unsigned module|unavailable key) is rejected"
HMM_FAILED = r"request_free_mem_region\(\) err"
_ABOUT_ONE_GPU = {
    r"requires use of the NVIDIA open kernel modules": Reason.WRONG_MODULE_FLAVOR,
    r"not supported by open": Reason.WRONG_MODULE_FLAVOR,
    r"Legacy drivers|is not supported by the.{1,40} driver release": Reason.GPU_UNSUPPORTED_BY_DRIVER,
    r"fallen off the bus": Reason.GPU_LOST,
}
_XID = re.compile(
    r"Xid \((?:PCI:)?([0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2})[^)]*\): (\d{1,4})\b", re.IGNORECASE
)
_XID_REASONS = {
    XidKind.LOST: Reason.GPU_LOST,
    XidKind.MEMORY: Reason.ECC_UNCORRECTABLE,
    XidKind.RESET: Reason.GPU_RESET_REQUIRED,
}


def _lines(facts: Facts) -> tuple[str, ...]:
    return (facts.kernel and facts.kernel.log) or ()


def logged(facts: Facts, pattern: str) -> str | None:
    """Return the latest line that matches."""
    return next((line for line in reversed(_lines(facts)) if re.search(pattern, line, re.IGNORECASE)), None)


def logged_refusal(facts: Facts, gpu: PciGpu) -> tuple[Reason, str] | None:
    """Return why the driver said that it would not use this GPU."""
    for line in reversed(_lines(facts)):
        # The message about legacy drivers names a model and no address.
        no_address = not re.search(r"[0-9a-f]{4}:[0-9a-f]{2}:", line, re.IGNORECASE)
        about_it = gpu.address in line.lower() or (no_address and gpu.driver is None)
        words = line.replace("NVRM: ", "")
        for pattern, reason in _ABOUT_ONE_GPU.items():
            if about_it and "Xid" not in line and re.search(pattern, words):
                return reason, words
    return None


def xid_findings(facts: Facts) -> Iterator[Finding]:
    groups: dict[tuple[Reason, Severity], dict[str, str]] = {}
    for line in _lines(facts):
        if found := _XID.search(line):
            address, number = f"{found[1][-10:].lower()}.0", int(found[2])
            xid = XIDS.get(number)
            if xid and xid.kind in _XID_REASONS:
                key = (
                    _XID_REASONS[xid.kind],
                    Severity.ERROR if _is_broken(address, facts) else Severity.WARNING,
                )
            else:
                key = (Reason.XID_LOGGED, Severity.INFO if xid else Severity.WARNING)
            what = "not a known one" if xid is None else xid.meaning
            blame = "; usually the application's fault" if xid and xid.kind is XidKind.APPLICATION else ""
            groups.setdefault(key, {})[f"Xid {number} ({what}{blame}) on {address}"] = line
    for (reason, severity), xids in groups.items():
        cured = severity is Severity.WARNING and reason is not Reason.XID_LOGGED
        text = f"The kernel log has {some(list(xids))}." + (
            " No GPU here shows that fault now." if cured else ""
        )
        yield finding(Check.DRIVER, reason, text, severity=severity, log=list(xids.values())[:8])


def _is_broken(address: str, facts: Facts) -> bool:
    if facts.nvml is None:  # nothing has been tried yet
        return False
    gpu = next((gpu for gpu in facts.gpus if gpu.pci_address == address), None)
    if gpu is None:
        # Either lost, or simply not given to this container.
        errors = any(gpu.error and is_selected(gpu, facts) for gpu in facts.gpus)
        return errors or facts.sees_every_gpu or not (facts.gpus or facts.cuda_starts)
    failed = (Outcome.WRONG, Outcome.ERROR, Outcome.NO_ANSWER)
    return bool(gpu.error) or any(
        r.gpu.index == gpu.index and r.outcome in failed for r in facts.vectoradd or ()
    )
