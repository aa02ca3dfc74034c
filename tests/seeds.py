"""Sound inputs that use every part of their formats, for tests to damage."""

import io
import json

from forge import (
    PACK,
    elf,
    fatbin,
    ptx_text,
    tar,
    wheel,
)

RICH = elf(
    fatbin("sm_80", "compute_80"),
    fatbin("sm_90a"),
    needed=["libcudart.so.12", "libc.so.6"],
    soname="libx.so",
    runpath="$ORIGIN",
    needs=[("libc.so.6", "GLIBC_2.34")],
    defines=["X_1"],
    rodata=ptx_text("8.8", 80) + fatbin("sm_75") + b"libcuda.so.1\0",
    interpreter="/lib/ld.so",
)


def zipped(files):
    return wheel(io.BytesIO(), files, ["nvidia-cublas-cu12"]).getvalue()


def saved(layer):
    config = {
        "architecture": "amd64",
        "config": {"Env": ["NVIDIA_REQUIRE_CUDA=cuda>=12.4"], "Cmd": ["/a/x.so"]},
    }
    listed = [{"Config": "c", "Layers": ["l"]}]
    return {"c": json.dumps(config).encode(), "l": layer, "manifest.json": json.dumps(listed).encode()}


LAYER = tar(
    {
        "a/x.so": RICH,
        "a/h": ("a/x.so",),
        "b": "a",
        "b/.wh.h": b"",
        "é" * 80: b"",
        "etc/ld.so.conf": b"/a\ninclude *",
    }
).rstrip(b"\0")
LAYER += bytes(-len(LAYER) % 512)
SEEDS = {
    "program": RICH,
    "wheel": zipped({"demo/x.so": RICH}),
    "archive": tar(saved(PACK["zstd"](LAYER))).rstrip(b"\0") + bytes(1024),
}
