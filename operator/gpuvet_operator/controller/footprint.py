"""Settings of the interpreter and of libraries that save the operator's memory and CPU on a large fleet."""

import asyncio.sslproto
import gc
import sys
import warnings
from typing import Any, cast

# A parsed node is about 300 dicts and lists. At Python's default of 700, collections took a tenth of the CPU.
_CONTAINERS_PER_COLLECTION = 5000
# Two TLS records. By default each of about 20 connections has 256 KiB.
_TLS_BUFFER_BYTES = 2**15


def before_imports() -> None:
    """The Kubernetes client imports requests, whose optional guessing of encodings takes 2.5 MiB."""
    sys.modules.setdefault("charset_normalizer", cast(Any, None))
    warnings.filterwarnings("ignore", "Unable to find acceptable character detection dependency")


def after_imports() -> None:
    gc.freeze()  # modules stay for good, so no collection need look at them again
    gc.set_threshold(_CONTAINERS_PER_COLLECTION)
    asyncio.sslproto.SSLProtocol.max_size = _TLS_BUFFER_BYTES
