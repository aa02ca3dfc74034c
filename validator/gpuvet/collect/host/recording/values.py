"""A C call's arguments and outputs as JSON.

| In C                           | In a recording                                                        |
|--------------------------------|-----------------------------------------------------------------------|
| a number                       | the number                                                            |
| a handle                       | {"handle": N}, numbered in order of appearance                        |
| a pointer to memory, going in  | {"size": N}, with "hex" if it is small and not all zeros              |
| a number or a text, coming out | {"int": N}, {"long": N} or {"text": T}                                |
| other memory, coming out       | {"hex": H}, with a struct's "fields" for the reader; or {"packed": P} |

A struct is replayed from its bytes, so a recording outlives a change in how we declare it.
"""

import base64
import ctypes
import itertools
import re
import zlib
from array import array
from collections.abc import Iterator
from typing import Any

# Functions and struct fields whose values identify one card or one host.
PRIVATE_NAME = re.compile(r"serial|hostname", re.IGNORECASE)
REMOVED = "[removed]"
_SMALL_BYTES = 8192
_LONGEST_TEXT = 256
_WORD = 1 << 32


def memory_behind(arg: Any) -> Any:
    """Return the ctypes object that a library can write to through this argument, or None."""
    if isinstance(arg, ctypes.Array):
        return arg
    if isinstance(arg, ctypes._Pointer):
        return arg.contents if arg and ctypes.sizeof(arg._type_) else None
    return getattr(arg, "_obj", None)  # what ctypes.byref refers to


def is_small(memory: Any) -> bool:
    return ctypes.sizeof(memory) <= _SMALL_BYTES


def is_handle(value: Any) -> bool:
    return isinstance(value, ctypes.c_void_p | ctypes._Pointer)


class Handles:
    """Numbers for handles, whose addresses differ from run to run."""

    def __init__(self) -> None:
        self._numbers = {0: 0}

    def number(self, handle: Any) -> int:
        return self._numbers.setdefault(address_in(handle), len(self._numbers))


def address_in(handle: Any) -> int:
    return ctypes.cast(handle, ctypes.c_void_p).value or 0


def describe_argument(arg: Any, handles: Handles) -> Any:
    if (memory := memory_behind(arg)) is not None:
        # An array of pointers holds addresses in this process, which say nothing.
        telling = is_small(memory) and getattr(memory, "_type_", None) is not ctypes.c_void_p
        content = _trimmed(bytes(memory)) if telling else ""
        return {"size": ctypes.sizeof(memory)} | ({"hex": content} if content else {})
    if is_handle(arg):
        return {"handle": handles.number(arg)}
    if isinstance(arg, ctypes.Structure | ctypes.Union):
        return {"hex": _trimmed(bytes(arg))}
    value = getattr(arg, "value", arg)
    if isinstance(value, bytes):
        return text_of(value) if len(value) <= _LONGEST_TEXT else "[long text]"
    return value


def describe_output(memory: Any, handles: Handles) -> dict[str, Any]:
    if is_handle(memory):
        return {"handle": handles.number(memory)}
    if not is_small(memory):
        return {"packed": _packed(bytes(memory))}
    value = getattr(memory, "value", None) if not isinstance(memory, ctypes.Structure) else None
    if isinstance(value, bytes) or isinstance(memory, ctypes.c_char_p):
        return {"text": text_of(value or b"")}
    if isinstance(value, int):
        return {"long" if ctypes.sizeof(memory) > 4 else "int": value}
    if getattr(memory, "_type_", None) is ctypes.c_void_p:
        return {}
    data, fields = bytearray(bytes(memory)), {}
    for name, offset, kind in _leaves(type(memory), "", 0):
        size = ctypes.sizeof(kind)
        if PRIVATE_NAME.search(name):
            data[offset : offset + size] = bytes(size)
        if name:
            fields[name] = _field_value(kind, bytes(data[offset : offset + size]))
    return {"hex": _trimmed(bytes(data))} | ({"fields": fields} if fields else {})


def text_of(data: bytes) -> str:
    return data.decode(errors="surrogateescape")  # a driver's text is not always UTF-8


def _trimmed(data: bytes) -> str:
    return data.rstrip(b"\0").hex()


def _leaves(kind: Any, name: str, offset: int) -> Iterator[tuple[str, int, Any]]:
    """Yield the name, offset and type of each field, through nested structs and arrays of them."""
    if issubclass(kind, ctypes.Structure):
        for field, inner, *_ in kind._fields_:
            yield from _leaves(inner, f"{name}.{field}".lstrip("."), offset + getattr(kind, field).offset)
    elif issubclass(kind, ctypes.Array) and issubclass(element := vars(kind)["_type_"], ctypes.Structure):
        for index in range(vars(kind)["_length_"]):
            yield from _leaves(element, f"{name}[{index}]", offset + index * ctypes.sizeof(element))
    else:
        yield name, offset, kind


def _field_value(kind: Any, data: bytes) -> Any:
    value = None if issubclass(kind, ctypes.Union) else getattr(kind, "_type_", None)
    if value is ctypes.c_char:
        return text_of(data.partition(b"\0")[0])
    if isinstance(value, str) and value in "bBhHiIlLqQ":
        return kind.from_buffer_copy(data).value
    return {"hex": _trimmed(data)}


def _packed(data: bytes) -> str:
    """Compress the differences between words. A right vectorAdd is a series, and so takes a few lines."""
    words = array("I", data + bytes(-len(data) % 4))
    steps = array("I", ((after - before) % _WORD for before, after in itertools.pairwise([0, *words])))
    return base64.b64encode(zlib.compress(steps.tobytes(), 9)).decode()


def unpacked(text: str) -> bytes:
    steps = array("I", zlib.decompress(base64.b64decode(text)))
    return array("I", (total % _WORD for total in itertools.accumulate(steps))).tobytes()
