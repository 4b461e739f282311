"""What the trainings that are left will take."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from statistics import fmean, median, stdev
from typing import NamedTuple

from stepwell.spec.steps import ramp_steps, stage_step
from stepwell.storage.records.step import Forecast
from stepwell.storage.trial import Trial
from stepwell.tuning import waits
from stepwell.tuning.evidence import FIRST_TRIALS, Evidence, is_healthy
from stepwell.tuning.spending import HOUR, Cost, gpus_per_trial, hours_so_far
from stepwell.tuning.stages import share_until_healthy

_MIN_TRIALS_WITHOUT_BASELINE = 3
_WARM_UP = (
    2  # a baseline that is so many times slower than any trial has filled a cache, or the like
)
# A pruner has few rivals to compare the first trials with, so they do not show what it will save.
_MIN_TRIALS_FOR_PRUNING = 20
_USUAL_SHARE_WITH_PRUNING, _MIN_SHARE_WITH_PRUNING = 0.7, 0.3


class _Batch(NamedTuple):
    """Trainings that wait for all before them to end."""

    size: int
    hours: float  # of each


def forecast(evidence: Evidence) -> Forecast | None:
    """By the clock. None if no training is left, or none has ended yet."""
    if (cost := expected_cost(evidence)) is None:
        return None
    batches = _batches(evidence, 1, 1)
    idle = _rounds(batches, evidence) * _usual(waits.waits_for_word(evidence))
    has_begun = evidence.stage and _is_in_ramp(evidence)
    idle += (len(batches) - bool(has_begun)) * _usual(waits.waits_for_stage(evidence))
    left = {"trials": evidence.left, "confirmations": evidence.confirmations_left}
    return Forecast(**left, hours=cost.hours + idle, gpu_hours=cost.gpu_hours)


def expected_cost(evidence: Evidence) -> Cost | None:
    """What is left, as `spent` counts it."""
    if not (evidence.left or evidence.confirmations_left) or not (sample := _sample(evidence)):
        return None
    hours = fmean(map(_hours, sample)) * _pruned_share(evidence, sample, _USUAL_SHARE_WITH_PRUNING)
    whole = fmean([_hours(trial) for trial in sample if trial.state == "succeeded"] or [hours])
    batches, wait = _batches(evidence, hours, whole), _usual(waits.waits_to_start(evidence))
    return _cost(evidence, batches, math.ceil, wait, _opening_hours(evidence, whole))


def min_cost(evidence: Evidence) -> Cost:
    """What is left if all goes well. The fewer trainings there are to judge by, the lower it is."""
    if not (sample := _sample(evidence)):
        return Cost(0, 0)
    each = [_hours(trial) for trial in sample]
    margin = 2 * stdev(each) / math.sqrt(len(each)) if len(each) > 1 else 0
    whole = max(fmean(each) - margin, min(each)) / (1 + 1 / len(each))
    hours = whole * _pruned_share(evidence, sample, _MIN_SHARE_WITH_PRUNING)
    waited = list(waits.waits_to_start(evidence))
    wait = min(waited) / HOUR / (1 + 1 / len(waited)) if waited else 0
    return _cost(evidence, _batches(evidence, hours, whole), lambda rounds: max(rounds, 1), wait)


def _cost(
    evidence: Evidence,
    batches: list[_Batch],
    rounded: Callable[[float], float],
    wait: float,
    opening: float = 0,
) -> Cost:
    hours, summed = opening, 0.0
    for size, each in batches:
        rounds = rounded(size / evidence.parallel)
        hours += rounds * each + (1 if evidence.stays_warm else rounds) * wait
        summed += size * each
    # The trials that run have used a part of their time, which `spent` has counted.
    usual = batches[0].hours if batches else 0
    used = [min(hours_so_far(t, evidence), usual) for t in evidence.trials if not t.finished]
    return Cost(hours - min(used, default=0), (summed - sum(used)) * gpus_per_trial(evidence))


def _opening_hours(evidence: Evidence, training: float) -> float:
    """Each small stage that has yet to open waits for the first report of the one before."""
    usual, sizes = evidence.usual_training, _small_stages_left(evidence)
    if not (usual and len(sizes) > 1 and evidence.parallel > 1 and _is_in_ramp(evidence)):
        return 0
    return (len(sizes) - 1) * training * share_until_healthy(usual)


def _usual(seconds: Iterable[float]) -> float:
    """In hours. The median, since an image is pulled only once, and an outage is no rule."""
    return median([*seconds] or [0]) / HOUR


def _sample(evidence: Evidence) -> list[Trial]:
    """Failed and pruned trials are part of it, as they will be of those to come."""
    ended = [t for t in evidence.trainings if t.finished and t.state != "cancelled"]
    trials = [trial for trial in ended if trial is not evidence.baseline]
    longest = max(map(_hours, filter(is_healthy, trials)), default=math.inf)
    warmed_up = evidence.baseline and _hours(evidence.baseline) > _WARM_UP * longest
    return trials if warmed_up or len(trials) >= _MIN_TRIALS_WITHOUT_BASELINE else ended


def _hours(trial: Trial) -> float:
    return (trial.seconds or 0) / HOUR


def _pruned_share(evidence: Evidence, sample: list[Trial], share: float) -> float:
    """The share of the sample's mean time that early stopping will leave."""
    whole = [trial for trial in sample if trial.state != "pruned"]
    has_curves = any(len(trial.values(evidence.objective.metric)) > 2 for trial in whole)
    mean = fmean(map(_hours, sample))
    shown = len(sample) >= _MIN_TRIALS_FOR_PRUNING
    if evidence.spec.early_stopping == "none" or shown or not (has_curves and mean):
        return 1
    later = min(max(evidence.spec.trials - FIRST_TRIALS, 0) / max(evidence.left, 1), 1)
    return 1 - later * (1 - min(share * fmean(map(_hours, whole)) / mean, 1))


def _rounds(batches: list[_Batch], evidence: Evidence) -> int:
    return sum(math.ceil(batch.size / evidence.parallel) for batch in batches)


def _batches(evidence: Evidence, trial: float, whole: float) -> list[_Batch]:
    """The ramp, the last stage and the confirmation. Katib's own algorithms take stage by stage."""
    small = _small_stages_left(evidence)
    if _is_in_ramp(evidence):
        running = sum(not trial.finished for trial in evidence.trials)
        small = [min(running + sum(small), evidence.left)]
    searched = [_Batch(size, trial) for size in (*small, evidence.left - sum(small))]
    batches = [*searched, _Batch(evidence.confirmations_left, whole)]
    return [batch for batch in batches if batch.size > 0]


def _is_in_ramp(evidence: Evidence) -> bool:
    """Whether there are small stages to come, which overlap."""
    later = map(stage_step, range(evidence.stage + 1, evidence.spec.tune.stages))
    return bool(evidence.left and ramp_steps(evidence.spec, list(later)))


def _small_stages_left(evidence: Evidence) -> list[int]:
    """How many trials each has yet to begin."""
    begun = Counter(trial.record.stage for trial in evidence.trials)
    room, sizes = evidence.left - sum(not trial.finished for trial in evidence.trials), []
    for stage, size in enumerate(evidence.spec.tune.ramp, start=1):
        if stage > evidence.stage and (lacking := min(size - begun[stage], room)) > 0:
            sizes.append(lacking)
            room -= lacking
    return sizes
