import os
import select
import signal
import subprocess

import pytest


def bare_uuids(machine):
    return [gpu.uuid.removeprefix("GPU-") for gpu in machine.profile.gpus.each()]


@pytest.mark.parametrize(
    ("name", "overrides", "level", "code"),
    [
        ("healthy", {}, 13000, 0),
        ("mislabelled", {}, 11040, 0),
        ("no-driver", {"driver": {"userspace": "580.95.05"}}, 13000, 100),
        ("forward-compat", {}, 11040, 804),
        ("forward-compat", {"gpus": {"model": "t4"}}, 11040, 0),
        ("forward-compat", {"gpus": {"model": "t4"}, "container": {"compat": "575.57.08"}}, 12090, 803),
        ("healthy", {"container": {"compat": "575.57.08"}}, 12090, 803),
        ("library-mismatch", {}, 13000, 803),
        ("library-mismatch", {"gpus": {"model": "rtx-4090"}}, 13000, 804),
        ("healthy", {"driver": {"uvm": "broken"}}, 13000, 999),
        ("healthy", {"driver": {"uvm": "on-demand"}}, 13000, 0),
        ("healthy", {"driver": {"fabric_ready": False}}, 13000, 802),
        ("healthy", {"container": {"device_access": "cgroup"}}, 13000, 100),
        ("mig", {"gpus": {"mig": 0}}, 13000, 100),
    ],
)
def test_the_librarys_level_and_cuinit(simulated, ask, name, overrides, level, code):
    snippet = "out(c_int, 'cuDriverGetVersion').value, cu('cuInit', 0)"
    assert ask(simulated(name, **overrides), snippet) == [level, code]


def test_hiding_the_geforce_clears_804(simulated, ask):
    machine = simulated("forward-compat", gpus={"at": {1: {"model": "t4"}}})
    assert ask(machine, "cu('cuInit', 0)") == 804
    assert ask(machine, "add()", CUDA_VISIBLE_DEVICES=machine.profile.gpus.each()[1].uuid) == []


@pytest.mark.parametrize(("value", "indices"), [("5,2", [5, 2]), ("0,2,-1,1", [0, 2]), ("1,8,2", [1])])
def test_visible_devices_by_index(simulated, ask, value, indices):
    machine = simulated()
    assert ask(machine, "visible()", CUDA_VISIBLE_DEVICES=value) == [bare_uuids(machine)[i] for i in indices]


@pytest.mark.parametrize(("value", "code"), [("", 100), ("-1", 100), ("GPU-nope", 100), ("1,1", 101)])
def test_visible_devices_that_select_nothing(simulated, ask, value, code):
    assert ask(simulated(), "cu('cuInit', 0)", CUDA_VISIBLE_DEVICES=value) == code


def test_visible_devices_by_uuid_prefix(simulated, ask):
    machine = simulated()
    uuid = bare_uuids(machine)[6]
    assert ask(machine, "visible()", CUDA_VISIBLE_DEVICES=f"GPU-{uuid[:8]}") == [uuid]


def test_the_fastest_gpu_comes_first_unless_pci_order_is_asked_for(simulated, ask):
    machine = simulated(gpus={"count": 2, "at": {0: {"model": "t4"}}})
    assert ask(machine, "visible()") == bare_uuids(machine)[::-1]
    assert ask(machine, "visible()", CUDA_DEVICE_ORDER="PCI_BUS_ID") == bare_uuids(machine)


def test_a_process_gets_one_mig_instance(simulated, ask):
    machine = simulated("mig")
    instance = ask(machine, "nvmlDeviceGetUUID(nvmlDeviceGetMigDeviceHandleByIndex(gpu(2), 4))")
    assert len(ask(machine, "visible()")) == 1
    found = ask(machine, "visible(), visible('cuDeviceGetUuid_v2'), add()", CUDA_VISIBLE_DEVICES=instance)
    assert found == [[bare_uuids(machine)[2]], [instance.removeprefix("MIG-")], []]
    assert {(call.uuid, call.gpu) for call in machine.calls()} == {(instance, 2)}


def test_device_properties(simulated, ask):
    snippet = """
        must("cuInit", 0)
        text = lambda function: out(ctypes.c_char * 99, function, 99, 0).value.decode()
        (text("cuDeviceGetName"), text("cuDeviceGetPCIBusId"),
         out(c_size_t, "cuDeviceTotalMem_v2", 0).value >> 20,
         [out(c_int, "cuDeviceGetAttribute", number, 0).value for number in (75, 76)])
    """
    assert ask(simulated("mislabelled"), snippet) == ["Tesla T4", "0000:1A:00.0", 15109, [7, 5]]


