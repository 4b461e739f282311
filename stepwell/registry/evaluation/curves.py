"""The data of the report's test charts. They are counts and rates, so that no row is stored."""

import numpy as np

from stepwell.storage.records.step import Fit
from stepwell.training.metrics import Array

_MAX_CLASSES = 100
_ROC_POINTS = 101
_MAX_BINS, _ROWS_PER_BIN = 10, 20
_HISTOGRAM_BINS = 40


def confusion(truth: Array, probabilities: Array) -> list[list[int]] | None:
    """A row for each true class, and a column for each predicted one."""
    classes = probabilities.shape[1]
    if classes > _MAX_CLASSES:
        return None
    cells = np.bincount(truth * classes + probabilities.argmax(axis=1), minlength=classes**2)
    rows: list[list[int]] = cells.reshape(classes, classes).tolist()
    return rows


def roc(truth: Array, probabilities: Array) -> list[tuple[float, float, float]] | None:
    """The ROC curve of the second class if there are two, else the micro-average of all."""
    from sklearn.metrics import roc_curve

    classes = probabilities.shape[1]
    if len(np.unique(truth)) < 2 or classes > _MAX_CLASSES:
        return None
    shown = np.arange(classes)[int(classes == 2) :]
    curve = roc_curve((truth[:, None] == shown).ravel(), probabilities[:, shown].ravel())
    points = np.column_stack(curve).clip(max=1)  # the first threshold is infinite
    # Sample evenly along the curve, on which fpr + tpr grows from 0 to 2.
    along = np.searchsorted(points[:, 0] + points[:, 1], np.linspace(0, 2, _ROC_POINTS))
    return [(fpr, tpr, threshold) for fpr, tpr, threshold in points[np.unique(along)].tolist()]


def calibration(truth: Array, probabilities: Array) -> list[tuple[float, float, int]]:
    """For up to ten bins: the mean predicted probability, the observed frequency, and the rows."""
    predicted = np.ones_like(truth) if probabilities.shape[1] == 2 else probabilities.argmax(axis=1)
    confidence = probabilities[np.arange(len(truth)), predicted]
    count = min(max(len(truth) // _ROWS_PER_BIN, 3), _MAX_BINS)
    bins = np.minimum((confidence * count).astype(int), count - 1)
    correct, masks = predicted == truth, (bins == each for each in np.unique(bins))
    return [(confidence[mask].mean(), correct[mask].mean(), int(mask.sum())) for mask in masks]


def fit(target: str, truth: Array, values: Array) -> Fit:
    edges = np.histogram_bin_edges(np.concatenate([truth, values]), _HISTOGRAM_BINS)
    grid = np.histogram2d(truth, values, [edges, edges])[0]
    errors, error_edges = np.histogram(values - truth, _HISTOGRAM_BINS)
    return Fit(
        target=target,
        edges=edges.tolist(),
        cells=[(x, y, int(grid[x, y])) for x, y in np.argwhere(grid).tolist()],
        error_edges=error_edges.tolist(),
        errors=errors.tolist(),
    )
