"""The time around a training: a queue, a pod's start, and the start of a stage's task or job."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import pairwise

from stepwell.spec.steps import stage_step
from stepwell.storage.trial import Trial
from stepwell.tuning.evidence import Evidence


def waiting_since(trial: Trial, evidence: Evidence) -> datetime:
    """For its first attempt. If the run was taken up again meanwhile, the wait began anew."""
    until = trial.attempt.started if trial.attempt else evidence.moment
    step = evidence.steps.get(trial.step)
    starts = [trial.record.created, *evidence.resumed_at, *([step.started] if step else [])]
    return max((start for start in starts if start <= until), default=until)


def waits_to_start(evidence: Evidence) -> Iterator[float]:
    """The seconds from asking for a training to the start of its harness."""
    for trial in _sample(evidence):
        if (attempt := trial.attempt) and attempt.number == 1 and attempt.host:
            yield (attempt.started - waiting_since(trial, evidence)).total_seconds()


def waits_for_word(evidence: Evidence) -> Iterator[float]:
    """The seconds until the tuner heard of a training's end, as the last of each stage shows."""
    sample = _sample(evidence)
    for stage in {trial.record.stage for trial in sample}:
        attempts = (trial.attempt for trial in sample if trial.record.stage == stage)
        last = max((each.ended for each in attempts if each and each.ended), default=None)
        if last and (step := evidence.steps.get(stage_step(stage))) and step.started < last:
            yield max(((step.ended or evidence.moment) - last).total_seconds(), 0)


def waits_for_stage(evidence: Evidence) -> Iterator[float]:
    """The seconds from the end of a step until the next asked for its first training."""
    for before, step in pairwise(evidence.steps.values()):
        created = (trial.record.created for trial in evidence.trainings if trial.step == step.step)
        first = min(created, default=None)
        if first and first >= step.started and before.ended and before.resume == step.resume:
            warms_up = evidence.stays_warm and step.step == stage_step(0)
            yield max(((step.started if warms_up else first) - before.ended).total_seconds(), 0)


def _sample(evidence: Evidence) -> Sequence[Trial]:
    """The baseline comes first, and may be started in another way. It counts for want of others."""
    return evidence.trials if evidence.trials or evidence.stays_warm else evidence.trainings
