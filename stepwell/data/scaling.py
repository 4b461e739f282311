"""Robust scaling of numbers, and the edges of their bins."""

import numpy as np
from numpy.typing import NDArray

from stepwell.storage.records.transform import Scale

_INTERVALS = 64
_MIN_BINS, _MAX_BINS = 16, 256
_BINS_PER_ROW = 1 << 15  # shared by all columns, so a wide table gets fewer for each


def fit_scale(values: NDArray[np.float64], columns: int) -> Scale:
    values = values[~np.isnan(values)]
    quantiles = np.quantile(values, np.linspace(0, 1, _INTERVALS + 1), method="nearest")
    lower, median, upper = quantiles[_INTERVALS // 4 : -1 : _INTERVALS // 4]
    spread = upper / 1.349 - lower / 1.349  # the standard deviation, if the values are normal
    if not spread:  # most are equal, as in a column of counts
        others = np.abs(values[values != median] - median)
        spread = np.quantile(others, 0.5, method="nearest") if len(others) else 1
    cuts = _cuts(values, min(max(_BINS_PER_ROW // columns, _MIN_BINS), _MAX_BINS))
    return Scale(median=median, spread=spread, quantiles=quantiles.tolist(), cuts=cuts.tolist())


def _cuts(values: NDArray[np.float64], bins: int) -> NDArray[np.float64]:
    """Quantiles in which each distinct value is weighted by the square root of its frequency.

    Plain quantiles would spend all their bins on the zero in a column of mostly zeros.
    """
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= bins + 1:
        return distinct
    cumsum = np.cumsum(np.sqrt(counts))
    return np.unique(distinct[np.searchsorted(cumsum, np.linspace(0, cumsum[-1], bins + 1))])


def scaled(values: NDArray[np.float64], scale: Scale) -> NDArray[np.float32]:
    with np.errstate(over="ignore"):
        distance = (values - scale.median) / scale.spread
    if not np.isfinite(distance).all():
        distance = np.nan_to_num(distance)
    return np.asarray(np.arcsinh(distance), dtype=np.float32)


def bin_edges(scale: Scale, bins: int) -> NDArray[np.float32]:
    """Scaled values that cut the training rows into at most `bins` parts."""
    cuts = np.array(scale.cuts)
    edges = scaled(cuts[np.linspace(0, len(cuts) - 1, bins + 1).round().astype(int)], scale)
    return np.unique(edges.round(4))  # a narrower bin would be lost in float32's noise
