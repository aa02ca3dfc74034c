"""The kernel's messages about NVIDIA's driver. Pods and most users may not read them."""

import errno
import os
import re
from collections.abc import Iterable
from pathlib import Path

from gpuvet.model.text import plain

_MOST_BYTES = 32 << 20
_MOST_LINES = 200
_RECORD = re.compile(rb"^([0-7]),\d+,\d+,[^;\n]*;(.*)$", re.MULTILINE)  # higher priorities are user space's
_ABOUT_THE_DRIVER = re.compile(
    r"NVRM|nvidia|request_free_mem_region|unsigned module|module with unavailable key|PKCS#7", re.IGNORECASE
)
# The driver logs a GPU's serial number before its first Xid, and again when it falls off the bus.
_SERIAL = re.compile(
    r"GPU (?:at PCI:)?([0-9a-f]+:[0-9a-f]+:[0-9a-f]+)(?:\.0)?: "
    r"(?:.*\nNVRM: GPU Board Serial Number:|GPU serial number is) (\w{6,30})\b"
)
# The module's first line. It starts the NVSwitches, and probes the GPUs, before it prints its own banner.
_DRIVER_LOADS = ("Nvlink Core is being initialized", "NVRM: loading NVIDIA")


def read_kernel_log(root: Path) -> tuple[str, ...] | None:
    """Return the latest such lines since the driver last loaded, or None if the log cannot be read."""
    try:
        data = _drain(root / "dev/kmsg")
    except OSError:
        return None
    # A message of several lines is one record, with its line breaks escaped.
    texts = (record[2].decode(errors="replace").replace("\\x0a", " ") for record in _RECORD.finditer(data))
    lines = [plain(text, 600) for text in texts if _ABOUT_THE_DRIVER.search(text)]
    starts = ([i for i, line in enumerate(lines) if words in line] for words in _DRIVER_LOADS)
    loaded_at = next(filter(None, starts), [0])[-1]
    # A reload of the driver clears Xids. A refusal from before it may still be why a GPU is missing.
    current = [line for i, line in enumerate(lines) if i >= loaded_at or "Xid" not in line]
    # One crashing program can log the same Xid thousands of times, and must not push out the rest.
    # The details of an SXid follow it under the same number.
    latest = {
        re.sub(r"(Xid \([^)]*\): \d+(?:, Fatal|, Non-fatal)?).*", r"\1", line): line for line in current
    }
    xids = set([line for line in latest.values() if "Xid" in line][-_MOST_LINES:])
    recent = set(list(latest.values())[-_MOST_LINES:])
    return tuple(line for line in latest.values() if line in xids or line in recent)


def logged_serials(lines: Iterable[str]) -> dict[str, str]:
    """Return serial numbers by PCI address."""
    return {f"{address}.0": serial for address, serial in _SERIAL.findall("\n".join(lines))}


def _drain(path: Path) -> bytes:
    descriptor, data = os.open(path, os.O_RDONLY | os.O_NONBLOCK), bytearray()
    try:
        while len(data) < _MOST_BYTES:
            try:
                chunk = os.read(descriptor, 1 << 16)
            except BlockingIOError:
                break
            except OSError as error:
                if error.errno == errno.EPIPE:  # records were overwritten while we read
                    continue
                raise
            if not chunk:
                break
            data += chunk
    finally:
        os.close(descriptor)
    return bytes(data)
