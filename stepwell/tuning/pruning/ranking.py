"""`asha` and `median`, which stop a trial by its rank among those that got as far."""

import math
from collections.abc import Sequence
from statistics import median

_MIN_SIBLINGS = 3
_MAX_IN_RUNG = 12  # of ASHA's: a search improves, and most new trials would beat the old ones
_MIN_REPORTS = 4
_REDUCTION = 3


def rungs(method: str, length: int) -> list[int]:
    """After how many of its `length` reports a trial is judged."""
    if length < _MIN_REPORTS:
        return []
    if method == "median":
        return list(range(max(math.ceil(length / 4), 2), length, math.ceil(length / 10)))
    first = max(math.ceil(length / _REDUCTION**2), 2)
    return [rung for rung in (first, first * _REDUCTION) if rung < length]


def ranks_low(method: str, loss: float | None, others: Sequence[float]) -> bool:
    """By the best losses at one rung, the newest last. `loss` is None if none was finite."""
    if len(others) < _MIN_SIBLINGS:
        return False
    if loss is None:
        return True
    if method == "median":
        return loss > median(others)
    rung = sorted([*others[-_MAX_IN_RUNG:], loss])
    return loss > rung[len(rung) // _REDUCTION - 1]
