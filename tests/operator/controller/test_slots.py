"""The limits on pods and taints, and the order in which waiting nodes are served."""

from gpuvet_operator.controller.slots import Slots


def test_slots_hold_the_limit_and_serve_urgent_nodes_first():
    free = {"v": 1, "w": 1}
    slots = Slots(free.get)
    assert slots.acquire("first", "v", 2)
    waiting = {"routine": 2, "gone": 0, "urgent": 0}
    assert not any(slots.acquire(node, "v", rank) for node, rank in waiting.items())
    assert slots.acquire("elsewhere", "w", 2)
    slots.release("gone")
    slots.release("first")
    assert not slots.acquire("latecomer", "v", 2)
    assert list(slots.grant()) == ["urgent"]
    assert slots.acquire("urgent", "v", 0)
    free["v"] = 3
    assert list(slots.grant()) == ["routine", "latecomer"]


def test_a_node_whose_rank_rises_moves_up_and_an_equal_one_keeps_its_place():
    free = {"v": 0}
    slots = Slots(free.get)
    for node, rank in [("a", 2), ("b", 2), ("c", 2), ("c", 0), ("a", 2)]:
        assert not slots.acquire(node, "v", rank)
    free["v"] = 3
    assert list(slots.grant()) == ["c", "a", "b"]
