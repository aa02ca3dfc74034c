"""The note in which a compat libcuda lists the driver branches and GPU brands that it works on."""

import json
from pathlib import Path

from gpuvet.codec import decode
from gpuvet.facts import CompatNote

_SECTION = ".note.cuda.fwd_compatibility"
_MOST_BYTES = 4096


def read_compat_note(library: Path) -> CompatNote | None:
    # Imported here, since only the rare libcuda that differs from the driver is worth the time.
    from elftools.common.exceptions import ELFError
    from elftools.elf.elffile import ELFFile

    try:
        if not library.is_file():
            return None
        with library.open("rb") as file:
            section = ELFFile(file).get_section_by_name(_SECTION)
            if section is None:
                return None
            file.seek(section["sh_offset"])
            data = file.read(min(section["sh_size"], _MOST_BYTES))
        note = json.loads(data[data.index(b"{") : data.rindex(b"}") + 1])
        fields = {"cudaVersion": note["CUDA version"], "branches": note["driver"], "brands": note["device"]}
        return decode(CompatNote, fields, "note")
    except (OSError, ELFError, ValueError, KeyError, OverflowError):
        return None
