"""The metrics. One that these rows leave undefined is None."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import metrics

from stepwell.records.trial import Scores

Array = NDArray[Any]
_MOST_CLASSES_SHOWN = 100
_ROC_POINTS = 101


def score(truth: Array, outputs: Array, names: Iterable[str]) -> Scores:
    """`outputs` holds values, or a probability for each class with `truth` the class's index."""
    values = {name: _METRICS[name](truth, outputs) for name in names}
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
