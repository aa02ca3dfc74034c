import subprocess
from pathlib import Path

import pytest

from gpuvet_lab import nvidia

PTX = Path(__file__).with_name("add.ptx").read_text()

INVALID = [
    ("%f2, %f0, %f1", "%f3, %f0, %f1"),
    ("mul.wide.u32 %offset", "mul.wide.u32 %r0"),
    ("add.s64 %a, %a, %offset", "add.s64 %a, %a, %r4"),
    ("%r1, %r2, %r3", "%r1, %r2, %tid.x"),
    ("bra DONE", "bra NOWHERE"),
    ("ret;", "ret"),
    ("}", ""),
]


def edited(old, new):
    assert old in PTX
    return PTX.replace(old, new)


def test_a_vector_add_is_right_past_a_full_block(simulated, ask):
    assert ask(simulated(), "add(n=65_537)") == []


def test_only_the_faulty_gpu_gets_its_one_element_wrong(simulated, ask):
    assert ask(simulated("wrong-result"), "[add(ordinal=i) for i in (4, 5, 6)]") == [[], [777], []]


@pytest.mark.parametrize(
    ("old", "new", "wrong"),
    [
        ("%f2, %f0, %f1", "%f2, %f0, %f0", range(1000)),
        ("mov.u32 %r1, %ctaid.x", "mov.u32 %r1, 0", range(256, 1000)),
        ("%past, %r4, %r0", "%past, %r4, 999", [999]),
        ("st.global.f32 [%c], %f2;", "", range(1000)),
    ],
)
def test_a_wrong_kernel_gives_wrong_numbers(simulated, ask, old, new, wrong):
    assert ask(simulated(), f"add({edited(old, new)!r})") == list(wrong)


@pytest.mark.parametrize(
    ("old", "new", "failure"),
    [
        ("@%past bra DONE;", "", ["cuCtxSynchronize", 700]),
        ("@%past", "@!%past", ["cuCtxSynchronize", 700]),
        ("[%b+0]", "[%b+2]", ["cuCtxSynchronize", 716]),
        (".entry add", ".entry other", ["cuModuleGetFunction", 500]),
        (".version 3.2", ".version 9.1", ["cuModuleLoadData", 222]),
        (".version 3.2", "not PTX", ["cuModuleLoadData", 200]),
        ("sm_30", "sm_100", ["cuModuleLoadData", 218]),
        ("add.f32", "div.rn.f32", ["cuModuleLoadData", 218]),
        *[(old, new, ["cuModuleLoadData", 218]) for old, new in INVALID],
    ],
)
def test_a_broken_kernel_fails_where_a_real_one_would(simulated, ask, old, new, failure):
    assert ask(simulated(), f"attempt(add, {edited(old, new)!r})") == failure


def test_a_kernels_fault_spoils_the_context(simulated, ask):
    snippet = f"attempt(add, {edited('@%past bra DONE;', '')!r}); attempt(alloc, 4)"
    assert ask(simulated(), snippet) == ["cuMemAlloc_v2", 700]


def test_fresh_memory_holds_garbage(simulated, ask):
    snippet = """
        context()
        host = ctypes.create_string_buffer(256)
        must("cuMemcpyDtoH_v2", host, alloc(256), c_size_t(256))
        len(set(host.raw))
    """
    assert ask(simulated(), snippet) > 100


@pytest.mark.nvidia
def test_ptxas_agrees_on_what_is_valid(tmp_path):
    def assembles(text):
        (tmp_path / "k.ptx").write_text(text)
        command = [nvidia.ptxas(), "-arch=sm_90", "k.ptx", "-o", "k.cubin"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True).returncode == 0

    assert assembles(PTX)
    assert not [change for change in INVALID if assembles(edited(*change))]
