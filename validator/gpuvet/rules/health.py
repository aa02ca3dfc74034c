"""What one GPU's health counters and flags mean. The limits are DCGM's."""

from collections.abc import Iterator
from typing import NamedTuple

from gpuvet.model.facts import Facts, Health
from gpuvet.model.reasons import Reason
from gpuvet.model.report import Severity
from gpuvet.rules.fabric import UNHEALTHY_FIX, fabric_faults, why_not_ready

_MOST_RETIRED_PAGES = 63  # the table of retired pages holds 64
_MANY_DOUBLE_BIT_PAGES = 15
_REPLACE = "Drain the machine and replace the card."
_LATER = "Work can go on. Reset the GPU or reboot at the next chance."


class Problem(NamedTuple):
    reason: Reason
    what: str
    fix: str | None = None  # more exact than the usual one
    severity: Severity = Severity.ERROR


def _warning(reason: Reason, what: str, fix: str | None = None) -> Problem:
    return Problem(reason, what, fix, Severity.WARNING)


_RECOVERY_ACTIONS = {
    "reset": Problem(Reason.GPU_RESET_REQUIRED, "the driver asks for a reset"),
    "reboot": Problem(
        Reason.GPU_RESET_REQUIRED, "the driver asks for a reboot", "Drain and reboot the machine."
    ),
    "drain-and-reset": Problem(Reason.GPU_RESET_REQUIRED, "the driver asks for a drain and a reset"),
    "drain-p2p": _warning(
        Reason.GPU_RESET_REQUIRED, "the driver asks that peer-to-peer traffic stop", _LATER
    ),
    "recover-imex-domain": _warning(
        Reason.GPU_RESET_REQUIRED,
        "the driver asks that its IMEX domain be recovered",
        "Work within the node can go on. Restart nvidia-imex on the nodes of the domain.",
    ),
}


def health_problems(health: Health, facts: Facts) -> Iterator[Problem]:
    yield from _memory(health)
    yield from _recovery(health)
    if faults := fabric_faults(health):
        yield Problem(Reason.FABRIC_NOT_READY, f"in the NVLink fabric, {' and '.join(faults)}", UNHEALTHY_FIX)
    # The next two are errors once CUDA fails for them, which the rules for that failure then say.
    elif health.fabric_ready is False and facts.cuda_starts:
        what = "not registered with the NVLink fabric, though CUDA starts"
        yield _warning(Reason.FABRIC_NOT_READY, what, why_not_ready(facts)[1])
    if health.vgpu_licensed is False:
        yield _warning(Reason.VGPU_UNLICENSED, "no vGPU licence; the driver slows and then stops such a GPU")


def _memory(health: Health) -> Iterator[Problem]:
    reason = Reason.ECC_UNCORRECTABLE
    # Lifetime counts say only that the card once had an error.
    if health.ecc_volatile:
        yield Problem(reason, f"uncorrectable ECC errors since the driver loaded: {health.ecc_volatile}")
    if health.remap_failed:
        yield Problem(reason, "a faulty memory row could not be remapped", _REPLACE)
    if health.unrepairable_memory:
        yield Problem(reason, "its memory has a fault that cannot be repaired", _REPLACE)
    if health.sram_threshold_exceeded:
        yield Problem(reason, "its SRAM has had more uncorrectable errors than NVIDIA allows", _REPLACE)
    double_bit = health.retired_double_bit or 0
    if (retired := (health.retired_single_bit or 0) + double_bit) >= _MOST_RETIRED_PAGES:
        yield Problem(reason, f"{retired} memory pages are retired, and no more can be", _REPLACE)
    elif double_bit > _MANY_DOUBLE_BIT_PAGES:
        what = f"{double_bit} memory pages are retired for double-bit errors"
        yield _warning(reason, what, "Work can go on. Replace the card if two more are retired in a week.")


def _recovery(health: Health) -> Iterator[Problem]:
    if action := health.recovery_action:
        what = f"the driver asks for a recovery action that gpuvet does not know, {action}"
        fix = "Read `GPU Recovery Action` in `nvidia-smi -q`, and do what it says."
        yield _RECOVERY_ACTIONS.get(action) or _warning(Reason.VALIDATOR_ERROR, what, fix)
    elif health.remap_pending:
        yield _warning(Reason.GPU_RESET_REQUIRED, "a memory row waits to be remapped", _LATER)
    elif health.retirement_pending:
        yield _warning(Reason.GPU_RESET_REQUIRED, "a memory page waits to be retired", _LATER)
