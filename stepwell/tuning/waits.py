"""The time around a training: a queue, a pod's start, and the start of a stage's task or job."""

from collections.abc import Iterator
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
    for trial in evidence.trials if evidence.stays_warm else evidence.trainings:
        if (attempt := trial.attempt) and attempt.number == 1 and attempt.host:
            yield (attempt.started - waiting_since(trial, evidence)).total_seconds()


def waits_for_word(evidence: Evidence) -> Iterator[float]:
    """The seconds until the tuner heard of a training's end, as the last of each stage shows."""
    for stage in range(evidence.stays_warm, evidence.stage + 1):
        attempts = (t.attempt for t in evidence.trainings if t.record.stage == stage)
        last = max((each.ended for each in attempts if each and each.ended), default=None)
        if last and (step := evidence.steps.get(stage_step(stage))) and step.started < last:
            yield max(((step.ended or evidence.moment) - last).total_seconds(), 0)


def waits_between_steps(evidence: Evidence) -> Iterator[float]:
    """In seconds. A step that was resumed or tried again tells nothing of them."""
    for before, step in pairwise(evidence.steps.values()):
        created = (trial.record.created for trial in evidence.trainings if trial.step == step.step)
        is_first_try = all(moment >= step.started for moment in created)
        if before.ended and before.resume == step.resume and is_first_try:
            yield max((step.started - before.ended).total_seconds(), 0)
