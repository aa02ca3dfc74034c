"""Imported as `cupy`, this points the CUDA runtime's entry points at cudart.py and gives way to real cupy.

cupy reaches the runtime through the C pointers that Cython exports from cuda-bindings, and reads them as it
is imported. Those that cudart.py lacks, such as the names of errors, stay NVIDIA's.
"""

import ctypes
import importlib
import sys
from collections.abc import Callable
from ctypes import c_int, c_void_p, py_object
from pathlib import Path
from typing import Any

from . import cudart

_UNKNOWN_ERROR = 999
_set_pointer = ctypes.PYFUNCTYPE(c_int, py_object, c_void_p)(("PyCapsule_SetPointer", ctypes.pythonapi))


def _entry_point(function: Callable[..., None], parameters: tuple[type, ...]) -> Any:
    def status_of(*arguments: int) -> int:
        try:
            function(*arguments)
        except cudart.CudaError as error:
            return error.status
        except Exception as error:  # ctypes would return an arbitrary status, which may read as success
            sys.excepthook(type(error), error, error.__traceback__)
            return _UNKNOWN_ERROR
        return 0

    return ctypes.CFUNCTYPE(c_int, *parameters)(status_of)


def _forward_runtime() -> None:
    bindings: Any = importlib.import_module("cuda.bindings.cyruntime")
    # The bindings keep the callbacks alive, since this module is about to be dropped.
    bindings.forwarders = {f.__name__: _entry_point(f, types) for f, types in cudart.FUNCTIONS.items()}
    for name, forwarder in bindings.forwarders.items():
        _set_pointer(bindings.__pyx_capi__[name], forwarder)


def _become_real_cupy() -> None:
    sys.path.insert(0, Path(__file__).with_name("site").read_text())
    _forward_runtime()
    # An import yields whatever sys.modules holds under the name once the module has run.
    del sys.modules["cupy"], sys.modules["cupy.cudart"]
    importlib.import_module("cupy")


_become_real_cupy()
