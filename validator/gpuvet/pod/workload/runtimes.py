"""Finds the CUDA runtimes that an image offers, without walking it."""

import glob
import itertools
import os
import platform
import posixpath
from collections.abc import Iterable, Iterator, Mapping

from gpuvet.collect.files.budget import Budget
from gpuvet.collect.files.loader import LoadedObject, Loader
from gpuvet.collect.files.tree import DiskTree
from gpuvet.model.programs import Binary
from gpuvet.pod.workload.user import user_site_bases

_SONAMES = [f"libcudart.so.{v}" for v in (*range(19, 11, -1), "11.0", "10.2", "10.1", "10.0", "9.2", "9.0")]
_TORCH = "torch/lib/libtorch_cuda.so"
_CUDART = "libcudart*.so.*"
_MOST = 8


def cuda_runtimes(environ: Mapping[str, str], commands: Iterable[str]) -> list[str]:
    """Return the real paths, the likeliest first. `commands` are those of the steps.

    PyTorch stands for its environment's runtime, and leaves the toolkit of its base image unused.
    """
    prefixes = _prefixes(environ, commands)
    sites = [*environ.get("PYTHONPATH", "").split(os.pathsep), *_under(prefixes, "lib*/python*/*-packages")]
    found = [
        path
        for site in dict.fromkeys(sites)
        for path in _under([site], _TORCH)
        or _under([site], f"nvidia/*/lib/{_CUDART}", f"torch/lib/{_CUDART}")
    ]
    if not any(path.endswith(_TORCH) for path in found):
        found = [
            *_on_the_loaders_path(environ),
            *_under(prefixes, f"lib/{_CUDART}", f"lib64/{_CUDART}"),
            *found,
        ]
    paths = dict.fromkeys(map(os.path.realpath, found))
    return [path for path in paths if os.path.isfile(path)][:_MOST]  # noqa: PTH113


def _on_the_loaders_path(environ: Mapping[str, str]) -> Iterator[str]:
    loader = Loader(DiskTree("/", Budget()), environ, os.path.realpath("."))
    requester = LoadedObject("/", Binary(platform.machine()))
    return (found.real for name in _SONAMES if (found := loader.find(name, requester)))


def _prefixes(environ: Mapping[str, str], commands: Iterable[str]) -> list[str]:
    """The toolkit and the environments, with those that only an entrypoint or `uv run` would activate."""
    bins = (*(posixpath.dirname(command) for command in commands), *os.get_exec_path(environ))
    prefixes = ["/usr/local/cuda", *(posixpath.dirname(folder.rstrip("/")) for folder in bins)]
    prefixes += [environ.get(name, "") for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "MAMBA_ROOT_PREFIX")]
    return [*prefixes, *user_site_bases(environ), ".venv", *_under(prefixes, "envs/*")]


def _under(tops: Iterable[str], *patterns: str) -> list[str]:
    places = itertools.product(filter(None, dict.fromkeys(tops)), patterns)
    # Path.glob raises where access is denied.
    return [path for top, each in places for path in sorted(glob.glob(f"{glob.escape(top)}/{each}"))]  # noqa: PTH207
