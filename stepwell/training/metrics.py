"""The metrics. A metric that is undefined on the given rows is None.

Each is built as a function of the sample weights, so that a jackknife sorts the rows only once.
That is some 50 times faster than calling scikit-learn, to whose values the tests hold them.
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
    filled = weights_or_ones(len(truth), weights)
    return {name: metric(name, truth, outputs)(filled) for name in names}


def metric(name: str, truth: Array, outputs: Array) -> Metric:
    return _METRICS[name](np.asarray(truth), np.asarray(outputs, np.float64))


def weights_or_ones(rows: int, weights: Weights) -> Array:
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
        # Shifted by one of its values, a constant target has a variance of exactly 0.
        shifted = _columns(truth) - _columns(truth)[weights.argmax()]
        residual = weights @ squares
        total = weights @ (shifted - weights @ shifted / weights.sum()) ** 2
        unexplained = np.divide(residual, total, out=1.0 * (residual > 0), where=total > 0)
        return float(1 - unexplained.mean())

    return r2


def _accuracy(truth: Array, probabilities: Array) -> Metric:
    return _mean(probabilities.argmax(axis=1) == truth)


def _log_loss(truth: Array, probabilities: Array) -> Metric:
    return _mean(-np.log(probabilities[np.arange(len(truth)), truth].clip(min=1e-15)))


def _balanced_accuracy(truth: Array, probabilities: Array) -> Metric:
    """The mean recall of the classes that occur."""
    correct = probabilities.argmax(axis=1) == truth

    def balanced_accuracy(weights: Array) -> float:
        true, hits = np.bincount(truth, weights), np.bincount(truth, weights * correct)
        return float((hits[true > 0] / true[true > 0]).mean())

    return balanced_accuracy


def _f1(truth: Array, probabilities: Array) -> Metric:
    """The F1 of the second class if there are two, else the macro F1 of the classes that occur."""
    classes, predicted = probabilities.shape[1], probabilities.argmax(axis=1)

    def f1(weights: Array) -> float | None:
        true = np.bincount(truth, weights, classes)
        total = true + np.bincount(predicted, weights, classes)
        hits = np.bincount(truth, weights * (predicted == truth), classes)
        if classes == 2:
            return float(2 * hits[1] / total[1]) if true[1] else None
        return float((2 * hits[total > 0] / total[total > 0]).mean())

    return f1


def _auc(truth: Array, probabilities: Array) -> Metric:
    """The mean one-vs-rest AUC of the classes that occur."""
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
    pos, neg = np.bincount(ranks, weights * positive), np.bincount(ranks, weights * ~positive)
    return float(pos @ (neg.cumsum() - neg / 2) / (pos.sum() * neg.sum()))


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
