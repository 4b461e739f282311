"""The metrics. One that these rows leave undefined is None."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import metrics

from stepwell.records.trial import Scores

Array = NDArray[Any]


def score(truth: Array, outputs: Array, names: Iterable[str]) -> Scores:
    """`outputs` holds values, or a probability for each class with `truth` the class's index."""
    values = {name: _METRICS[name](truth, outputs) for name in names}
    return {name: None if value is None else float(value) for name, value in values.items()}


def _r2(truth: Array, values: Array) -> float | None:
    return float(metrics.r2_score(truth, values)) if len(truth) > 1 else None


def _f1(truth: Array, probabilities: Array) -> float | None:
    """Of the second class if there are two, else the mean over the classes that occur."""
    average = "binary" if probabilities.shape[1] == 2 else "macro"
    if average == "binary" and not truth.any():
        return None
    predicted = probabilities.argmax(axis=1)
    return float(metrics.f1_score(truth, predicted, average=average, zero_division=0))


def _auc(truth: Array, probabilities: Array) -> float | None:
    """The mean over the classes that occur, each against the rest."""
    present = np.unique(truth)
    if len(present) < 2:
        return None
    return float(np.mean([metrics.roc_auc_score(truth == c, probabilities[:, c]) for c in present]))


def _log_loss(truth: Array, probabilities: Array) -> float:
    return float(-np.log(probabilities[np.arange(len(truth)), truth].clip(min=1e-15)).mean())


_METRICS: dict[str, Callable[[Array, Array], float | None]] = {
    "rmse": metrics.root_mean_squared_error,
    "mae": metrics.mean_absolute_error,
    "r2": _r2,
    "accuracy": lambda truth, probabilities: np.mean(probabilities.argmax(axis=1) == truth),
    "f1": _f1,
    "auc": _auc,
    "log_loss": _log_loss,
}
