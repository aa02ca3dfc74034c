"""The parts of ELF that the dynamic loader reads, and where the sections lie.

pyelftools takes milliseconds a file and trusts the counts in it; an image holds thousands of files, of any
origin. The tests hold this reader to pyelftools' answers.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from gpuvet.collect.files.binaries.data import BadBinary, Data, Span, span, take, unpack

MAGIC = b"\x7fELF"
MOST_ENTRIES = 4096  # dynamic entries, or symbol versions, of one file
_LONGEST_STRING = 1 << 16  # an RPATH from Nix or Bazel runs to many kilobytes
_MOST_TEXT = 1 << 20  # all the strings of one file
_MOST_NAME_BYTES = 1 << 24

_CPUS = {3: "i386", 20: "ppc", 21: "ppc64", 22: "s390x", 40: "arm", 62: "x86_64", 183: "aarch64"}
_CPUS |= {8: "mips", 243: "riscv64", 258: "loongarch64"}
_NOT_CPUS = {190: "a cubin", 224: "code for AMD's GPUs", 247: "a BPF program"}
_ET_EXEC, _ET_DYN = 2, 3
_PT_LOAD, _PT_DYNAMIC, _PT_INTERP, _PF_X = 1, 2, 3, 1
_SHT_NOBITS = 8
_NEEDED, _STRTAB, _SONAME, _RPATH, _RUNPATH = 1, 5, 14, 15, 29
_FLAGS_1, _VERDEF, _VERNEED, _DF_1_PIE = 0x6FFFFFFB, 0x6FFFFFFC, 0x6FFFFFFE, 0x08000000
_VER_FLG_WEAK = 2


def cpu_name(machine: int, byte_order: str) -> str:
    """Return the name that uname gives the CPU of an ELF header's e_machine."""
    name = _CPUS.get(machine, f"ELF machine {machine}")
    return "ppc64le" if name == "ppc64" and byte_order == "<" else name


class NotAProgram(BadBinary):
    """A sound ELF file that no loader loads, such as an object file or a core dump."""


