"""A container image, wherever its blobs come from: indexes, manifests and its configuration."""

import hashlib
import json
import platform
import posixpath
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import IO, Any, TypeVar

from gpuvet.collect.files.budget import Budget, UnreadableInput
from gpuvet.collect.files.command import follow
from gpuvet.collect.files.layers import DIGEST, apply_layer, decompressed
from gpuvet.collect.files.loader import Loader
from gpuvet.collect.files.scanner import Scanner, requirements_in
from gpuvet.collect.files.unpacked import MemoryTree
from gpuvet.model.codec import DecodeError, decode
from gpuvet.model.programs import Kind, Program
from gpuvet.model.text import some
from gpuvet.rules.machines import cpu_named

LARGEST_JSON = 4 << 20  # what registries accept as a manifest
MOST_LAYERS, _DEEPEST_INDEX = 512, 4

T = TypeVar("T")
Opener = Callable[[str], AbstractContextManager[IO[bytes]]]


@dataclass(frozen=True)
class Platform:
    architecture: str = ""
    os: str = ""


@dataclass(frozen=True)
class Descriptor:
    digest: str
    platform: Platform | None = None
    annotations: dict[str, str] | None = None


@dataclass(frozen=True)
class Manifest:
    """An image's manifest, or an index of others."""

    manifests: tuple[Descriptor, ...] | None = None
    config: Descriptor | None = None
    layers: tuple[Descriptor, ...] | None = None


@dataclass(frozen=True)
class _Process:
    env: tuple[str, ...] | None = None
    entrypoint: tuple[str, ...] | None = None
    cmd: tuple[str, ...] | None = None
    working_dir: str | None = None


@dataclass(frozen=True)
class Config:
    architecture: str = ""
    os: str = ""
    config: _Process | None = field(default_factory=_Process)


def parse(cls: type[T], file: IO[bytes], what: str, digest: str | None = None) -> T:
    text = file.read(LARGEST_JSON + 1)
    if len(text) > LARGEST_JSON:
        raise UnreadableInput(f"its {what} is larger than {LARGEST_JSON >> 20} MiB")
    if digest and hashlib.new(digest.partition(":")[0], text).hexdigest() != digest.partition(":")[2]:
        raise UnreadableInput(f"its {what} does not match its digest")
    try:
        return decode(cls, json.loads(text, object_hook=_first_letters_lowered), what)
    except DecodeError as error:
        raise UnreadableInput(f"its {error}") from None
    except (ValueError, RecursionError):
        raise UnreadableInput(f"its {what} is not JSON") from None


def _first_letters_lowered(fields: dict[str, Any]) -> dict[str, Any]:
    return {key[:1].lower() + key[1:]: value for key, value in fields.items()}


def checked(descriptor: Descriptor) -> str:
    """Validate the digest, since it becomes part of paths and URLs."""
    if not DIGEST.fullmatch(descriptor.digest):
        raise UnreadableInput(
            f"it names a blob {descriptor.digest[:80]!r}, which is no sha256 or sha512 digest"
        )
    return descriptor.digest


def read_image(
    name: str, manifest: Manifest, manifests: Opener, blobs: Opener, cpu: str | None, budget: Budget
) -> Program:
    for _ in range(_DEEPEST_INDEX):
        if manifest.manifests is not None:
            digest = checked(_for_platform(manifest.manifests, cpu))
            with manifests(digest) as file:
                manifest = parse(Manifest, file, "manifest", digest)
    if manifest.config is None:
        raise UnreadableInput("it has no OCI or Docker schema 2 image manifest")
    with blobs(digest := checked(manifest.config)) as file:
        config = parse(Config, file, "configuration", digest)
    layers = [(digest, digest) for digest in map(checked, manifest.layers or ())]
    return read_layers(name, config, layers, blobs, budget)


def _for_platform(choices: Sequence[Descriptor], cpu: str | None) -> Descriptor:
    """With none for this CPU, any is read, so that the report can say what it is built for."""
    linux = [choice for choice in choices if not choice.platform or choice.platform.os in ("linux", "")]
    if not linux:
        systems = sorted({choice.platform.os for choice in choices if choice.platform})
        raise UnreadableInput(
            f"its index has no image for Linux{f', only for {some(systems)}' if systems else ''}"
        )
    wanted = cpu_named(cpu or platform.machine())
    return next((c for c in linux if c.platform and cpu_named(c.platform.architecture) == wanted), linux[0])


def read_layers(
    name: str, config: Config, layers: Sequence[tuple[str, str | None]], blobs: Opener, budget: Budget
) -> Program:
    """Each layer is given as its key in `blobs`, and its digest."""
    if config.os not in ("linux", ""):
        raise UnreadableInput(f"it is an image for {config.os}, and only Linux's can be inspected")
    if len(layers) > MOST_LAYERS:
        raise UnreadableInput(f"it has more than {MOST_LAYERS} layers")
    tree = MemoryTree(budget)
    for number, (key, digest) in enumerate(layers, 1):
        budget.doing = which = f"layer {number} of {len(layers)}"
        try:
            with blobs(key) as blob, decompressed(blob, digest, budget) as plain:
                apply_layer(tree, plain)
        except UnreadableInput as error:
            raise UnreadableInput(f"{which}: {error}") from None
    return program_in(name, Kind.IMAGE, tree, config)


def program_in(name: str, kind: Kind, tree: MemoryTree, config: Config) -> Program:
    process = config.config or _Process()
    environ = {key: value for key, _, value in (entry.partition("=") for entry in process.env or ())}
    cwd = posixpath.join("/", process.working_dir or "")
    command = follow((*(process.entrypoint or ()), *(process.cmd or ())), tree, environ, cwd)
    scanner = Scanner(name, kind, Loader(tree, command.environ, command.cwd, injected=True))
    program = scanner.of_tree(command.programs, command.pythons)
    return replace(
        program,
        require=requirements_in(environ),
        cpu=cpu_named(config.architecture) or None,
        unreadable=(*program.unreadable, *tree.refused.items()),
        unknown_command=command.unknown,
        installs_packages=command.installs_packages,
    )
