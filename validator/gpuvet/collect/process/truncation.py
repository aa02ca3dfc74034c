"""Notices a program that is cut short. The kernel starts one, and it dies of SIGSEGV or SIGBUS at once."""

import struct
from pathlib import Path

from gpuvet.collect.host.files import mapped

_PT_LOAD = 1
# By ELF class: e_phoff, e_phentsize and e_phnum of the header; p_type, p_offset and p_filesz of an entry.
_LAYOUTS = {b"\x7fELF\1": ("28xI10xHH", "II8xI"), b"\x7fELF\2": ("32xQ14xHH", "I4xQ16xQ")}


def missing_bytes(path: str) -> int:
    """How much the file lacks of what gets loaded. It runs without what follows that, such as its symbols."""
    with mapped(Path(path)) as data:
        if (layouts := _LAYOUTS.get(data[:5])) is None:
            return 0
        header, entry = (struct.Struct((">" if data[5:6] == b"\2" else "<") + fields) for fields in layouts)
        try:
            table, size, count = header.unpack_from(data)
            segments = [entry.unpack_from(data, table + index * size) for index in range(count)]
        except (struct.error, OverflowError):  # the kernel refuses this one itself
            return 0
        ends = (offset + length for kind, offset, length in segments if kind == _PT_LOAD and length)
        return max(0, max(ends, default=0) - len(data))
