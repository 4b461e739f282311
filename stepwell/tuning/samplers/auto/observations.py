"""What trainings have shown, as data for a Gaussian process."""

import math
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtri

from stepwell.errors import OUTAGES
from stepwell.spec import Objective
from stepwell.spec.requirements import Constraint
from stepwell.storage.trial import Trial
from stepwell.tuning.samplers.auto.cube import Array


def has_crashed(trial: Trial) -> bool:
    return trial.state == "failed" and trial.cause not in OUTAGES


def final_losses(trials: Sequence[Trial], objective: Objective) -> Array:
    """NaN where there is none."""
    values = (trial.value if trial.has_result else None for trial in trials)
    return np.array([math.nan if value is None else objective.loss(value) for value in values])


def metric_losses(trials: Sequence[Trial], objective: Objective) -> Array:
    """In a metric other than the tuned one."""
    values = (_metrics(trial).get(objective.metric) for trial in trials)
    return np.array([math.nan if value is None else objective.loss(value) for value in values])


def violations(trials: Sequence[Trial], constraint: Constraint) -> Array:
    """Positive where it is missed, and NaN where a trial says nothing of it."""

    def violation(trial: Trial) -> float:
        metrics = _metrics(trial)
        if (value := metrics.get(constraint.metric)) is not None:
            return constraint.violation(value) or (-1 if constraint.holds(metrics) else 1) * 1e-300
        return (
            math.inf if trial.state == "succeeded" and not constraint.holds(metrics) else math.nan
        )

    return np.array([violation(trial) for trial in trials])


def normal_scores(values: Array) -> Array:
    """The normal quantiles of their ranks, to which neither scale nor outliers matter."""
    order = np.sort(values)
    ranks = (np.searchsorted(order, values) + np.searchsorted(order, values, "right")) / 2
    return np.asarray(ndtri(ranks / len(values)))


def squashed(losses: Array) -> Array:
    """With mean 0 and variance 1. The best keep their distances, and the worst are drawn in."""
    gaps: Array = losses / 2 - losses.min(initial=math.inf) / 2  # halves cannot overflow
    if not gaps.any():
        return gaps
    scores = 1 - 1 / (1 + gaps / np.median(gaps[gaps > 0]))
    return np.asarray((scores - scores.mean()) / scores.std())


def _metrics(trial: Trial) -> dict[str, float | None]:
    return trial.attempt.metrics if trial.attempt and trial.has_result else {}
