"""What a kind of GPU allows: the toolkits that build for it, and the driver branches that drive it."""

from collections.abc import Iterable

from gpuvet.model.machine import Card
from gpuvet.model.versions import newest, order
from gpuvet.nvidia.gpus import ARCHITECTURES, FIRST_CUDA, TEGRA, architecture_of_capability
from gpuvet.nvidia.releases import branch_for_cuda


def arch_of(card: Card) -> int | None:
    match order(card.compute_capability):
        case (major, minor):
            return major * 10 + minor
    return None


def describe(card: Card) -> str:
    arch = arch_of(card)
    if card.name and arch and card.name not in (kind.name for kind in ARCHITECTURES):
        return f"{card.name} (sm_{arch})"
    return card.name or (f"sm_{arch}" if arch else "the GPU")


def first_cuda(cards: Iterable[Card]) -> str | None:
    """The oldest toolkit that builds for them all."""
    return newest(FIRST_CUDA.get(arch_of(card) or 0) for card in cards)


def last_cuda(cards: Iterable[Card]) -> int | None:
    """The newest major version that builds for them all."""
    olds = (architecture_of_capability(card.compute_capability) for card in cards)
    return min((old.last_cuda for old in olds if old and old.last_cuda), default=None)


def first_branch(cards: Iterable[Card]) -> int | None:
    """No branch before that of a GPU's first toolkit drives it. Tegra's drivers are numbered apart."""
    cuda = first_cuda(card for card in cards if arch_of(card) not in TEGRA)
    return branch_for_cuda(cuda) if cuda else None


def last_branch(cards: Iterable[Card]) -> int | None:
    olds = (architecture_of_capability(card.compute_capability) for card in cards)
    return min((old.last_branch for old in olds if old and old.last_branch), default=None)
