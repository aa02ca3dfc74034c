"""Whether a driver and its GPUs run a version of CUDA. Machines, files and logs all come here.

An answer of None means that nobody can say.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

from gpuvet.model.machine import Card, Machine, Origin
from gpuvet.model.reasons import Reason
from gpuvet.model.requirements import CudaSupport
from gpuvet.model.versions import at_least, branch, order
from gpuvet.nvidia.gpus import architecture_of_capability
from gpuvet.nvidia.releases import BRANCHES, FAMILIES, branch_for_cuda, branch_for_ptx, lowest_driver
from gpuvet.rules.cards import describe, first_branch, last_branch
from gpuvet.rules.problem import Problem


@dataclass(frozen=True)
class Driver:
    """The libcuda that a program gets: the machine's own, or a compat library's."""

    version: str | None = None
    cuda: str | None = None
    compat: bool = False

    @classmethod
    def of(cls, machine: Machine, *, own_libraries: bool = False) -> Self:
        """A program with `own_libraries`, as in an image, does not get the machine's compat library."""
        if machine.compat_cuda and not own_libraries:
            return cls(None, machine.compat_cuda, compat=True)
        return cls(machine.driver_version, machine.cuda_version)

    def __str__(self) -> str:
        name = f"{'compat libcuda' if self.compat else 'driver'} {self.version or ''}".strip()
        return f"{name} (CUDA {self.cuda})" if self.cuda else name

    @property
    def _branch(self) -> int | None:
        listed = branch_for_cuda(self.cuda) if self.cuda else None
        return listed or branch(self.version or "") or _branch_past_the_tables(self.cuda)

    def support(self, runtime: str) -> CudaSupport | None:
        need, floor = order(runtime), lowest_driver(runtime)
        if self.cuda and order(self.cuda) >= need:
            return CudaSupport.NATIVE
        have = self.version or (self._branch and str(self._branch))
        if need[0] > max(FAMILIES):
            older = order(self.cuda)[:1] < need[:1] if self.cuda else 0 < (self._branch or 0) <= max(BRANCHES)
            return CudaSupport.NONE if older else CudaSupport.MINOR_VERSION if self.cuda else None
        if not have:
            return None
        if floor and not at_least(have, floor):
            return CudaSupport.NONE
        return CudaSupport.MINOR_VERSION if self.cuda else CudaSupport.NATIVE

    def compiles(self, isa: str) -> bool | None:
        have, need = self._branch, branch_for_ptx(isa)
        if have is None or (need is None and have > max(BRANCHES)):
            return None
        if need is None and self.cuda and branch_for_cuda(self.cuda) is None:
            return None
        return need is not None and have >= need

    @property
    def newest_ptx(self) -> str | None:
        return next((row.ptx for n, row in reversed(BRANCHES.items()) if n <= (self._branch or 0)), None)


def _branch_past_the_tables(cuda: str | None) -> int | None:
    """The lowest that a driver can have whose CUDA is newer than any listed."""
    return max(BRANCHES) + 1 if cuda and branch_for_cuda(cuda) is None else None


def cuda_problems(name: str, cuda: str, machine: Machine) -> list[Problem]:
    """Say what stands in the way of `name`, of which nothing is known but its CUDA version."""
    return [*dropped_problems(name, cuda, machine.cards), *too_old_problems(name, cuda, Driver.of(machine))]


def too_old_problems(name: str, cuda: str, driver: Driver, how: str | None = None) -> Iterator[Problem]:
    if driver.support(cuda) is not CudaSupport.NONE:
        return
    floor = lowest_driver(cuda)
    needs = f"driver {floor} or newer" if floor else "a newer driver than gpuvet knows of"
    yield Problem(
        Reason.DRIVER_TOO_OLD,
        f"{name} needs CUDA {cuda}{f' (it {how})' if how else ''}, which takes {needs}, and not {driver}.",
        name,
        driver=floor,
        machine=None if floor else f"a driver for CUDA {cuda}",
        evidence={"cudaError": 35, "cudaRuntime": cuda, "lowestDriver": floor},
    )


def dropped_problems(name: str, cuda: str, cards: Sequence[Card]) -> Iterator[Problem]:
    for card in cards:
        old = architecture_of_capability(card.compute_capability)
        if old and old.last_cuda and order(cuda)[:1] > (old.last_cuda,):
            yield Problem(
                Reason.NO_KERNEL_IMAGE,
                f"{name} is of CUDA {cuda}, which has no code for {describe(card)}. "
                f"The last for {old.name} is CUDA {old.last_cuda}.",
                name,
                machine=f"a GPU newer than {old.name}",
                evidence={"gpu": card.compute_capability, "cudaRuntime": cuda},
            )


def unsupported_gpu_problems(machine: Machine) -> Iterator[Problem]:
    """Yield a problem for each kind of GPU that came after the driver, or that the driver has dropped."""
    version, cuda = machine.driver_version, machine.cuda_version
    number = branch(version or "") or _branch_past_the_tables(cuda)
    if number is None:
        return
    for card in machine.cards:
        first, last = first_branch([card]), last_branch([card])
        driver = f"Driver {version}" if version else f"A driver for CUDA {cuda}"
        text = f"{driver} does not support {describe(card)}"
        if last and number > last:
            step = f"Install a driver of the {last} branch, and keep it from being upgraded."
            yield Problem(Reason.GPU_UNSUPPORTED_BY_DRIVER, f"{text}: its last branch is {last}.", step=step)
        elif first and number < first and machine.origin is not Origin.HERE:
            step = f"Upgrade the driver to branch {first_branch(machine.cards)} or newer."
            yield Problem(Reason.GPU_UNSUPPORTED_BY_DRIVER, f"{text}, which came after it.", step=step)
