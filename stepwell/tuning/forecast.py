"""What a run has spent, and what the trials that are left will take."""

import math
from collections.abc import Iterable, Iterator
from statistics import fmean, median, stdev
from typing import NamedTuple

from stepwell.storage.records.step import Forecast
from stepwell.storage.trial import Trial
from stepwell.tuning import waits
from stepwell.tuning.evidence import FIRST_TRIALS, Evidence, is_healthy

HOUR = 3600
_MIN_TRIALS_WITHOUT_BASELINE = 3
_WARM_UP = (
    2  # a baseline that is so many times slower than any trial has filled a cache, or the like
)
# A pruner has few rivals to compare the first trials with, so they do not show what it will save.
_MIN_TRIALS_FOR_PRUNING = 20
_USUAL_SHARE_WITH_PRUNING, _MIN_SHARE_WITH_PRUNING = 0.6, 0.3


class Cost(NamedTuple):
    hours: float
    gpu_hours: float


def spent(evidence: Evidence) -> Cost:
    """Hours pass while any training runs or waits to begin, and GPU-hours only as it runs."""
    spans = [span for trial in evidence.trainings for span in _spans(trial, evidence)]
    waited = [_wait(trial, evidence) for trial in evidence.trainings if trial.attempts < 2]
    covered, reached = 0.0, -math.inf
    for start, end in sorted(spans + waited):
        covered += max(end - max(start, reached), 0)
        reached = max(reached, end)
    summed = sum(end - start for start, end in spans)
    return Cost(covered / HOUR, summed * gpus_per_trial(evidence) / HOUR)


def gpus_per_trial(evidence: Evidence) -> float:
    """Of one training. Without a request, it takes a GPU if the machine has one."""
    resources = evidence.spec.train.resources
    if resources.gpu is not None:
        return resources.gpu * resources.nodes
    attempt = evidence.baseline.attempt if evidence.baseline else None
    device = (attempt and attempt.device) or ""
    return len(device.split(",")) * resources.nodes if device.startswith("cuda") else 0


def forecast(evidence: Evidence) -> Forecast | None:
    """By the clock. None if no trial is left, or no training has ended yet."""
    if (cost := expected_cost(evidence)) is None:
        return None
    idle = _rounds(evidence) * _usual(waits.waits_for_word(evidence))
    idle += len([*_stages_left(evidence)]) * _usual(waits.waits_for_stage(evidence))
    return Forecast(trials=evidence.left, hours=cost.hours + idle, gpu_hours=cost.gpu_hours)


def expected_cost(evidence: Evidence) -> Cost | None:
    """What is left, as `spent` counts it."""
    if not evidence.left or not (sample := _sample(evidence)):
        return None
    hours = fmean(map(_hours, sample)) * _pruned_share(evidence, sample, _USUAL_SHARE_WITH_PRUNING)
    return _cost(evidence, _rounds(evidence), hours, _usual(waits.waits_to_start(evidence)))


def min_cost(evidence: Evidence) -> Cost:
    """What is left if all goes well. The fewer trainings there are to judge by, the lower it is."""
    if not (sample := _sample(evidence)):
        return Cost(0, 0)
    each = [_hours(trial) for trial in sample]
    margin = 2 * stdev(each) / math.sqrt(len(each)) if len(each) > 1 else 0
    hours = max(fmean(each) - margin, min(each)) / (1 + 1 / len(each))
    hours *= _pruned_share(evidence, sample, _MIN_SHARE_WITH_PRUNING)
    rounds = sum(max(size / evidence.parallel, 1) for size in _stages_left(evidence))
    waited = list(waits.waits_to_start(evidence))
    wait = min(waited) / HOUR / (1 + 1 / len(waited)) if waited else 0
    return _cost(evidence, rounds, hours, wait)


def _cost(evidence: Evidence, rounds: float, training: float, wait: float) -> Cost:
    starts = len([*_stages_left(evidence)]) if evidence.stays_warm else rounds
    gpu_hours = training * evidence.left * gpus_per_trial(evidence)
    return Cost(rounds * training + starts * wait, gpu_hours)


def _usual(seconds: Iterable[float]) -> float:
    """In hours. The median, since an image is pulled only once, and an outage is no rule."""
    return median([*seconds] or [0]) / HOUR


def _wait(trial: Trial, evidence: Evidence) -> tuple[float, float]:
    since = waits.waiting_since(trial, evidence)
    if (attempt := trial.attempt) is None:
        return since.timestamp(), evidence.moment.timestamp()
    # An attempt without a host may have been written down long after the run had ended.
    return since.timestamp(), (attempt.started if attempt.host else since).timestamp()


def _spans(trial: Trial, evidence: Evidence) -> Iterator[tuple[float, float]]:
    """When it ran. Its earlier attempts are taken as one, which began when it was created."""
    if (attempt := trial.attempt) is None:
        return
    if attempt.earlier_seconds:
        created = trial.record.created.timestamp()
        yield created, created + attempt.earlier_seconds
    alive = attempt.state == "running" and attempt.resume == evidence.resumes
    end = evidence.moment if alive else attempt.ended or attempt.updated or attempt.started
    if trial.has_result and attempt.updated:  # it kept its GPU until it had stored that
        end = max(end, attempt.updated)
    yield attempt.started.timestamp(), max(end, attempt.started).timestamp()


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


def _rounds(evidence: Evidence) -> int:
    return sum(math.ceil(size / evidence.parallel) for size in _stages_left(evidence))


def _stages_left(evidence: Evidence) -> Iterator[int]:
    left = evidence.left
    for size in [*evidence.spec.tune.ramp[evidence.stage :], left]:
        if left > 0:
            yield min(size, left)
        left -= size
