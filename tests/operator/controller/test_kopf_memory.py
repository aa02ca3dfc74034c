"""The subclass of kopf's private class must keep working with the pinned kopf."""

import asyncio

from gpuvet_operator.controller.kopf_memory import NoMemories


def test_kopf_keeps_nothing_of_an_object_that_it_has_seen():
    memories = NoMemories()
    asyncio.run(memories.recall({"metadata": {"uid": "a"}}, noticed_by_listing=True))
    assert list(memories.iter_all_memories()) == []
