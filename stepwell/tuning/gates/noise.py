"""Results that the parameters explain no better than chance."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwell.spec import Spec
from stepwell.spec.space import identity
from stepwell.storage.records.base import Finding, note, warning
from stepwell.storage.records.trial import TrialKind
from stepwell.storage.trial import Trial
from stepwell.text import counted
from stepwell.tuning.evidence import Evidence
from stepwell.tuning.gates.ranks import ranks

Matrix = NDArray[np.float64]

_MIN_TRIALS, _MAX_TRIALS = 9, 300
_ENOUGH_TRIALS = 16  # with fewer, the test often misses a real effect
_SHUFFLES, _ALPHA = 999, 0.05
_LENGTH, _NOISE = 0.3, 0.2  # of the Gaussian processes, on ranks from 0 to 1


def within_noise(evidence: Evidence) -> Finding | None:
    trials, spec = scored_trials(evidence.trials), evidence.spec
    if evidence.left or spec.searches_only_seeds or not can_be_tested(trials):
        return None
    if (p := p_value(trials, spec)) <= _ALPHA:
        return None
    return (warning if len(trials) >= _ENOUGH_TRIALS else note)(
        "within-noise",
        f"The parameters explain {evidence.objective.metric} no better than chance does "
        f"(p = {p:.2f}, over {counted(len(trials), 'trial')}), so the best trial may only be the "
        "luckiest. Either they matter less than the noise, or they do not reach the training, or "
        "the trials are too few to tell.",
    )


def is_explained(trials: Sequence[Trial], spec: Spec) -> bool:
    return can_be_tested(trials) and p_value(trials, spec) <= _ALPHA


def scored_trials(trainings: Sequence[Trial]) -> list[Trial]:
    return [each for each in trainings if each.kind == TrialKind.SEARCH and each.value is not None]


def can_be_tested(trials: Sequence[Trial]) -> bool:
    return len(trials) >= _MIN_TRIALS and len({trial.value for trial in trials}) > 1


def p_value(trials: Sequence[Trial], spec: Spec) -> float:
    """How often the values fit a Gaussian process as well, once they are shuffled among trials."""
    trials = trials[:: math.ceil(len(trials) / _MAX_TRIALS)]
    values, rng = ranks(np.array([trial.value for trial in trials])), np.random.default_rng(0)
    values = (values - values.mean()) / (values.std() or 1)
    orders = np.vstack([values, rng.permuted(np.tile(values, (_SHUFFLES, 1)), axis=1)])
    distances = [_distances([t.record.params.get(name) for t in trials]) for name in spec.space]
    fits = np.array([_fit(orders, kernel) for kernel in _kernels(distances)])
    best = ((fits.T - fits.mean(axis=1)) / (fits.std(axis=1) + 1e-9)).max(axis=1)
    return float(np.mean(best >= best[0]))


def _kernels(distances: list[Matrix]) -> Iterator[Matrix]:
    """Each parameter alone, their sum, and all of them interacting."""
    alone = [np.exp(-each / (2 * _LENGTH**2)) for each in distances]
    yield from alone
    yield np.mean(alone, axis=0)
    yield np.exp(-np.mean(distances, axis=0) / (2 * _LENGTH**2))


def _fit(orders: Matrix, kernel: Matrix) -> NDArray[np.float64]:
    """The part of the log likelihood that depends on the order."""
    precision = np.linalg.inv(kernel + _NOISE * np.eye(len(kernel)))
    return np.asarray(-((orders @ precision) * orders).sum(axis=1))


def _distances(values: list[Any]) -> Matrix:
    """Squared. Numbers are apart by their ranks, and anything else is equal or not."""
    is_number = [type(value) in (int, float) for value in values]
    pairs = list(zip(values, is_number, strict=True))
    places = ranks(np.array([value if numeric else math.inf for value, numeric in pairs]))
    kinds = np.array(["" if numeric else repr(identity(value)) for value, numeric in pairs])
    return np.where(kinds[:, None] == kinds, (places[:, None] - places) ** 2, np.inf)