def test_an_old_driver_lacks_newer_symbols(simulated, ask):
    snippet = "hasattr(libcuda(), 'cuDeviceGetUuid_v2')"
    assert ask(simulated("mislabelled"), snippet)
    assert not ask(simulated("forward-compat", container={"compat": None}), snippet)


@pytest.mark.parametrize(
    ("snippet", "code"),
    [
        ("cu('cuDeviceGetCount', byref(c_int()))", 3),
        ("cu('cuInit', 1)", 1),
        ("cu('cuInit', 0); cu('cuDeviceGet', byref(c_int()), 8)", 101),
        ("cu('cuInit', 0); attempt(alloc, 4)[1]", 201),
        ("cu('cuInit', 0); out(c_void_p, 'cuDevicePrimaryCtxRetain', 0); attempt(alloc, 4)[1]", 201),
        ("cu('cuInit', 0); cu('cuDevicePrimaryCtxRelease_v2', 0)", 201),
        ("cu('cuCtxDestroy_v2', context()); attempt(alloc, 4)[1]", 201),
        ("context(); attempt(alloc, 1 << 40)[1]", 2),
        ("context(); cu('cuMemcpyHtoD_v2', alloc(4), b'12345', c_size_t(5))", 1),
        ("context(); a = alloc(4); must('cuMemFree_v2', a); cu('cuMemFree_v2', a)", 1),
        ("context(); cu('cuModuleLoad', byref(c_void_p()), b'/no/such.ptx')", 301),
        ("context(); cu('cuLaunchKernel', c_void_p(8), 1, 1, 1, 1, 1, 1, 0, None, None, None)", 400),
        ("import os; context(); os.fork() or os._exit(cu('cuInit', 0)); os.wait()[1] >> 8", 3),
    ],
)
def test_misuse(simulated, ask, snippet, code):
    assert ask(simulated(), snippet) == code


@pytest.mark.parametrize(
    ("gpus", "result"),
    [
        ({"compute_mode": "exclusive"}, []),
        ({"compute_mode": "exclusive", "used_mib": 900}, ["cuCtxCreate_v2", 46]),
        ({"compute_mode": "prohibited"}, ["cuCtxCreate_v2", 46]),
        ({"used_mib": 81000}, ["cuCtxCreate_v2", 2]),
    ],
)
def test_a_context_needs_room_and_permission(simulated, ask, gpus, result):
    assert ask(simulated(gpus=gpus), "attempt(add)") == result


def test_contexts_and_launches_are_recorded(simulated, ask):
    machine = simulated()
    pid = ask(machine, "import os; add(ordinal=3); context(4); os.getpid()")
    calls = [(call.kind, call.gpu, call.pid) for call in machine.calls()]
    assert calls == [("context", 3, pid), ("launch", 3, pid), ("context", 4, pid)]


def test_a_fault_can_strike_one_gpu(simulated, ask):
    machine = simulated(faults=[{"function": "cuMemAlloc", "action": "return", "code": 214, "gpu": 2}])
    assert ask(machine, "[attempt(add, ordinal=i) for i in (1, 2)]") == [[], ["cuMemAlloc_v2", 214]]


def test_a_fault_in_cuinit_strikes_where_its_gpu_is_visible(simulated, ask, client):
    machine = simulated(faults=[{"function": "cuInit", "action": "segfault", "gpu": 2}])
    assert machine.run(*client("cu('cuInit', 0)")).returncode == -signal.SIGSEGV
    assert ask(machine, "cu('cuInit', 0)", CUDA_VISIBLE_DEVICES="1") == 0


def test_a_slow_noisy_call_still_works(simulated, client):
    machine = simulated(
        faults=[{"function": "cuInit", "action": "slow", "ms": 80}, {"function": "cuInit", "action": "print"}]
    )
    snippet = "from time import monotonic as now; start = now(); cu('cuInit', 0), now() - start >= 0.08"
    noise, answer = machine.run(*client(snippet)).stdout.splitlines()
    assert ("cuInit" in noise, answer) == (True, "[0, true]")


def test_a_hung_call_yields_only_to_sigkill(simulated, client):
    machine = simulated(faults=[{"function": "cuInit", "action": action} for action in ("print", "hang")])
    environment = os.environ | machine.host_env
    with subprocess.Popen(client("cu('cuInit', 0)"), env=environment, stdout=subprocess.PIPE) as child:
        try:
            assert b"cuInit" in child.stdout.readline()
            assert not select.select([child.stdout], [], [], 0.2)[0]
            child.terminate()
            with pytest.raises(subprocess.TimeoutExpired):
                child.wait(0.2)
        finally:
            child.kill()
