"""Why a container runtime refused a GPU container, from its message and from what was measured before.

The message names an index at most. What the kernel's files showed a moment earlier tells which card that is.
"""

from dataclasses import replace

from gpuvet.model.facts import Facts, Kernel
from gpuvet.model.reasons import Blame, Reason, Trait
from gpuvet.model.report import Check, Finding, finding
from gpuvet.model.symptoms import LogFacts, Symptom, Weight
from gpuvet.rules.logs.remedies import remedy
from gpuvet.rules.naming import GpuName, for_these, listed, name_pci_gpu


def judge_refusal(message: LogFacts, facts: Facts, *, of_image: bool = False) -> Finding | None:
    """Return the node's fault that the message shows. With `of_image`, a refusal of the image counts too.

    The image's program has not started, so a loader's error here is a hook's, and says nothing of the image.
    """
    traits = Trait.RUNTIME | (Trait.IMAGE_REFUSED if of_image else Trait.NONE)
    symptoms = sorted((s for s in message.symptoms if s.weight is Weight.FIRM), key=lambda s: len(s.causes))
    for symptom in symptoms:
        if (reason := _cause(symptom, facts)) and (reason.entry.blame is Blame.NODE or reason.has(traits)):
            return _finding(symptom, reason, message, facts)
    return None


def _finding(symptom: Symptom, reason: Reason, message: LogFacts, facts: Facts) -> Finding:
    gpus = _gpus_concerned(symptom, reason, facts)
    own = reason is symptom.causes[0]
    fix = (own and symptom.fix) or remedy(reason, replace(message, facts=facts))
    parts = [symptom.note if own else "A GPU does not answer on the PCI bus."]
    if reason is Reason.DRIVER_NOT_LOADED and facts.driver_version:
        parts.append(f"Driver {facts.driver_version} was loaded a moment earlier.")
        fix = (
            "Unless the driver is being replaced, check `root` in /etc/nvidia-container-runtime/config.toml."
        )
    parts += [
        f"This concerns {listed(gpus)}." if gpus else "",
        f"A GPU container cannot start: {symptom.line}",
    ]
    text, fix = " ".join(parts), for_these(fix, gpus)
    return finding(Check.POD, reason, text, fix=fix, line=symptom.line, gpus=gpus or None)


def _cause(symptom: Symptom, facts: Facts) -> Reason | None:
    """A guess could drain a node, so of several causes one is taken only with the driver stage's facts."""
    if len(symptom.causes) == 1:
        return symptom.causes[0]
    if Reason.GPU_LOST in symptom.causes and _off_the_bus(facts):
        return Reason.GPU_LOST
    first = symptom.causes[0]
    # The driver stage found the module loaded. A host for virtual machines has no GPU of its own.
    refuted = first.has(Trait.STOPS_CUDA) or (first is Reason.GPU_COUNT_MISMATCH and not facts.gpus_on_bus)
    return first if facts.driver_version and not refuted else None


def _gpus_concerned(symptom: Symptom, reason: Reason, facts: Facts) -> tuple[GpuName, ...]:
    """An index alone is better than the wrong card."""
    if reason is Reason.GPU_COUNT_MISMATCH:
        return tuple(map(name_pci_gpu, facts.gpus_on_bus))
    if not reason.has(Trait.ONE_GPU):
        return ()
    cards = (facts.kernel or Kernel()).nvml_order
    index = symptom.gpu_index
    silent = _off_the_bus(facts)
    if index is None:
        return silent or ((name_pci_gpu(cards[0], 0),) if len(cards) == 1 else ())
    # NVML does not count a GPU that failed to initialise, so each such GPU moves the later ones up.
    moved = any(card.initialised for card in cards) and not all(card.initialised for card in cards[:index])
    named = name_pci_gpu(cards[index], index) if index < len(cards) and not moved else GpuName(index)
    return (named, *(gpu for gpu in silent if gpu != named))


def _off_the_bus(facts: Facts) -> tuple[GpuName, ...]:
    cards = (facts.kernel or Kernel()).nvml_order
    return tuple(name_pci_gpu(card, index) for index, card in enumerate(cards) if card.responds is False)
