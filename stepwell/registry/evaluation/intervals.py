"""95% confidence intervals: of a score, and of one model's lead over another.

They come from a jackknife over clusters of rows, with Student's t. A bootstrap is overconfident
where the clusters are few.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from statistics import fmean, variance
from typing import NamedTuple, Self

import numpy as np
from scipy.special import stdtrit

from stepwell.registry.evaluation.clusters import Clusters
from stepwell.spec import Objective
from stepwell.storage.records.step import RowComparison
from stepwell.storage.records.trial import Interval
from stepwell.training.metrics import Array, Metric, metric, weights_or_ones
from stepwell.training.weighting import Weights

_ALPHA = 0.05
_MAX_FOLDS = 200
_MAX_AUC_CLASSES = 100  # AUC ranks the rows once for each class
_SHARES = ("accuracy", "balanced_accuracy", "f1", "auc")


class Scored(NamedTuple):
    """A model on the test rows."""

    metric: Metric
    losses: Array  # of each row

    @classmethod
    def of(cls, name: str, truth: Array, outputs: Array) -> Self:
        if name in ("rmse", "mae", "r2"):
            losses = np.abs(outputs - truth).mean(axis=1)
        elif name in ("auc", "log_loss"):
            losses = -outputs[np.arange(len(truth)), truth]
        else:
            losses = 1.0 * (outputs.argmax(axis=1) != truth)
        return cls(metric(name, truth, outputs), losses)


class _Estimate(NamedTuple):
    value: float
    variance: float
    t: float
    skew: float = 0  # of the estimate

    @property
    def interval(self) -> Interval:
        margin = self.t * math.sqrt(self.variance)
        return self.value - margin, self.value + margin


def score_intervals(
    truth: Array, outputs: Array, names: Iterable[str], weights: Weights, clusters: Clusters
) -> dict[str, Interval]:
    """Of each metric that is defined without any one cluster."""
    found = {}
    for name in names:
        if name == "auc" and outputs.shape[1] > _MAX_AUC_CLASSES:
            continue
        if estimate := _jackknife(metric(name, truth, outputs), weights, clusters):
            found[name] = _within_bounds(name, estimate, truth, clusters)
    return found


def compare(
    ours: Scored, theirs: Scored, objective: Objective, weights: Weights, clusters: Clusters
) -> RowComparison:
    """Paired, and by the metric itself, which need not be a mean over the rows."""

    def lead(weights: Array) -> float | None:
        own, other = ours.metric(weights), theirs.metric(weights)
        return None if own is None or other is None else objective.loss(other - own)

    gains, interval = theirs.losses - ours.losses, None
    differing = np.count_nonzero(gains)
    if estimate := _jackknife(lead, weights, clusters) if differing else None:
        # As if one more row had gone each way, or a few rows that agree would seem certain.
        doubt = 2 * (estimate.value / differing) ** 2
        interval = estimate._replace(variance=estimate.variance + doubt).interval
    return RowComparison(
        rows=len(gains),
        better=int((gains > 0).sum()),
        worse=int((gains < 0).sum()),
        lead=estimate.value if estimate else None,
        interval=interval,
        unit=clusters.unit,
        units=clusters.size,
        is_clear=bool(interval and interval[0] > 0),
        is_behind=bool(interval and interval[1] < 0),
    )


def lead_over_seeds(
    ours: Sequence[float], theirs: Sequence[float], objective: Objective, candidates: int
) -> Interval | None:
    """It holds for all candidates at once, so also for the one that these values have chosen."""
    samples = ours, theirs
    if min(map(len, samples)) < 2 or not any(map(variance, samples)):
        return None
    t = stdtrit(2 * min(map(len, samples)) - 2, 1 - _ALPHA / 2 / candidates)
    spread = sum(variance(each) / len(each) for each in samples)
    return _Estimate(objective.loss(fmean(theirs) - fmean(ours)), spread, float(t)).interval


def _jackknife(
    statistic: Callable[[Array], float | None], weights: Weights, clusters: Clusters
) -> _Estimate | None:
    """Leaves out each cluster in turn or, if they are many, each of some random folds of them."""
    count = min(clusters.size, _MAX_FOLDS)
    folds = np.random.default_rng(0).permutation(clusters.size)[clusters.labels] % count
    whole = weights_or_ones(len(folds), weights)
    sizes = np.bincount(folds, whole)
    if np.count_nonzero(sizes) < 2:
        return None
    value = statistic(whole)
    without = np.array([statistic(whole * (folds != fold)) for fold in range(count)], float)
    if value is None or not np.isfinite(without).all():
        return None
    influence = value - without
    spread = (count - 1) * np.mean(influence**2)
    skew = np.sum(influence**3) / (np.sum(influence**2) ** 1.5 or 1)
    # Satterthwaite's, since the largest folds make up most of the spread.
    freedom = max(np.sum(sizes**2) ** 2 / np.sum(sizes**4) - 1, 1)
    return _Estimate(value, float(spread), float(stdtrit(freedom, 1 - _ALPHA / 2)), float(skew))


def _within_bounds(name: str, estimate: _Estimate, truth: Array, clusters: Clusters) -> Interval:
    """A score near its bound is skewed away from it."""
    value = estimate.value
    if name in _SHARES:
        share = min(max(value, 0), 1)
        rarest = len(truth) if name == "accuracy" else np.unique(truth, return_counts=True)[1].min()
        is_measured = 0 < share < 1 and estimate.variance > 1e-20
        size = (
            share * (1 - share) / estimate.variance if is_measured else min(rarest, clusters.size)
        )
        return _wilson(share, float(size), estimate.t)
    error = 1 - value if name == "r2" else value
    if error <= 0:
        return value, value
    # A split that lacks the rare large errors seems both good and steady: Johnson's correction.
    t, relative = estimate.t, math.sqrt(estimate.variance) / error
    skew = max(-estimate.skew if name == "r2" else estimate.skew, 0)
    reach = (-t, t + skew * (2 * t**2 + 1) / 6)
    low, high = (error * math.exp(min(each * relative, 20)) for each in reach)
    return (1 - high, 1 - low) if name == "r2" else (low, high)


def _wilson(share: float, size: float, t: float) -> Interval:
    prior = t**2 / size
    middle = (share + prior / 2) / (1 + prior)
    margin = math.sqrt(prior * share * (1 - share) + prior**2 / 4) / (1 + prior)
    return max(min(middle - margin, share), 0), min(max(middle + margin, share), 1)
