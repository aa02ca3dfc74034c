import inspect
import operator
import re

import pytest

from gpuvet_lab import nvidia
from gpuvet_lab.sim import cupy_standin

FAILURE = """
    import cupy
    try:
        cupy.cuda.runtime.getDeviceCount()
        cupy_add()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        failure = error.status, str(error)
    failure
"""

CALLABLES = [
    "cuda.runtime.runtimeGetVersion",
    "cuda.runtime.getDeviceCount",
    "cuda.runtime.setDevice",
    "cuda.alloc",
    "cuda.Device",
    "cuda.Device.use",
    "cuda.Device.synchronize",
    "cuda.MemoryPointer.copy_from_host",
    "cuda.MemoryPointer.copy_to_host",
    "RawModule",
    "RawModule.get_function",
    "RawKernel.__call__",
]

VERSIONS = """
    import cupy, importlib.metadata
    cupy.__version__, importlib.metadata.version("cupy-cuda12x"), cupy.cuda.runtime.runtimeGetVersion()
"""


def documented_signature(docstring):
    """Cython puts the signature in a docstring's first line, with C types before the names."""
    parameters = re.match(r"[\w.]+(\(.*\))", docstring)[1]
    untyped = re.sub(r"\w+ (?=\w)", "", parameters)
    scope = {}
    exec(f"def function{untyped}: pass", scope)
    return inspect.signature(scope["function"])


def test_it_computes_on_the_simulated_gpu(simulated, ask):
    machine = simulated("wrong-result")
    assert ask(machine, "cupy_add()") == []
    assert ask(machine, "cupy_add()", CUDA_VISIBLE_DEVICES="5") == [777]
    assert [call.gpu for call in machine.calls() if call.kind == "launch"] == [0, 5]


def test_it_alone_can_be_wrong(simulated, ask):
    assert ask(simulated(container={"cupy": "wrong"}), "add(), cupy_add()") == [[], [500]]


@pytest.mark.parametrize(
    ("name", "container", "status"),
    [("mislabelled", {}, 35), ("library-mismatch", {}, 803), ("healthy", {"cupy": "raises"}, 801)],
)
def test_it_raises_the_runtimes_errors(simulated, ask, name, container, status):
    assert ask(simulated(name, container=container), FAILURE)[0] == status


def test_it_can_be_absent(simulated):
    machine = simulated(container={"cupy": "absent"})
    assert not machine.host_env["PYTHONPATH"]
    assert "PYTHONPATH" not in machine.env


@pytest.mark.nvidia
def test_its_versions_are_real_cupys(simulated, ask, ask_real):
    assert ask(simulated(), VERSIONS) == ask_real(VERSIONS, PYTHONPATH=nvidia.cupy_site())


@pytest.mark.nvidia
def test_real_cupy_takes_the_calls_that_it_takes(ask_real):
    snippet = f"import cupy, operator; [operator.attrgetter(name)(cupy).__doc__ for name in {CALLABLES}]"
    for name, docstring in zip(CALLABLES, ask_real(snippet, PYTHONPATH=nvidia.cupy_site()), strict=True):
        ours = inspect.signature(operator.attrgetter(name)(cupy_standin)).parameters
        positional = [p.name for p in ours.values() if p.kind != p.KEYWORD_ONLY]
        keywords = {p: p for p in ours if p not in positional}
        bound = documented_signature(docstring).bind(*positional, **keywords)
        assert bound.arguments == {p: p for p in ours}, name


@pytest.mark.nvidia
@pytest.mark.parametrize("name", ["stub", "mislabelled"])
def test_it_fails_as_real_cupy_does(simulated, ask, ask_real, name):
    machine = simulated(name)
    real = ask_real(FAILURE, **machine.host_env | {"PYTHONPATH": nvidia.cupy_site()})
    assert ask(machine, FAILURE) == real
