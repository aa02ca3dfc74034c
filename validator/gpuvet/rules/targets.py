"""Which GPUs get the kernel, and which are too busy to be touched."""

from gpuvet.model.facts import Access, Facts, Gpu, Load, Target

# An idle GPU or MIG instance shows a few MiB in use; a CUDA context takes a hundred or more.
_IDLE_MIB = 256
_IDLE_WITH_RESERVED_MIB = 1024
# A GPU that has just woken reports utilisation with no process on it, so that alone is no workload.
_IDLE_UTILIZATION, _SMALLEST_CONTEXT_MIB = 10, 32


def busy_detail(load: Load) -> str | None:
    """Say why a GPU counts as busy. Processes are no guide: NVML hides those of other containers."""
    used = load.used_mib and max(0, load.used_mib - (load.file_cache_mib or 0))
    if used is not None and used > (_IDLE_WITH_RESERVED_MIB if load.includes_reserved else _IDLE_MIB):
        return f"{used} MiB in use"
    if (load.utilization or 0) >= _IDLE_UTILIZATION and (used is None or used >= _SMALLEST_CONTEXT_MIB):
        return f"{load.utilization}% utilised"
    return None


def can_compute(facts: Facts) -> bool:
    """CUDA must start, and NVML must have had its chance to say which GPUs are busy.

    `gpuvet check` goes on without NVML, since a person asked for it. A pod must not risk a busy GPU.
    """
    nvml, access = facts.nvml, facts.access or Access()
    if nvml is None or nvml.failure or access.failure:  # the last leaves CUDA_VISIBLE_DEVICES unread
        return False
    blind = nvml.gpus is None or bool(without_handle(facts))
    return facts.cuda_starts and not (access.all_gpus_requested and blind)


def without_handle(facts: Facts) -> list[Gpu]:
    """Return the GPUs that CUDA may use, and of whose load and health NVML would say nothing."""
    described = {gpu.uuid for gpu in facts.gpus if not gpu.error}
    usable = any(d.uuid not in described and d.uuid.startswith("GPU-") for d in facts.cuda_devices)
    return [gpu for gpu in facts.gpus if gpu.error] if usable else []


def is_selected(gpu: Gpu, facts: Facts) -> bool:
    """Say whether CUDA_VISIBLE_DEVICES leaves this GPU in. What it hides is not judged."""
    if not (facts.cuda_starts and is_restricted(facts)):
        return True
    return not _cuda_names(facts).keys().isdisjoint({gpu.uuid, *(m.uuid for m in gpu.mig_instances or ())})


def hides_every_gpu(facts: Facts) -> bool:
    """CUDA cuts CUDA_VISIBLE_DEVICES at its first invalid entry, so only the first one matters."""
    value = facts.access.cuda_visible_devices if facts.access else None
    if value is None or not facts.gpus:
        return False
    first = value.partition(",")[0].strip()
    uuids = [uuid for g in facts.gpus for uuid in (g.uuid or "", *(m.uuid for m in g.mig_instances or ()))]
    known = first in map(str, range(len(facts.gpus))) or any(uuid.startswith(first) for uuid in uuids)
    return not (first and known)


def targets(facts: Facts) -> dict[Target, Load]:
    """Return each GPU or MIG instance to test, with its load.

    NVML's list leads, since it has every MIG instance and GPUs that CUDA silently leaves out.
    """
    from_cuda = _cuda_names(facts)
    found: dict[Target, Load] = {}
    for gpu in facts.gpus:
        if gpu.uuid and not gpu.error:
            name = gpu.name or from_cuda.get(gpu.uuid, "unknown model")
            if gpu.mig_instances is None:
                found[Target(gpu.uuid, name, gpu.index)] = gpu.load
            found |= {Target(mig.uuid, name, gpu.index): mig.load for mig in gpu.mig_instances or ()}
    described = {gpu.uuid for gpu in facts.gpus if not gpu.error} | {target.uuid for target in found}
    if is_restricted(facts):
        found = {target: load for target, load in found.items() if target.uuid in from_cuda}
    for ordinal, (uuid, name) in enumerate(from_cuda.items()):
        if uuid not in described:
            found[Target(uuid, name, ordinal)] = Load()
    return found


def is_restricted(facts: Facts) -> bool:
    return facts.access is not None and not facts.access.leaves_all_visible(len(facts.gpus))


def _cuda_names(facts: Facts) -> dict[str, str]:
    return {device.uuid: device.name for device in facts.cuda_devices}
