"""A best trial at the edge of the space, beyond which a better one may lie."""

import math
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwell.spec import Range
from stepwell.spec.space import Dimension
from stepwell.storage.ranking import contenders
from stepwell.storage.records.base import Finding, warning
from stepwell.text import number
from stepwell.tuning.evidence import Evidence
from stepwell.tuning.gates.ranks import ranks

_MIN_TRIALS = 12
_EDGE, _NEAR_THE_EDGE = 0.02, 0.15  # shares of a range
_ALIKE = 0.1  # a share of the value at the end
_CLEAR_TREND = 2.5  # standard errors of a rank correlation


def best_at_edge(evidence: Evidence) -> Finding | None:
    """Once the search has ended, and only in a space that the user chose."""
    spec = evidence.spec
    trials = [trial for trial in evidence.healthy if trial is not evidence.baseline]
    usual = spec.space == spec.workload.default_space
    if evidence.left or usual or spec.searches_only_seeds or len(trials) < _MIN_TRIALS:
        return None
    if not (allowed := contenders(trials, spec, evidence.objective)):
        return None
    losses = np.array(
        [
            evidence.objective.loss(trial.value or 0) if trial.state == "succeeded" else math.inf
            for trial in trials
        ]
    )
    best, edges = allowed[0], []
    labels = {trial.label for trial in allowed if trial.value == best.value}
    is_best = np.array([trial.label in labels for trial in trials])
    for name, dimension in spec.space.items():
        is_active = [name in trial.record.params for trial in trials]
        values = [trial.record.params[name] for trial in compress(trials, is_active)]
        if name not in best.record.params or len(values) < _MIN_TRIALS:
            continue
        if edge := _edge(dimension, values, losses[is_active], is_best[is_active]):
            edges.append(f"{name} = {number(best.record.params[name])}, at the {edge}")
    if not edges:
        return None
    return warning(
        "best-at-edge",
        f"The best trial, {best.record.number}, has {', and '.join(edges)}. Scores improve that "
        "way, so a better one may lie beyond. Widen tune.space there.",
    )


def _edge(
    dimension: Dimension, values: list[Any], losses: NDArray[Any], is_best: NDArray[Any]
) -> str | None:
    if not (scale := _scale(dimension)):
        return None
    low, high = scale[0], scale[-1]
    measure = np.log if isinstance(dimension, Range) and dimension.log else np.asarray
    marks = np.linspace(0, 1, len(scale))
    places = np.interp(measure(np.array(values, float)), measure(np.array(scale, float)), marks)
    # Nothing lies below 0, a count below 1, or a share above 1.
    is_count = low == 1 and isinstance(low, int)
    is_share = high == 1 and not (isinstance(dimension, Range) and dimension.log)
    ends = (("lower", low, places, is_count), ("upper", high, 1 - places, is_share))
    for side, end, distances, is_limit in ends:
        best = max(np.flatnonzero(is_best), key=distances.__getitem__)
        is_there = _is_at(end, values[best], distances[best], distances.min())
        if end != 0 and not is_limit and is_there and _improves_towards(distances, losses):
            return f"{side} end, {number(end)}"
    return None


def _is_at(end: float, best: float, distance: float, least: float) -> bool:
    """If a trial went further and did worse, the optimum may lie within, unless it hardly did."""
    if distance == least:
        return distance <= _NEAR_THE_EDGE
    return distance <= _EDGE and isinstance(best, float) and math.isclose(best, end, rel_tol=_ALIKE)


def _scale(dimension: Dimension) -> list[Any]:
    """A range's ends, or choices in order. Of two values, the best is always at an end."""
    if isinstance(dimension, Range):
        return [] if dimension.points == 2 else [dimension.min, dimension.max]
    numbers: list[Any] = [each for each in dimension if type(each) in (int, float)]
    return sorted(numbers) if len(numbers) == len(dimension) > 2 else []


def _improves_towards(distances: NDArray[Any], losses: NDArray[Any]) -> bool:
    """Whether trials are worse with their distance from the edge."""
    if np.ptp(distances) == 0 or losses.min() == losses.max():
        return False
    trend = np.corrcoef(ranks(distances), ranks(losses))[0, 1]
    return bool(trend * math.sqrt(len(losses) - 1) > _CLEAR_TREND)
