"""Whether a driver runs a CUDA runtime, and compiles a version of PTX. None means that nobody can say."""

from dataclasses import dataclass

from gpuvet.model.programs import Part
from gpuvet.model.reasons import Reason
from gpuvet.model.requirements import CudaSupport
from gpuvet.model.versions import at_least, branch, order
from gpuvet.nvidia.releases import BRANCHES, FAMILIES, branch_for_cuda, branch_for_ptx, lowest_driver
from gpuvet.rules.program.problem import Problem
from gpuvet.rules.program.roles import runtime_of


@dataclass(frozen=True)
class Driver:
    """The libcuda that a program gets: the machine's own, or a compat library's."""

    version: str | None = None
    cuda: str | None = None
    compat: bool = False

    def __str__(self) -> str:
        name = f"{'compat libcuda' if self.compat else 'driver'} {self.version or ''}".strip()
        return f"{name} (CUDA {self.cuda})" if self.cuda else name

    @property
    def _branch(self) -> int | None:
        return (branch_for_cuda(self.cuda) if self.cuda else None) or branch(self.version or "")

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


def runtime_problem(name: str, part: Part, driver: Driver) -> Problem | None:
    runtime = runtime_of(part.binary)
    if runtime is None or driver.support(runtime[0]) is not CudaSupport.NONE:
        return None
    version, how = runtime
    floor = lowest_driver(version)
    needs = f"driver {floor} or newer" if floor else "a newer driver than gpuvet knows of"
    return Problem(
        Reason.DRIVER_TOO_OLD,
        f"{name} needs CUDA {version} (it {how}), which takes {needs}. The target has {driver}.",
        name,
        driver=floor,
        machine=None if floor else f"a driver for CUDA {version}",
        evidence={"cudaError": 35, "cudaRuntime": version, "lowestDriver": floor},
    )
