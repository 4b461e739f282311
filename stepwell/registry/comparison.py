"""Whether one model's lead over another, on the same rows, could be the luck of those rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from stepwell.records.step import RowComparison

_CONFIDENCE = 0.95
_MOST_RESAMPLES, _FEWEST_RESAMPLES = 2000, 200
_DRAWS, _DRAWS_AT_ONCE = 200_000_000, 4_000_000


def compare(ours: NDArray[Any], theirs: NDArray[Any], seed: int) -> RowComparison:
    """A paired, one-sided bootstrap of each row's loss."""
    gains = theirs - ours
    return RowComparison(
        rows=len(gains),
        better=int((gains > 0).sum()),
        worse=int((gains < 0).sum()),
        is_clear=_beats_chance(gains) and _least_mean(gains, seed) > 0,
    )


def _beats_chance(gains: NDArray[Any]) -> bool:
    """A bootstrap trusts a handful of rows, though a coin wins four in a row once in 16 times."""
    return bool(0.5 ** np.count_nonzero(gains) < 1 - _CONFIDENCE)


def _least_mean(gains: NDArray[Any], seed: int) -> float:
    found = stats.bootstrap(
        (gains,),
        np.mean,
        n_resamples=min(max(_DRAWS // len(gains), _FEWEST_RESAMPLES), _MOST_RESAMPLES),
        batch=max(_DRAWS_AT_ONCE // len(gains), 1),
        confidence_level=_CONFIDENCE,
        alternative="greater",
        method="percentile",
        random_state=np.random.default_rng(seed),
    )
    return float(found.confidence_interval.low)
