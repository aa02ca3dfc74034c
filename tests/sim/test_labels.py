import pytest

from gpuvet_lab.sim import load_profile

H100 = "NVIDIA-H100-80GB-HBM3"
SLICE = f"{H100}-MIG-1g.10gb"
ONE_CUT = {"at": {0: {"mig": 7}}}


@pytest.mark.parametrize(
    ("gpus", "node", "labels", "capacity"),
    [
        ({}, {}, [H100, "8", "1", "none"], {"gpu": 8}),
        ({}, {"replicas": 4}, [f"{H100}-SHARED", "8", "4", "time-slicing"], {"gpu": 32}),
        ({}, {"replicas": 2, "sharing": "mps", "rename": True}, [H100, "8", "2", "mps"], {"gpu.shared": 16}),
        ({}, {"dra": True}, [H100, "8", "1", "none"], {}),
        ({}, {"mig_strategy": "single"}, [H100, "8", "1", "none"], {"gpu": 8}),
        ({"mig": 7}, {"replicas": 2}, [f"{SLICE}-SHARED", "56", "2", "time-slicing"], {"gpu": 112}),
        ({"mig": 7}, {"mig_strategy": "none"}, [H100, "8", "0", "none"], {"gpu": 8}),
        ({"mig": 7}, {"mig_strategy": "mixed"}, [H100, "8", "0", "none"], {"mig-1g.10gb": 56}),
        (ONE_CUT, {}, [H100, "8", "1", "none"], {"gpu": 7, "mig-1g.10gb": 7}),
        (ONE_CUT, {"mig_strategy": "single"}, [f"{H100}-MIG-INVALID", "0", "0", ""], {}),
        ({"at": {7: {"model": "t4"}}}, {}, [H100, "7", "1", "none"], {"gpu": 8}),
    ],
)
def test_sharing_and_mig_strategies(gpus, node, labels, capacity):
    profile = load_profile("healthy", {"gpus": gpus, "node": node})
    names = ("product", "count", "replicas", "sharing-strategy")
    assert [profile.node_labels[f"nvidia.com/gpu.{name}"] for name in names] == labels
    assert profile.capacity == {f"nvidia.com/{name}": count for name, count in capacity.items()}


def test_only_a_strategy_other_than_none_is_published():
    assert "nvidia.com/mig.strategy" not in load_profile("healthy").node_labels
    labels = load_profile("mig", {"node": {"mig_strategy": "mixed"}}).node_labels
    assert (labels["nvidia.com/mig.strategy"], labels["nvidia.com/mig-1g.10gb.count"]) == ("mixed", "56")
