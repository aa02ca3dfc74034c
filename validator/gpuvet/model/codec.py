"""Frozen dataclasses to and from camelCase JSON.

pydantic would do this, but code that runs in validator pods must be pure Python and start fast.
Reading checks every type, since a report may arrive garbled. Users roll back, so what another version of
gpuvet wrote may hold fields and enum values that this one lacks: `decode_stored` carries them along.
"""

import dataclasses
import enum
import functools
import json
import re
import types
import typing
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, NamedTuple, TypeVar

from gpuvet.model.text import shared

T = TypeVar("T")
_PLAIN = (str, int, bool)  # most values, so they are tried first
# An enum's value may become the value of a Kubernetes label, so one that we do not know must fit there.
_NAME = re.compile(r"[A-Za-z]([-_.A-Za-z0-9]{0,61}[A-Za-z0-9])?")
NOT_IN_JSON = {"json": False}  # a field's metadata; text in place of False is its key


class DecodeError(ValueError):
    """The data does not have the expected shape. The message names the field."""


class _Original(NamedTuple):
    """A JSON field that the dataclass cannot hold, or not all of."""

    key: str
    text: str  # as JSON, which takes a fraction of the memory of its objects
    read_as: Any = None


@dataclasses.dataclass(frozen=True, slots=True)
class Extensible:
    """A dataclass that writes back what `decode_stored` did not understand of it, at any depth.

    An unknown field is always written back. A known field with unknown parts is, until its value changes.
    """

    originals: tuple[_Original, ...] = dataclasses.field(
        default=(), kw_only=True, repr=False, hash=False, metadata=NOT_IN_JSON
    )

    def unknown_fields(self) -> dict[str, Any]:
        cls: type = type(self)
        return {key: json.loads(text) for key, text, _ in self.originals if key not in _fields(cls)}


def is_known(value: enum.Enum) -> bool:
    """Say whether this version defines the value. `decode_stored` also returns those of later versions."""
    return value._value_ in type(value)._value2member_map_  # `.value` is slow, and a scrape asks often


def encode(value: Any) -> Any:
    """Return JSON data. Fields that hold None are left out."""
    if type(value) in _PLAIN:
        return value
    if _is_dataclass(type(value)):
        return _encode_fields(type(value), value)
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, datetime):
        return value.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    if isinstance(value, tuple | list):
        return [encode(item) for item in value]
    if isinstance(value, dict):
        return {key: encode(item) for key, item in value.items() if item is not None}
    return value


def _encode_fields(cls: type, value: Any) -> dict[str, Any]:
    fields = _fields(cls)
    data = {key: encode(item) for key, f in fields.items() if (item := getattr(value, f.name)) is not None}
    for key, text, read_as in value.originals if isinstance(value, Extensible) else ():
        if key not in fields or getattr(value, fields[key].name) == read_as:
            data[key] = json.loads(text)
    return data


def decode(cls: type[T], data: Any, where: str) -> T:
    """Build `cls` from JSON data; `where` names the data in errors. Unknown fields are skipped."""
    return typing.cast(T, _Decoder().value(cls, data, where))


def decode_stored(cls: type[T], data: Any, where: str, *, salvage: bool = False) -> T:
    """Like `decode`, for what a later version may have written: an unknown enum value is no error.

    With `salvage`, an unreadable field takes its default, and an unreadable item is left out of its list.
    """
    return typing.cast(T, _Decoder(stored=True, salvage=salvage).value(cls, data, where))


