"""A report's facts, compressed. Planning never reads them, and as objects they would fill the memory.

Nodes differ in little but their GPUs' identities, so the first large facts that the process sees serve as
zlib's dictionary for all large ones. Equal facts give equal bytes, which mean nothing to another process.
"""

import json
import zlib

from gpuvet_operator.api.names import Json

_LARGE_BYTES = 4096  # a node whose GPUs were found has more
_WINDOW_BYTES = 2**zlib.MAX_WBITS  # zlib looks back no further
_dictionary = bytearray()  # filled once


def pack(facts: Json) -> bytes:
    text = json.dumps(facts, sort_keys=True, separators=(",", ":")).encode()
    if len(text) < _LARGE_BYTES:
        return zlib.compress(text)
    if not _dictionary:
        _dictionary.extend(text[:_WINDOW_BYTES])
    compressor = zlib.compressobj(zdict=_dictionary)
    return compressor.compress(text) + compressor.flush()


def unpack(packed: bytes) -> Json:
    facts: Json = json.loads(zlib.decompressobj(zdict=_dictionary).decompress(packed))
    return facts
