"""A device plugin that only reports health: `python device_plugin.py FILE`, on a node.

A kubelet sets allocatable back to capacity unless a plugin says otherwise, so a patch cannot hold a GPU back.
FILE has the counts, as JSON. Field numbers are those of the kubelet's deviceplugin/v1beta1/api.proto.
"""

import json
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc

_FOLDER, _SOCKET = "/var/lib/kubelet/device-plugins", "lab-gpu.sock"


def _field(number: int, value: bytes) -> bytes:
    """A protobuf string or message of under 128 bytes, which is all that these calls need."""
    return bytes([number << 3 | 2, len(value)]) + value


def _device_lists(file: Path, context: Any) -> Iterator[bytes]:
    sent = None
    while context.is_active():
        if (counts := json.loads(file.read_text())["gpus"]) != sent:
            health = (
                b"Healthy" if n < counts["allocatable"] else b"Unhealthy" for n in range(counts["capacity"])
            )
            yield b"".join(_field(1, _field(1, b"gpu-%d" % n) + _field(2, h)) for n, h in enumerate(health))
            sent = counts
        time.sleep(0.2)


def main(file: Path) -> None:
    unary, stream = grpc.unary_unary_rpc_method_handler, grpc.unary_stream_rpc_method_handler
    calls = {
        "GetDevicePluginOptions": unary(lambda *_: b""),
        "ListAndWatch": stream(lambda _, context: _device_lists(file, context)),
        # The kubelet asks for one container at a time. The runtime's wrapper gives it the GPUs.
        "Allocate": unary(lambda *_: _field(1, b"")),
    }
    server = grpc.server(
        ThreadPoolExecutor(4), [grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", calls)]
    )
    server.add_insecure_port(f"unix://{_FOLDER}/{_SOCKET}")
    server.start()
    # The kubelet's server refuses a path as the authority.
    options = [("grpc.default_authority", "localhost")]
    with grpc.insecure_channel(f"unix://{_FOLDER}/kubelet.sock", options) as kubelet:
        request = _field(1, b"v1beta1") + _field(2, _SOCKET.encode()) + _field(3, b"nvidia.com/gpu")
        kubelet.unary_unary("/v1beta1.Registration/Register")(request, timeout=60, wait_for_ready=True)
    server.wait_for_termination()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
