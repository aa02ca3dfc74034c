"""Which of a fatbin's code a GPU gets. The cases are those of the CUDA programming guide."""

import re
import struct
from pathlib import Path

import pytest

PTX = Path(__file__).with_name("add.ptx").read_text()
FLAGS = {"": 0, "a": 0x100000, "f": 0x200000}


def fatbin(*codes):
    """Each code is `sm_80`, or `compute_80:7.0` with the version of its PTX."""
    body = b""
    for code in codes:
        arch, suffix, major, minor = re.fullmatch(r"\w+_(\d+)([af]?)(?::(\d)\.(\d))?", code).groups()
        header = f".version {major}.{minor}\n.target sm_{arch}"
        payload = re.sub(r"\.version \S+\s+\.target \S+", header, PTX).encode() if major else b"machine code"
        payload += bytes(8 - len(payload) % 8)
        fields = (1 if major else 2, 64, len(payload), int(minor or 0), int(major or 0), int(arch))
        body += struct.pack("<H2xIQ8xHHI8xQ16x", *fields, FLAGS[suffix]) + payload
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body


def load(ask, machine, images):
    return ask(machine, f"context(); [cu('cuModuleLoadData', byref(c_void_p()), i) for i in {images!r}]")


def test_a_gpu_gets_the_code_that_nvidia_documents(simulated, ask):
    expected = {
        ("compute_50:6.3",): 0,
        ("compute_89:9.0",): 0,
        ("compute_90:8.0",): 209,
        ("compute_80a:8.0",): 209,
        ("compute_89a:8.0",): 0,
        ("compute_75f:8.8",): 209,
        ("compute_80f:8.8",): 0,
        ("compute_50:9.1",): 222,
        ("sm_75",): 209,
        ("sm_90", "sm_75"): 209,
        ("sm_75", "compute_75:9.1"): 222,
        ("sm_80", "compute_75:9.1"): 0,
        ("sm_87", "compute_75:9.1"): 222,  # Orin's cubins run on no other GPU
    }
    machine = simulated(gpus={"model": "l4", "count": 1})
    codes = load(ask, machine, [fatbin(*codes) for codes in expected])
    assert dict(zip(expected, codes, strict=True)) == expected


@pytest.mark.parametrize("size", [8, 1 << 40])
def test_an_entry_that_overruns_its_fatbin_is_an_invalid_image(simulated, ask, size):
    image = bytearray(fatbin("compute_50:6.3"))
    struct.pack_into("<Q", image, 8 if size == 8 else 24, size)
    assert load(ask, simulated(), [bytes(image)]) == [200]
