"""What a libcuda says of itself, without being loaded."""

import json
import re
from collections.abc import Iterable

from gpuvet.collect.files.binaries.data import Data, Span, search
from gpuvet.collect.files.binaries.elf import Elf
from gpuvet.model.codec import decode
from gpuvet.model.facts import CompatNote
from gpuvet.model.programs import DriverFile
from gpuvet.model.versions import DRIVER_VERSION

# libcuda holds the versions of other drivers too; the one in this file name is its own.
OWN_VERSION = re.compile(rf"nvidia-application-profiles-({DRIVER_VERSION})-rc".encode())
_NOTE, _MOST_NOTE_BYTES = ".note.cuda.fwd_compatibility", 4096
_LARGEST_STUB = 1 << 20


def driver_file(data: Data, elf: Elf, constants: Iterable[Span]) -> DriverFile:
    # A real one opens devices, and a shim such as WSL's opens the real one. The stub does neither.
    if len(data) <= _LARGEST_STUB and not re.search(rb"/dev/|dlopen|dlsym", data[: len(data)]):
        return DriverFile(stub=True)
    versions = (found[1].decode() for place in constants for _, found in search(data, place, OWN_VERSION))
    return DriverFile(False, next(versions, None), compat_note(data, elf))


def compat_note(data: Data, elf: Elf) -> CompatNote | None:
    """The note in which a compat libcuda lists the driver branches and GPU brands that it works on."""
    start, end = elf.sections.get(_NOTE, Span(0, 0))
    text = data[start : min(end, start + _MOST_NOTE_BYTES)]
    try:
        note = json.loads(text[text.index(b"{") : text.rindex(b"}") + 1])
        fields = {"cudaVersion": note["CUDA version"], "branches": note["driver"], "brands": note["device"]}
        return decode(CompatNote, fields, "note")
    except (ValueError, KeyError, RecursionError):
        return None
