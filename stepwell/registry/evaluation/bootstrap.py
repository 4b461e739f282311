"""Bootstrap confidence intervals of scores, and paired comparisons of two models."""

from collections.abc import Iterable, Iterator

import numpy as np

from stepwell.spec import Objective
from stepwell.storage.records.step import RowComparison
from stepwell.storage.records.trial import Interval
from stepwell.training.metrics import Array, Metric, metric, weights_or_ones
from stepwell.training.weighting import Weights

_ALPHA = 0.05
_MAX_RESAMPLES, _MIN_RESAMPLES = 1000, 200
_TOTAL_DRAWS = 5_000_000
_MAX_AUC_CLASSES = 100  # AUC ranks the rows once for each class


def intervals(
    truth: Array, outputs: Array, names: Iterable[str], weights: Weights, seed: int
) -> dict[str, Interval]:
    """The 95% interval of each metric that is defined on most resamples."""
    affordable = (name for name in names if name != "auc" or outputs.shape[1] <= _MAX_AUC_CLASSES)
    metrics = {name: metric(name, truth, outputs) for name in affordable}
    resampled = _bootstrap(list(metrics.values()), weights_or_ones(len(truth), weights), seed)
    return {
        name: tuple(np.nanquantile(values, [_ALPHA / 2, 1 - _ALPHA / 2]).tolist())
        for name, values in zip(metrics, resampled, strict=True)
        if len(truth) > 1 and np.isnan(values).mean() < 0.5
    }


def compare(ours: Array, theirs: Array, seed: int) -> RowComparison:
    """Compare two models by the mean of their losses on each row."""
    gains = theirs - ours
    (differences,) = _bootstrap([lambda weights: weights @ gains], np.ones(len(gains)), seed)
    return _significance(gains, differences)


def compare_outputs(
    truth: Array, ours: Array, theirs: Array, objective: Objective, weights: Weights, seed: int
) -> RowComparison:
    """Compare two models by the metric itself, which need not be a mean over the rows."""
    name, sign = objective.metric, objective.loss(1)
    metrics = [metric(name, truth, outputs) for outputs in (ours, theirs)]
    losses = sign * _bootstrap(metrics, weights_or_ones(len(truth), weights), seed)
    gains = _row_losses(truth, theirs, name) - _row_losses(truth, ours, name)
    return _significance(gains, losses[1] - losses[0])


def _significance(gains: Array, differences: Array) -> RowComparison:
    """Two one-sided tests. Resamples on which the metric is undefined are ignored."""
    differences = differences[~np.isnan(differences)]
    lower, upper = np.quantile(differences, [_ALPHA, 1 - _ALPHA]) if len(differences) else (0, 0)
    # A bootstrap is overconfident on a few rows, so a sign test must be able to agree.
    enough_rows = 0.5 ** np.count_nonzero(gains) < _ALPHA
    return RowComparison(
        rows=len(gains),
        better=int((gains > 0).sum()),
        worse=int((gains < 0).sum()),
        is_clear=bool(enough_rows and lower > 0),
        is_behind=bool(enough_rows and upper < 0),
    )


def _row_losses(truth: Array, outputs: Array, name: str) -> Array:
    if name in ("rmse", "mae", "r2"):
        return np.asarray(np.abs(outputs - truth).mean(axis=1))
    if name in ("auc", "log_loss"):
        return -outputs[np.arange(len(truth)), truth]
    return np.asarray(outputs.argmax(axis=1) != truth, np.float64)


def _bootstrap(metrics: list[Metric], weights: Array, seed: int) -> Array:
    """Each metric's values on the same resamples, so that they can be paired."""
    values = [[each(resample) for each in metrics] for resample in _resamples(weights, seed)]
    return np.array(values, np.float64).T


def _resamples(weights: Array, seed: int) -> Iterator[Array]:
    """A resample is a set of weights: a row that is drawn twice has twice its weight."""
    rows, rng = len(weights), np.random.default_rng(seed)
    for _ in range(min(max(_TOTAL_DRAWS // rows, _MIN_RESAMPLES), _MAX_RESAMPLES)):
        resample = weights * np.bincount(rng.integers(rows, size=rows), minlength=rows)
        if resample.any():
            yield resample
