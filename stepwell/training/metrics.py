"""The metrics. One that these rows leave undefined is None."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import metrics

from stepwell.records.trial import Scores
from stepwell.training.weighting import Weights

Array = NDArray[Any]
_MOST_CLASSES_SHOWN = 100
_ROC_POINTS = 101


def score(truth: Array, outputs: Array, names: Iterable[str], weights: Weights = None) -> Scores:
    """`outputs` holds values, or a probability for each class with `truth` the class's index.

    Several targets get the mean of their scores.
    """
    values = {name: _METRICS[name](truth, outputs, sample_weight=weights) for name in names}
    return {name: None if value is None else float(value) for name, value in values.items()}


def confusion(truth: Array, probabilities: Array) -> list[list[int]] | None:
    """A row for each true class, and a column for each predicted one."""
    classes = probabilities.shape[1]
    if classes > _MOST_CLASSES_SHOWN:
        return None
    cells = np.bincount(truth * classes + probabilities.argmax(axis=1), minlength=classes**2)
    rows: list[list[int]] = cells.reshape(classes, classes).tolist()
    return rows


def roc(truth: Array, probabilities: Array) -> list[tuple[float, float, float]] | None:
    """Of the second class if there are two, else of all pairs of a row and a class together."""
    classes = probabilities.shape[1]
    if len(np.unique(truth)) < 2 or classes > _MOST_CLASSES_SHOWN:
        return None
    shown = np.arange(classes)[int(classes == 2) :]
    curve = metrics.roc_curve((truth[:, None] == shown).ravel(), probabilities[:, shown].ravel())
    points = np.column_stack(curve).clip(max=1)  # the first threshold is infinite
    # Evenly along the curve, whose length is 2 if it is measured in steps.
    along = np.searchsorted(points[:, 0] + points[:, 1], np.linspace(0, 2, _ROC_POINTS))
    return [(fpr, tpr, threshold) for fpr, tpr, threshold in points[np.unique(along)].tolist()]


def _r2(truth: Array, values: Array, sample_weight: Weights) -> float | None:
    if len(truth) < 2:
        return None
    return float(metrics.r2_score(truth, values, sample_weight=sample_weight))


def _accuracy(truth: Array, probabilities: Array, sample_weight: Weights) -> float:
    return float(np.average(probabilities.argmax(axis=1) == truth, weights=sample_weight))


def _balanced_accuracy(truth: Array, probabilities: Array, sample_weight: Weights) -> float:
    """The mean over the classes that occur, of the share of each that was found."""
    recall = metrics.recall_score(
        truth,
        probabilities.argmax(axis=1),
        labels=np.unique(truth),
        average="macro",
        sample_weight=sample_weight,
    )
    return float(recall)


def _f1(truth: Array, probabilities: Array, sample_weight: Weights) -> float | None:
    """Of the second class if there are two, else the mean over the classes that occur."""
    average = "binary" if probabilities.shape[1] == 2 else "macro"
    if average == "binary" and not truth.any():
        return None
    predicted = probabilities.argmax(axis=1)
    f1 = metrics.f1_score(
        truth, predicted, average=average, sample_weight=sample_weight, zero_division=0
    )
    return float(f1)


def _auc(truth: Array, probabilities: Array, sample_weight: Weights) -> float | None:
    """The mean over the classes that occur, each against the rest."""
    present = np.unique(truth)
    if len(present) < 2:
        return None
    area = partial(metrics.roc_auc_score, sample_weight=sample_weight)
    return float(np.mean([area(truth == each, probabilities[:, each]) for each in present]))


def _log_loss(truth: Array, probabilities: Array, sample_weight: Weights) -> float:
    losses = -np.log(probabilities[np.arange(len(truth)), truth].clip(min=1e-15))
    return float(np.average(losses, weights=sample_weight))


_METRICS: dict[str, Callable[..., float | None]] = {
    "rmse": metrics.root_mean_squared_error,
    "mae": metrics.mean_absolute_error,
    "r2": _r2,
    "accuracy": _accuracy,
    "balanced_accuracy": _balanced_accuracy,
    "f1": _f1,
    "auc": _auc,
    "log_loss": _log_loss,
}
