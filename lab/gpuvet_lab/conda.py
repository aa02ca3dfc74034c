"""Installs conda-forge packages with no conda on the machine."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

import rattler

from gpuvet_lab.cache import CACHE, cached


def conda_prefix(name: str, specs: Sequence[str]) -> Path:
    """Return a prefix that holds these packages."""

    async def install(prefix: Path) -> None:
        records = await rattler.solve(
            ["conda-forge"],
            specs,
            gateway=rattler.Gateway(cache_dir=CACHE / "conda-index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=CACHE / "conda-packages", show_progress=False)

    return cached(name, " ".join(specs), f"Installing {', '.join(specs)}", lambda p: asyncio.run(install(p)))
