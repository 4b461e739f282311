"""What the trainings used, beside what they asked for."""

import math
from collections.abc import Iterator
from statistics import fmean

from stepwell.errors import Cause
from stepwell.spec import Resources
from stepwell.spec.values import kubernetes_size
from stepwell.storage.records.base import Finding, stop, warning
from stepwell.storage.records.trial import Usage
from stepwell.storage.trial import Trial
from stepwell.text import counted
from stepwell.tuning.evidence import Evidence

_GPU_SAMPLES = 5
_IDLE, _POORLY_USED = 0.001, 0.15  # shares of the time
_IDLE_TRIALS = 5
_OVERSIZED = 3  # times what was used
_SPARE_CORES, _SPARE_BYTES = 2, 1 << 30
_CACHE_BYTES = 1 << 30  # larger shards are read in blocks, and need no more


def gpu_idle(evidence: Evidence) -> Finding | None:
    resources = evidence.spec.train.resources
    measured = [(t, busy) for t in evidence.healthy if (busy := _gpu_share(t)) is not None]
    if not resources.gpu or not measured:
        return None
    if idle := [trial for trial, busy in measured if busy < _IDLE]:
        trials = [busy for trial, busy in measured if trial is not evidence.baseline]
        everywhere = all(busy < _IDLE for busy in trials)
        certain = everywhere and (idle[0] is evidence.baseline or len(trials) >= _IDLE_TRIALS)
        message = _never_used(idle, len(measured), evidence)
        return (stop if certain and evidence.is_early else warning)("gpu-idle", message)
    busiest = max(busy for _, busy in measured)
    if busiest >= _POORLY_USED or not evidence.has_enough_trials:
        return None
    return warning(
        "gpu-idle",
        f"The GPU was busy for {fmean(busy for _, busy in measured):.1%} of the time in "
        f"{counted(len(measured), 'training')}, and {busiest:.1%} at best. Use larger batches, "
        "load data faster, or ask for less in train.resources.gpu.",
    )


def oversized_request(evidence: Evidence) -> Finding | None:
    used = [usage for trial in evidence.healthy if (usage := _usage(trial))]
    if not used or not evidence.has_enough_trials:
        return None
    starved = any(trial.cause == Cause.OUT_OF_MEMORY for trial in evidence.trainings)
    if not (excess := list(_excess(evidence.spec.train.resources, used, starved))):
        return None
    return warning(
        "oversized-request",
        f"{counted(len(used), 'training')} asked for too much. {' '.join(excess)}",
    )


def _excess(asked: Resources, used: list[Usage], starved: bool) -> Iterator[str]:
    cores = max(each.cpu for each in used)
    memory = max(each.memory + min(each.mapped, _CACHE_BYTES) for each in used)
    needed = max(math.ceil(cores), asked.processes)
    if asked.cpu >= max(cores * _OVERSIZED, needed + _SPARE_CORES):
        yield (
            f"The busiest used {cores:.1f} of its {asked.cpu} cores. "
            f"Lower train.resources.cpu to {needed}."
        )
    least = max(memory * _OVERSIZED, memory + _SPARE_BYTES)
    if memory and not starved and (asked.memory_bytes or 0) >= least:
        enough = math.ceil(memory * 1.5 / 2**28) * 2**28
        yield (
            f"The largest used {kubernetes_size(memory)} of its {asked.memory}. "
            f"Lower train.resources.memory to {kubernetes_size(enough)}."
        )


def _never_used(idle: list[Trial], measured: int, evidence: Evidence) -> str:
    usage = _usage(idle[-1])
    assert usage is not None
    which = idle[-1].name.capitalize()
    tally = f"{len(idle)} of {measured} trainings left the GPU idle. " if measured > 1 else ""
    cure = evidence.spec.workload.gpu_advice
    return (
        f"{tally}{which} asked for a GPU, which was busy for {usage.gpu:.1%} of the time in "
        f"{counted(usage.gpu_samples, 'sample')}. {cure}, or set train.resources.gpu to 0."
    )


def _usage(trial: Trial) -> Usage | None:
    return trial.attempt.usage if trial.attempt else None


def _gpu_share(trial: Trial) -> float | None:
    usage = _usage(trial)
    return usage.gpu if usage and usage.gpu_samples >= _GPU_SAMPLES else None