class _Segment(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    size: int


class Elf:
    def __init__(self, data: Data) -> None:
        self._data = data
        ident = take(data, 0, 16, "the ELF header")
        if ident[:4] != MAGIC or ident[4] not in (1, 2) or ident[5] not in (1, 2):
            raise BadBinary("its ELF header is corrupt")
        self._wide, self._order = ident[4] == 2, "<" if ident[5] == 1 else ">"
        header = unpack(self._layout("HH4xWWW6xHHHHH"), data, 16, "the ELF header")
        self._type, machine, _, ph_at, sh_at, ph_size, ph_count, sh_size, sh_count, names = header
        if machine in _NOT_CPUS or self._type not in (_ET_EXEC, _ET_DYN):
            what = _NOT_CPUS.get(machine, "an object file or a core dump")
            raise NotAProgram(f"it is {what}, not a program or a shared library")
        self.cpu = cpu_name(machine, self._order)
        self._segments = self._read_segments(ph_at, ph_size, ph_count)
        self.sections = self._read_sections(sh_at, sh_size, sh_count, names) if sh_at and sh_count else {}
        self._dynamic = self._read_dynamic()
        self._text_left = _MOST_TEXT

    def _layout(self, fields: str) -> struct.Struct:
        return struct.Struct(self._order + fields.replace("W", "Q" if self._wide else "I"))

    def _table(self, fields: str, at: int, size: int, count: int, what: str) -> list[tuple[int, ...]]:
        layout = self._layout(fields)
        if size != layout.size:
            raise BadBinary(f"it is corrupt: {what} has entries of {size} bytes")
        return list(layout.iter_unpack(take(self._data, at, size * count, what)))

    def _read_segments(self, at: int, size: int, count: int) -> list[_Segment]:
        what = "the program header table"
        if self._wide:
            segments = [_Segment(*row) for row in self._table("IIQQ8xQ16x", at, size, count, what)]
        else:
            rows = self._table("III4xI4xI4x", at, size, count, what)
            segments = [_Segment(kind, flags, *rest) for kind, *rest, flags in rows]
        # Files of separate debugging symbols keep their segments' offsets, with no bytes behind them.
        segments = [segment for segment in segments if segment.size]
        for segment in segments:
            if segment.kind == _PT_LOAD:
                span(self._data, segment.offset, segment.size, "a segment")
        return segments

    def _read_sections(self, at: int, size: int, count: int, names_index: int) -> dict[str, Span]:
        fields = "II16xQQ24x" if self._wide else "II8xII16x"
        rows = self._table(fields, at, size, count, "the section header table")
        if names_index >= count:
            raise BadBinary("it is corrupt: its sections have no names")
        *_, names_at, names_size = rows[names_index]
        names = take(self._data, names_at, min(names_size, _MOST_NAME_BYTES), "the section names")
        return {
            names[name : name + 64].partition(b"\0")[0].decode("latin-1"): span(
                self._data, offset, length, "a section"
            )
            for name, kind, offset, length in rows
            if length and kind not in (0, _SHT_NOBITS)
        }

    def _read_dynamic(self) -> dict[int, list[int]]:
        entries: dict[int, list[int]] = {}
        if segment := self._segment(_PT_DYNAMIC):
            layout = self._layout("WW")
            count = min(segment.size // layout.size, MOST_ENTRIES + 1)
            table = take(self._data, segment.offset, count * layout.size, "the dynamic section")
            for tag, value in layout.iter_unpack(table):
                if tag == 0:
                    return entries
                entries.setdefault(tag, []).append(value)
            if count > MOST_ENTRIES:
                raise BadBinary(f"it has more than {MOST_ENTRIES} dynamic entries")
        return entries

    def _segment(self, kind: int) -> _Segment | None:
        return next((segment for segment in self._segments if segment.kind == kind), None)

    def _offset(self, tag: int) -> int:
        """Where in the file the table lies to which a dynamic entry points."""
        for address in self._dynamic.get(tag, [])[-1:]:
            for segment in self._segments:
                if segment.kind == _PT_LOAD and 0 <= address - segment.address < segment.size:
                    return address - segment.address + segment.offset
        raise BadBinary("it is corrupt: its dynamic section points outside the file")

    def _string(self, at: int) -> str:
        for size in (128, _LONGEST_STRING):
            text, end, _ = self._data[at : at + size].partition(b"\0")
            if end:
                self._text_left -= len(text)
                if self._text_left < 0:
                    raise BadBinary(f"its names and paths come to more than {_MOST_TEXT >> 20} MiB")
                return text.decode(errors="surrogateescape")
        raise BadBinary("it is corrupt: a name in it has no end")

    def _strings(self, tag: int) -> tuple[str, ...]:
        values = self._dynamic.get(tag, [])
        table = self._offset(_STRTAB) if values else 0
        return tuple(self._string(table + value) for value in values)

    def _chain(self, fields: str, at: int) -> Iterator[tuple[int, tuple[int, ...]]]:
        """Follow records whose last field is the distance to the next."""
        layout = self._layout(fields)
        for _ in range(MOST_ENTRIES):
            *record, step = unpack(layout, self._data, at, "a symbol version")
            yield at, tuple(record)
            if not step:
                return
            at += step
        raise BadBinary(f"it has more than {MOST_ENTRIES} symbol versions")

    def loaded(self, *, code: bool) -> list[Span]:
        """The segments, for a file that has no sections. Old linkers put constants in with the code."""
        segments = (s for s in self._segments if s.kind == _PT_LOAD and (s.flags & _PF_X or not code))
        return [Span(segment.offset, segment.offset + segment.size) for segment in segments][:16]

    def interpreter(self) -> str | None:
        segment = self._segment(_PT_INTERP)
        return self._string(segment.offset) if segment else None

    def executable(self) -> bool:
        pie = any(flags & _DF_1_PIE for flags in self._dynamic.get(_FLAGS_1, []))
        # libc has an interpreter too, and old linkers did not mark a PIE.
        unnamed = self._segment(_PT_INTERP) is not None and _SONAME not in self._dynamic
        return self._type == _ET_EXEC or pie or unnamed

    def soname(self) -> str | None:
        return next(iter(self._strings(_SONAME)), None)

    def needed(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self._strings(_NEEDED)))

    def search_paths(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """Return RPATH and RUNPATH. The loader ignores the first where there is a second."""
        rpath, runpath = (
            tuple(folder for value in self._strings(tag)[-1:] for folder in value.split(":"))
            for tag in (_RPATH, _RUNPATH)
        )
        if len(rpath) + len(runpath) > MOST_ENTRIES:
            raise BadBinary(f"it has more than {MOST_ENTRIES} folders on its search path")
        return () if runpath else rpath, runpath

    def needs_versions(self) -> tuple[tuple[str, str], ...]:
        if _VERNEED not in self._dynamic:
            return ()
        strings, found, seen = self._offset(_STRTAB), [], 0
        for at, (file, first) in self._chain("4xIII", self._offset(_VERNEED)):
            library = self._string(strings + file)
            for _, (flags, name) in self._chain("4xH2xII", at + first):
                if (seen := seen + 1) > MOST_ENTRIES:
                    raise BadBinary(f"it has more than {MOST_ENTRIES} symbol versions")
                if not flags & _VER_FLG_WEAK:
                    found.append((library, self._string(strings + name)))
        return tuple(found)

    def defines_versions(self) -> frozenset[str]:
        if _VERDEF not in self._dynamic:
            return frozenset()
        strings, word = self._offset(_STRTAB), self._layout("I")
        return frozenset(
            self._string(strings + unpack(word, self._data, at + first, "a symbol version")[0])
            for at, (first,) in self._chain("12xII", self._offset(_VERDEF))
        )
