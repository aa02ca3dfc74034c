import os
import subprocess

HOLD = "context(1); alloc(700 << 20); print(flush=True); sys.stdin.read()"
USED = "[nvmlDeviceGetMemoryInfo(gpu(i), nvmlMemory_v2).used >> 20 for i in range(2)]"


def test_a_processs_memory_shows_to_others_until_it_dies(simulated, ask, client):
    machine = simulated(gpus={"count": 2, "used_mib": 5})
    env = os.environ | machine.host_env | {"CUDA_VISIBLE_DEVICES": "0,1"}
    with subprocess.Popen(client(HOLD), env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"\n"
        assert ask(machine, USED) == [5, 705]
        holder.kill()
    assert ask(machine, USED) == [5, 5]
