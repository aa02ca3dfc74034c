"""Lets the cached views of many objects hold one copy of what they have in common."""

import functools
from collections.abc import Hashable
from dataclasses import fields, replace
from typing import Any, TypeVar, cast

from gpuvet.model.text import shared

T = TypeVar("T", bound=Hashable)


def one_copy(value: T) -> T:
    """Like `shared`, for an immutable value whose equals cannot be told from it."""
    return cast(T, _first_seen(value))


def with_shared_texts(instance: T) -> T:
    """Return the frozen dataclass with one copy of each field that is a text."""
    given: Any = instance
    values = {field.name: getattr(given, field.name) for field in fields(given)}
    return cast(T, replace(given, **{name: shared(v) for name, v in values.items() if type(v) is str}))


@functools.lru_cache(maxsize=256, typed=True)
def _first_seen(value: Hashable) -> Hashable:
    return value
