"""A conda package, in either of its formats, as it would lie in an environment."""

import json
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass

from gpuvet.collect.files.budget import Budget, UnreadableInput
from gpuvet.collect.files.layers import apply_layer, decompressed
from gpuvet.collect.files.unpacked import MemoryTree
from gpuvet.collect.files.wheel import open_member, package_in
from gpuvet.model.codec import decode
from gpuvet.model.programs import Distribution, Installer, Kind, Program

INDEX = "/info/index.json"


@dataclass(frozen=True)
class _Index:
    name: str
    version: str = ""
    depends: tuple[str, ...] = ()


def read_conda(
    name: str, archive: zipfile.ZipFile, tars: Iterable[zipfile.ZipInfo], budget: Budget
) -> Program:
    """A .conda is a zip of two tar archives, the files and their description."""
    tree = MemoryTree(budget)
    for member in tars:
        with open_member(archive, member) as file, decompressed(file, None, budget) as plain:
            apply_layer(tree, plain)
    return conda_package_in(name, tree)


def conda_package_in(name: str, tree: MemoryTree) -> Program:
    try:
        index = decode(_Index, json.loads(tree.settings(INDEX)), "index")
    except (ValueError, RecursionError):
        raise UnreadableInput("it is a conda package whose info/index.json is missing or corrupt") from None
    package = Distribution(index.name, index.version, Installer.CONDA, requires=index.depends[:1000])
    (tree.folder("/") or {}).pop("info", None)  # its recipe and tests are not installed
    return package_in(name, Kind.CONDA_PACKAGE, tree, package)
