"""What a run has spent, in hours and in GPU-hours."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from stepwell.storage.trial import Trial
from stepwell.tuning import waits
from stepwell.tuning.evidence import Evidence

HOUR = 3600


class Cost(NamedTuple):
    hours: float
    gpu_hours: float


def spent(evidence: Evidence) -> Cost:
    """Hours pass while any training runs or waits to begin, and GPU-hours only as it runs."""
    trainings = [*evidence.trainings, *evidence.confirmations]
    spans = [span for trial in trainings for span in _spans(trial, evidence)]
    waited = [_wait(trial, evidence) for trial in trainings if trial.attempts < 2]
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


def hours_so_far(trial: Trial, evidence: Evidence) -> float:
    return sum(end - start for start, end in _spans(trial, evidence)) / HOUR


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
