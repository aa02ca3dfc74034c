"""Labels and facts share memory with those of other nodes, and must still read as they were given."""

import pytest

from gpuvet_operator.api.compact_labels import Labels
from gpuvet_operator.api.packed_facts import pack, unpack


def test_like_nodes_keep_their_own_labels():
    given = [{"zone": "a", "host": "1"}, {"zone": "a", "host": ""}, {"zone": "b", "host": "1"}, {}]
    kept = [Labels(each) for each in given]
    assert [dict(each) for each in kept] == given
    assert [each.get("host", "none") for each in kept] == ["1", "", "1", "none"]
    assert [each == Labels(given[1]) for each in kept] == [False, True, False, False]
    assert kept[0] == Labels({"host": "1", "zone": "a"})
    with pytest.raises(KeyError):
        kept[1]["rack"]


def test_facts_of_any_size_read_back_and_pack_alike_whatever_came_between():
    given = [{"gpus": [f"GPU-{n}-{i}" for i in range(n)]} for n in (0, 3, 1000, 900, 20_000)]
    packed = [pack(each) for each in given]
    assert [unpack(each) for each in packed] == given
    assert [pack(each) for each in given] == packed
