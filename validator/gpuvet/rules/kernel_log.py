"""What the kernel's messages mean. A message tells of the past, so it fails only a GPU that is broken now."""

import re
from collections.abc import Iterator

from gpuvet.model.facts import Facts, PciGpu
from gpuvet.model.reasons import Reason
from gpuvet.model.report import Check, Finding, Severity, finding
from gpuvet.model.text import some
from gpuvet.nvidia.kernel_messages import ABOUT_ONE_GPU, FELL_OFF, NEEDS_OPEN
from gpuvet.nvidia.remedies import SXID_FIX
from gpuvet.nvidia.xids import ASKS_FOR_A_RESET, SXID, XID, XID_REASONS, XIDS, Xid, XidKind, xid_address
from gpuvet.rules.compute import is_faulty
from gpuvet.rules.gpus import why_down
from gpuvet.rules.naming import for_these, listed, name_address
from gpuvet.rules.targets import is_selected


def _lines(facts: Facts) -> tuple[str, ...]:
    return (facts.kernel and facts.kernel.log) or ()


def logged_refusal(facts: Facts, gpu: PciGpu) -> tuple[Reason, str, str | None] | None:
    """Return the reason for which the driver said that it would not use this GPU, its words, and a fix."""
    # A GPU that the driver holds now was refused, if at all, by an earlier one.
    is_open = facts.kernel is not None and facts.kernel.module_flavor == "open"
    possible = ABOUT_ONE_GPU if gpu.driver is None else [FELL_OFF] if is_open else [FELL_OFF, NEEDS_OPEN]
    for line in reversed(_lines(facts)):
        # The message about legacy drivers names a model and no address.
        no_address = not re.search(r"[0-9a-f]{4}:[0-9a-f]{2}:", line, re.IGNORECASE)
        about_it = gpu.address in line.lower() or (no_address and gpu.driver is None)
        words = line.replace("NVRM: ", "")
        for pattern in possible:
            if about_it and "Xid" not in line and re.search(pattern, words):
                reason, fix = ABOUT_ONE_GPU[pattern]
                return reason, f'The kernel log says: "{words}"', fix
    return None


def xid_findings(facts: Facts) -> Iterator[Finding]:
    yield from _sxid_findings(facts)
    groups: dict[tuple[Reason, Severity], dict[tuple[str, str], str]] = {}
    for line in _lines(facts):
        if found := re.search(XID, line, re.IGNORECASE):
            address, number = xid_address(found), int(found[2])
            xid = XIDS.get(number)
            if xid and xid.kind is XidKind.VARIES and re.search(ASKS_FOR_A_RESET, line, re.IGNORECASE):
                xid = xid._replace(kind=XidKind.RESET)
            what = "not a known one" if xid is None else xid.meaning
            blame = "; usually the application's fault" if xid and xid.kind is XidKind.APPLICATION else ""
            group = groups.setdefault(_gravity(xid, address, facts), {})
            group[f"Xid {number} ({what}{blame})", address] = line
    for (reason, severity), xids in groups.items():
        text = f"The kernel log has {some([f'{xid} on {address}' for xid, address in xids])}."
        gpus = [name_address(address, facts) for address in dict.fromkeys(address for _, address in xids)]
        if severity is Severity.ERROR:
            text += f" That is {listed(gpus)}."
        elif reason is not Reason.XID_LOGGED:
            text += " Nothing measured here confirms it."
        fix, lines = for_these(reason.entry.fix, gpus), list(xids.values())[:8]
        yield finding(Check.DRIVER, reason, text, fix=fix, severity=severity, log=lines, gpus=gpus)


def _gravity(xid: Xid | None, address: str, facts: Facts) -> tuple[Reason, Severity]:
    if xid and xid.kind in XID_REASONS:
        broken = _is_broken(address, xid.kind, facts)
        return XID_REASONS[xid.kind], Severity.ERROR if broken else Severity.WARNING
    return Reason.XID_LOGGED, Severity.INFO if xid else Severity.WARNING


def _sxid_findings(facts: Facts) -> Iterator[Finding]:
    """A kernel on one GPU never crosses a switch, so nothing measured here could refute a fatal one."""
    errors = [found for line in _lines(facts) if (found := re.search(SXID, line))]
    for gravity, reason, severity, fix in (
        ("Fatal", Reason.GPU_RESET_REQUIRED, Severity.ERROR, SXID_FIX),
        ("Non-fatal", Reason.XID_LOGGED, Severity.INFO, "Nothing to fix, unless it keeps coming."),
    ):
        if alike := [found for found in errors if found[3] == gravity]:
            named = some([f"SXid {found[2]} on the NVSwitch at {found[1]}" for found in alike])
            text, lines = f"The kernel log has {gravity.lower()} {named}.", [f.string for f in alike[:8]]
            yield finding(Check.DRIVER, reason, text, fix=fix, severity=severity, log=lines)


def _is_broken(address: str, kind: XidKind, facts: Facts) -> bool:
    """Only what was measured now confirms an Xid: a reset may have cured it, or the GPU may not be ours."""
    if facts.nvml is None:  # nothing has been tried yet
        return False
    if facts.nvml.gpus is None:
        return kind is XidKind.LOST and not facts.cuda_starts  # no reset brings back a lost GPU
    gpu = next((gpu for gpu in facts.gpus if gpu.pci_address == address), None)
    if gpu is None:
        down = any(why_down(g, facts) and not g.pci_address and is_selected(g, facts) for g in facts.gpus)
        return down or (facts.sees_every_gpu and len(facts.gpus) < len(facts.gpus_on_bus))
    own = (result for result in facts.vectoradd or () if result.gpu.index == gpu.index)
    return bool(why_down(gpu, facts) and is_selected(gpu, facts)) or any(is_faulty(r, facts) for r in own)
