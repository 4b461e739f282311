"""The metrics. One that these rows leave undefined is None.

Each is a function of the rows' weights, so that a bootstrap sorts or subtracts only once.
"""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwell.storage.records.trial import Scores
from stepwell.training.weighting import Weights

Array = NDArray[Any]
Metric = Callable[[Array], float | None]


def score(truth: Array, outputs: Array, names: Iterable[str], weights: Weights = None) -> Scores:
    """`outputs` holds values, or a probability for each class with `truth` the class's index.

    Several targets get the mean of their scores.
    """
    each = weight_of_each(len(truth), weights)
    return {name: metric(name, truth, outputs)(each) for name in names}


def metric(name: str, truth: Array, outputs: Array) -> Metric:
    return _METRICS[name](np.asarray(truth), np.asarray(outputs, np.float64))


def weight_of_each(rows: int, weights: Weights) -> Array:
    return np.ones(rows) if weights is None else weights.astype(np.float64)


def _mean(values: Array) -> Metric:
    return lambda weights: float(weights @ values / weights.sum())


def _columns(values: Array) -> Array:
    return values.reshape(len(values), -1).astype(np.float64)


def _mae(truth: Array, values: Array) -> Metric:
    return _mean(np.abs(_columns(values) - _columns(truth)).mean(axis=1))


def _rmse(truth: Array, values: Array) -> Metric:
    squares = (_columns(values) - _columns(truth)) ** 2
    return lambda weights: float(np.sqrt(weights @ squares / weights.sum()).mean())


def _r2(truth: Array, values: Array) -> Metric:
    squares = (_columns(values) - _columns(truth)) ** 2

    def r2(weights: Array) -> float | None:
        if np.count_nonzero(weights) < 2:
            return None
        # Measured from one of the rows, a constant target has no spread at all.
        shifted = _columns(truth) - _columns(truth)[weights.argmax()]
        left = weights @ squares
        whole = weights @ (shifted - weights @ shifted / weights.sum()) ** 2
        return float(1 - np.divide(left, whole, out=1.0 * (left > 0), where=whole > 0).mean())

    return r2


def _accuracy(truth: Array, probabilities: Array) -> Metric:
    return _mean(probabilities.argmax(axis=1) == truth)


def _log_loss(truth: Array, probabilities: Array) -> Metric:
    return _mean(-np.log(probabilities[np.arange(len(truth)), truth].clip(min=1e-15)))


def _balanced_accuracy(truth: Array, probabilities: Array) -> Metric:
    """The mean over the classes that occur, of the share of each that was found."""
    right = probabilities.argmax(axis=1) == truth

    def balanced_accuracy(weights: Array) -> float:
        true, found = np.bincount(truth, weights), np.bincount(truth, weights * right)
        return float((found[true > 0] / true[true > 0]).mean())

    return balanced_accuracy


def _f1(truth: Array, probabilities: Array) -> Metric:
    """Of the second class if there are two, else the mean over the classes that occur."""
    classes, predicted = probabilities.shape[1], probabilities.argmax(axis=1)

    def f1(weights: Array) -> float | None:
        true = np.bincount(truth, weights, classes)
        both = true + np.bincount(predicted, weights, classes)
        found = np.bincount(truth, weights * (predicted == truth), classes)
        if classes == 2:
            return float(2 * found[1] / both[1]) if true[1] else None
        return float((2 * found[both > 0] / both[both > 0]).mean())

    return f1


def _auc(truth: Array, probabilities: Array) -> Metric:
    """The mean over the classes that occur, each against the rest."""
    ranks = {
        each: np.unique(probabilities[:, each], return_inverse=True)[1] for each in np.unique(truth)
    }

    def auc(weights: Array) -> float | None:
        present = np.flatnonzero(np.bincount(truth, weights))
        if len(present) < 2:
            return None
        return float(np.mean([_area(ranks[each], truth == each, weights) for each in present]))

    return auc


def _area(ranks: Array, positive: Array, weights: Array) -> float:
    """The share of pairs in which the positive row ranks higher. A tie counts half."""
    yes, no = np.bincount(ranks, weights * positive), np.bincount(ranks, weights * ~positive)
    return float(yes @ (no.cumsum() - no / 2) / (yes.sum() * no.sum()))


_METRICS: dict[str, Callable[[Array, Array], Metric]] = {
    "rmse": _rmse,
    "mae": _mae,
    "r2": _r2,
    "accuracy": _accuracy,
    "balanced_accuracy": _balanced_accuracy,
    "f1": _f1,
    "auc": _auc,
    "log_loss": _log_loss,
}
