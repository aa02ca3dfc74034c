"""The only use of kopf's private API, for which pyproject.toml pins kopf's minor version.

kopf keeps 0.9 KB for each object that it has seen, and never frees it if the watch missed the deletion. No
setting turns that off. The nodes and reports of a 5,000-node fleet would take 9 MiB. Watching those without
kopf would leave the larger risk: a fleet that cannot pull our image makes new Warning events at every retry.
"""

from typing import Any

import kopf
from kopf._core.reactor.inventory import ResourceMemories, ResourceMemory


class NoMemories(ResourceMemories):
    async def recall(self, raw_body: kopf.RawBody, **options: Any) -> ResourceMemory:
        options["ephemeral"] = True
        return await super().recall(raw_body, **options)
