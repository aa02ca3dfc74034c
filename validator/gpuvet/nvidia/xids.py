"""The Xid and SXid errors that the driver logs, and what each asks of the operator of a machine."""

import re
from enum import StrEnum
from typing import NamedTuple

from gpuvet.model.reasons import Reason

_XID = "NVIDIA's Xid catalog of October 2025, immediate actions"
_NVERROR = "nverror.h of the open kernel module, 595"


class XidKind(StrEnum):
    APPLICATION = "application"
    HARMLESS = "harmless"  # work can go on
    LOST = "lost"
    MEMORY = "memory"
    RESET = "reset"
    VARIES = "varies"  # its number says nothing: the rest of its line, or NVML's recovery action, does


class Xid(NamedTuple):
    kind: XidKind
    meaning: str
    source: str = _XID


_COPY_ENGINES = (39, 40, 41, 70, 71, 72, 75, 76, 77, 85, *range(126, 136))
_MEDIA_ENGINES = (60, 68, 82, 83, 84, 86, 88, 89, *range(96, 106), 139)
# Where the action is to ignore it or to restart the program, an Xid is harmless to the node. One that is
# unused since Ampere, or for which the catalog gives no action, has no row.
XIDS = {
    8: Xid(XidKind.HARMLESS, "a program's work timed out"),
    **dict.fromkeys((11, 25, 32), Xid(XidKind.APPLICATION, "invalid or corrupted push buffer")),
    13: Xid(XidKind.APPLICATION, "graphics engine exception"),
    31: Xid(XidKind.APPLICATION, "memory page fault"),
    **dict.fromkeys((37, 38), Xid(XidKind.HARMLESS, "driver firmware error")),
    **dict.fromkeys(_COPY_ENGINES, Xid(XidKind.HARMLESS, "copy engine error")),
    43: Xid(XidKind.APPLICATION, "a program's work was stopped"),
    44: Xid(XidKind.HARMLESS, "fault during a context switch"),
    45: Xid(XidKind.APPLICATION, "clean-up after an aborted program"),
    46: Xid(XidKind.RESET, "the GPU stopped processing"),
    48: Xid(XidKind.MEMORY, "double-bit ECC error"),
    54: Xid(XidKind.LOST, "auxiliary power is not connected"),
    **dict.fromkeys(_MEDIA_ENGINES, Xid(XidKind.HARMLESS, "video or image engine error")),
    62: Xid(XidKind.RESET, "an internal micro-controller halted"),
    63: Xid(XidKind.HARMLESS, "a row remap was recorded"),
    64: Xid(XidKind.MEMORY, "a row remap failed"),
    **dict.fromkeys((66, 67), Xid(XidKind.HARMLESS, "illegal access by the driver")),
    69: Xid(XidKind.APPLICATION, "graphics engine class error"),
    74: Xid(XidKind.RESET, "NVLink error"),
    79: Xid(XidKind.LOST, "fallen off the bus"),
    80: Xid(XidKind.APPLICATION, "corrupted data was sent to the GPU"),
    92: Xid(XidKind.HARMLESS, "high rate of corrected ECC errors"),
    93: Xid(XidKind.HARMLESS, "InfoROM wear limit"),
    94: Xid(XidKind.HARMLESS, "contained ECC error"),
    95: Xid(XidKind.MEMORY, "uncontained ECC error"),
    **dict.fromkeys((106, 107), Xid(XidKind.HARMLESS, "a test message")),
    109: Xid(XidKind.RESET, "a context switch timed out"),
    110: Xid(XidKind.RESET, "security fault"),
    119: Xid(XidKind.RESET, "GSP timeout"),
    120: Xid(XidKind.RESET, "GSP error"),
    121: Xid(XidKind.HARMLESS, "corrected C2C link error"),
    136: Xid(XidKind.RESET, "NVLink training failed"),
    137: Xid(XidKind.APPLICATION, "NVLink peer access error"),
    140: Xid(XidKind.MEMORY, "unrecovered ECC error"),
    141: Xid(XidKind.HARMLESS, "CUDA fast path error"),
    143: Xid(XidKind.RESET, "the GPU failed to initialise"),
    **dict.fromkeys(range(144, 151), Xid(XidKind.VARIES, "NVLink error")),
    151: Xid(XidKind.RESET, "key rotation failed, and the virtual machine must restart"),
    **dict.fromkeys((152, 153), Xid(XidKind.HARMLESS, "DLA error")),
    154: Xid(XidKind.VARIES, "the GPU's recovery action changed"),
    155: Xid(XidKind.RESET, "software-defined NVLink error"),
    156: Xid(XidKind.RESET, "a part of the GPU is to be retired"),
    157: Xid(XidKind.HARMLESS, "a part of the GPU could not be retired"),
    158: Xid(XidKind.RESET, "fatal timeout"),
    160: Xid(XidKind.HARMLESS, "a memory channel is to be retired"),
    161: Xid(XidKind.HARMLESS, "a memory channel could not be retired"),
    # These come with a 48, and say where its error was.
    171: Xid(XidKind.MEMORY, "uncorrectable DRAM error", _NVERROR),
    172: Xid(XidKind.MEMORY, "uncorrectable SRAM error", _NVERROR),
}
XID = r"Xid \((?:PCI:)?([0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2})[^)]*\): (\d{1,4})\b"
# An NVSwitch's error. The lines of detail that follow it have neither word.
SXID = r"SXid \(PCI:([0-9a-f:.]+)\): (\d+), (Fatal|Non-fatal)"
# In the line of an Xid whose gravity varies. "Drain P2P" asks for none.
ASKS_FOR_A_RESET = r"(?<!non)Fatal\s*XC\d|to 0x\d \((?:GPU Reset|Node Reboot|Drain and Reset)"
XID_REASONS = {
    XidKind.LOST: Reason.GPU_LOST,
    XidKind.MEMORY: Reason.ECC_UNCORRECTABLE,
    XidKind.RESET: Reason.GPU_RESET_REQUIRED,
}


def xid_address(found: re.Match[str]) -> str:
    """Return the PCI address in a match of XID, as sysfs spells it."""
    return f"{found[1][-10:].lower()}.0"
