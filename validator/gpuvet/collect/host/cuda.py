"""CUDA's driver API through ctypes. Only for child processes."""

import ctypes
from typing import Any

from gpuvet.collect.host.isolate import CallTracker
from gpuvet.model.facts import CallError

_RTLD_DI_LINKMAP = 2


class CudaError(Exception):
    def __init__(self, error: CallError) -> None:
        self.error = error


class _LinkMap(ctypes.Structure):
    _fields_ = (("address", ctypes.c_void_p), ("name", ctypes.c_char_p))


class Driver:
    """One loaded libcuda. Raises OSError if it cannot be loaded."""

    def __init__(self, name: str, watch: CallTracker) -> None:
        self._watch = watch
        with watch(f"dlopen({name})"):
            self._library = watch.load(name)

    def path(self) -> bytes:
        """Return the file that the loader picked, by the path at which it found it."""
        link = ctypes.POINTER(_LinkMap)()
        ctypes.CDLL(None).dlinfo(ctypes.c_void_p(self._library._handle), _RTLD_DI_LINKMAP, ctypes.byref(link))
        return bytes(link.contents.name)

    def has(self, function: str) -> bool:
        return hasattr(self._library, function)

    def status(self, function: str, *args: Any) -> int:
        with self._watch(function):
            return int(getattr(self._library, function)(*args))

    def call(self, function: str, *args: Any) -> None:
        if code := self.status(function, *args):
            raise CudaError(CallError(function, code, self._describe(code)))

    def get(self, kind: Any, function: str, *args: Any) -> Any:
        """Call a function whose first argument receives the result, and return that ctypes value."""
        out = kind()
        self.call(function, ctypes.byref(out), *args)
        return out

    def _describe(self, code: int) -> str | None:
        text = ctypes.c_char_p()  # a stub leaves it NULL
        if self.has("cuGetErrorString"):
            self.status("cuGetErrorString", code, ctypes.byref(text))
        return text.value.decode(errors="replace") if text.value else None
