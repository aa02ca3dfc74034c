"""Takes serial numbers and the names of home folders out of a recording. GPU UUIDs stay."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from gpuvet.collect.host.recording.model import Recording
from gpuvet.collect.host.recording.values import PRIVATE_NAME, REMOVED
from gpuvet.model.codec import decode, encode

# A card with no serial number gives "0" or "N/A", and removing those everywhere would mangle the rest.
_SHORTEST_SERIAL = 6
# The kernel log has the serial number of a GPU that NVML can no longer ask.
_LOGGED_SERIAL = re.compile(r"(?i)(serial(?: number)?(?: is|:)? )(?=[a-z]*\d)\w{6,}")
# /home/kubernetes is where GKE keeps the driver.
_HOME_FOLDER = re.compile(r"(?<![\w.-])(?:/home/(?!kubernetes\b)[^/\s:'\"]+|/root(?![\w.-]))")


def anonymous(
    recording: Recording, folders: Mapping[str, str] | None = None, known_serials: Iterable[str] = ()
) -> Recording:
    """Return the recording as it can be shared. `folders` maps further paths to what stands for them."""
    data = encode(recording)
    found = {*_private_texts(data, False), *known_serials} - {REMOVED}
    serials = sorted((text for text in found if len(text) >= _SHORTEST_SERIAL), key=len, reverse=True)
    home = os.environ.get("HOME", "").rstrip("/")
    places = {**({home: "/home/user"} if home else {}), **(folders or {})}

    def clean(text: str) -> str:
        for serial in serials:
            raw = serial.encode(errors="surrogateescape")
            text = text.replace(serial, REMOVED).replace(raw.hex(), "00" * len(raw))
        for place in sorted(places, key=len, reverse=True):
            text = re.sub(rf"(?<![\w.-]){re.escape(place)}(?![\w.-])", places[place], text)
        return _HOME_FOLDER.sub("/home/user", _LOGGED_SERIAL.sub(rf"\1{REMOVED}", text))

    return decode(Recording, _cleaned(data, clean, False), "recording")


def _is_private(record: dict[str, Any], key: str) -> bool:
    """Say whether a value is private by its own name, or by that of the function that gave or took it."""
    name = record.get("function", "") if key in ("args", "outputs") else key
    return "/" not in name and PRIVATE_NAME.search(name) is not None


def _private_texts(data: Any, private: bool) -> Iterator[str]:
    if isinstance(data, dict):
        for key, value in data.items():
            yield from _private_texts(value, private or _is_private(data, key))
    elif isinstance(data, list):
        for item in data:
            yield from _private_texts(item, private)
    elif private and isinstance(data, str):
        yield data


def _cleaned(data: Any, clean: Callable[[str], str], private: bool) -> Any:
    if isinstance(data, dict):
        inner = {key: _cleaned(item, clean, private or _is_private(data, key)) for key, item in data.items()}
        if private and "hex" in inner:
            inner["hex"] = ""  # it must stay readable as bytes
        return {clean(key) if "/" in key else key: item for key, item in inner.items()}  # some keys are paths
    if isinstance(data, list):
        return [_cleaned(item, clean, private) for item in data]
    if isinstance(data, str):
        return REMOVED if private and data else clean(data)
    return data