@dataclasses.dataclass
class _Decoder:
    stored: bool = False
    salvage: bool = False
    skipped: int = 0  # parts of the data that no Extensible has kept yet

    def value(self, hint: Any, data: Any, where: str) -> Any:
        return _reader(hint)(self, data, where)

    def parsed(self, hint: Any, data: Any, where: str) -> Any:
        text = _expect(str, data, where)
        try:
            return _time(text) if hint is datetime else hint(text)
        except (ValueError, OverflowError):
            if self.stored and hint is not datetime and _NAME.fullmatch(text):
                return _unknown_member(hint, text)
            raise DecodeError(f"{where} cannot be {text[:60]!r}") from None

    def pairs(self, read: "_Reader", data: Any, where: str) -> dict[str, Any]:
        return {key: read(self, item, f"{where}.{key}") for key, item in _expect(dict, data, where).items()}

    def items(self, read: "_Reader", data: Any, where: str) -> tuple[Any, ...]:
        items = []
        for index, item in enumerate(_expect(list, data, where)):
            try:
                items.append(read(self, item, f"{where}[{index}]"))
            except DecodeError:
                if not self.salvage:
                    raise
                self.skipped += 1
        return tuple(items)

    def instance(self, cls: type, data: Any, where: str) -> Any:
        fields, values, at_start = _fields(cls), {}, self.skipped
        incomplete = [key for key in _expect(dict, data, where) if key not in fields]
        for key, field in fields.items():
            if key in data:
                before = self.skipped
                values[field.name] = self._field(field, data[key], f"{where}.{key}")
                if self.skipped > before:
                    incomplete.append(key)
            elif _is_required(field):
                raise DecodeError(f"{where}.{key} is missing")
        self.skipped = at_start
        if incomplete and self.stored and issubclass(cls, Extensible):
            values["originals"] = tuple(
                _Original(key, _text(data[key]), values[fields[key].name] if key in fields else None)
                for key in incomplete
            )
        elif incomplete:
            self.skipped += 1
        return cls(**values)

    def _field(self, field: dataclasses.Field[Any], data: Any, where: str) -> Any:
        try:
            return _field_reader(field)(self, data, where)
        except DecodeError:
            if not self.salvage or _is_required(field):
                raise
        self.skipped += 1
        return field.default if field.default_factory is dataclasses.MISSING else field.default_factory()


_Reader = Callable[[_Decoder, Any, str], Any]


@functools.cache
def _reader(hint: Any) -> _Reader:
    """Choose once how a type is read. Taking its hint apart costs more than reading a value."""
    origin, args = typing.get_origin(hint), typing.get_args(hint)
    if hint is Any:
        return lambda _decoder, data, _where: data
    if origin in (types.UnionType, typing.Union):
        read = _reader(args[0])
        return lambda decoder, data, where: None if data is None else read(decoder, data, where)
    if origin is tuple:
        read = _reader(args[0])
        return lambda decoder, data, where: decoder.items(read, data, where)
    if origin is dict:
        read = _reader(args[1])
        return lambda decoder, data, where: decoder.pairs(read, data, where)
    if hint is datetime or issubclass(hint, enum.Enum):
        return lambda decoder, data, where: decoder.parsed(hint, data, where)
    if _is_dataclass(hint):
        return lambda decoder, data, where: decoder.instance(hint, data, where)
    return lambda _decoder, data, where: _expect(hint, data, where)


@functools.cache
def _field_reader(field: dataclasses.Field[Any]) -> _Reader:
    """A field is much quicker to hash than its hint."""
    return _reader(typing.cast(Any, field.type))


def _is_required(field: dataclasses.Field[Any]) -> bool:
    return field.default is field.default_factory is dataclasses.MISSING


@functools.lru_cache(maxsize=256)  # a report repeats its times, and they then share one object
def _time(text: str) -> datetime:
    return datetime.fromisoformat(text).astimezone(UTC)


def _text(data: Any) -> str:
    return shared(json.dumps(data, separators=(",", ":")))


@functools.lru_cache(maxsize=256)
def _unknown_member(cls: Any, text: str) -> Any:
    """Return an instance of the StrEnum that equals none of its members, and is not listed among them."""
    member = str.__new__(cls, text)
    member._name_ = member._value_ = text
    return member


def _expect(kind: type, data: Any, where: str) -> Any:
    if type(data) is not kind:
        raise DecodeError(f"{where} should be {kind.__name__}, not {type(data).__name__}")
    return data


_is_dataclass: Callable[[type], bool] = functools.cache(dataclasses.is_dataclass)


@functools.cache
def _fields(cls: type) -> dict[str, dataclasses.Field[Any]]:
    return {key: f for f in dataclasses.fields(cls) if (key := f.metadata.get("json", _camel(f.name)))}


def _camel(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(word.capitalize() for word in rest)
