"""What a score, or one model's lead over another, owes to the luck of the test rows."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwell.spec import Objective
from stepwell.storage.records.step import RowComparison
from stepwell.storage.records.trial import Interval
from stepwell.training.metrics import Metric, metric, weight_of_each
from stepwell.training.weighting import Weights

Array = NDArray[Any]
_DOUBT = 0.05
_MOST_RESAMPLES, _FEWEST_RESAMPLES = 1000, 200
_DRAWS = 5_000_000
_MOST_RANKINGS = 100  # AUC ranks the rows once for each class


def intervals(
    truth: Array, outputs: Array, names: Iterable[str], weights: Weights, seed: int
) -> dict[str, Interval]:
    """95%, for each metric that is defined on most resamples."""
    affordable = (name for name in names if name != "auc" or outputs.shape[1] <= _MOST_RANKINGS)
    metrics = {name: metric(name, truth, outputs) for name in affordable}
    drawn = _resampled(list(metrics.values()), weight_of_each(len(truth), weights), seed)
    return {
        name: tuple(np.nanquantile(values, [_DOUBT / 2, 1 - _DOUBT / 2]).tolist())
        for name, values in zip(metrics, drawn, strict=True)
        if len(truth) > 1 and np.isnan(values).mean() < 0.5
    }


def compare(ours: Array, theirs: Array, seed: int) -> RowComparison:
    """Two models, by the mean of each row's loss."""
    gains = theirs - ours
    (leads,) = _resampled([lambda weights: weights @ gains], np.ones(len(gains)), seed)
    return _verdict(gains, leads)


def compare_outputs(
    truth: Array, ours: Array, theirs: Array, by: Objective, weights: Weights, seed: int
) -> RowComparison:
    """Two models, by the metric itself, which need not be a mean over the rows."""
    both = [metric(by.metric, truth, outputs) for outputs in (ours, theirs)]
    mine, other = by.loss(1) * _resampled(both, weight_of_each(len(truth), weights), seed)
    gains = _row_losses(truth, theirs, by.metric) - _row_losses(truth, ours, by.metric)
    return _verdict(gains, other - mine)


def _verdict(gains: Array, leads: Array) -> RowComparison:
    """Both bounds are one-sided. A resample that leaves the metric undefined shows nothing."""
    leads = leads[~np.isnan(leads)]
    least, most = np.quantile(leads, [_DOUBT, 1 - _DOUBT]) if len(leads) else (0, 0)
    # A bootstrap trusts a handful of rows, though a coin wins four in a row once in 16 times.
    enough = 0.5 ** np.count_nonzero(gains) < _DOUBT
    return RowComparison(
        rows=len(gains),
        better=int((gains > 0).sum()),
        worse=int((gains < 0).sum()),
        is_clear=bool(enough and least > 0),
        is_behind=bool(enough and most < 0),
    )


def _row_losses(truth: Array, outputs: Array, name: str) -> Array:
    if name in ("rmse", "mae", "r2"):
        return np.asarray(np.abs(outputs - truth).mean(axis=1))
    if name in ("auc", "log_loss"):
        return -outputs[np.arange(len(truth)), truth]
    return np.asarray(outputs.argmax(axis=1) != truth, np.float64)


def _resampled(metrics: list[Metric], weights: Array, seed: int) -> Array:
    """A row of values for each metric. All see the same resamples, which pairs them."""
    values = [[each(drawn) for each in metrics] for drawn in _resamples(weights, seed)]
    return np.array(values, np.float64).T


def _resamples(weights: Array, seed: int) -> Iterator[Array]:
    """To draw a row twice is to double its weight."""
    rows, random = len(weights), np.random.default_rng(seed)
    for _ in range(min(max(_DRAWS // rows, _FEWEST_RESAMPLES), _MOST_RESAMPLES)):
        if (drawn := weights * np.bincount(random.integers(rows, size=rows), minlength=rows)).any():
            yield drawn
