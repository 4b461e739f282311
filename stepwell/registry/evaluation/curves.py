"""What the report draws of the test split. It is counts and rates, so that no row is stored."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwell.storage.records.step import Fit

Array = NDArray[Any]
MOST_CLASSES_SHOWN = 100
MOST_TARGETS_SHOWN = 6
_ROC_POINTS = 101
_MOST_BANDS, _ROWS_IN_A_BAND = 10, 20
_CELLS = 40


def confusion(truth: Array, probabilities: Array) -> list[list[int]] | None:
    """A row for each true class, and a column for each predicted one."""
    classes = probabilities.shape[1]
    if classes > MOST_CLASSES_SHOWN:
        return None
    cells = np.bincount(truth * classes + probabilities.argmax(axis=1), minlength=classes**2)
    rows: list[list[int]] = cells.reshape(classes, classes).tolist()
    return rows


def roc(truth: Array, probabilities: Array) -> list[tuple[float, float, float]] | None:
    """Of the second class if there are two, else of all pairs of a row and a class together."""
    from sklearn.metrics import roc_curve

    classes = probabilities.shape[1]
    if len(np.unique(truth)) < 2 or classes > MOST_CLASSES_SHOWN:
        return None
    shown = np.arange(classes)[int(classes == 2) :]
    curve = roc_curve((truth[:, None] == shown).ravel(), probabilities[:, shown].ravel())
    points = np.column_stack(curve).clip(max=1)  # the first threshold is infinite
    # Evenly along the curve, whose length is 2 if it is measured in steps.
    along = np.searchsorted(points[:, 0] + points[:, 1], np.linspace(0, 2, _ROC_POINTS))
    return [(fpr, tpr, threshold) for fpr, tpr, threshold in points[np.unique(along)].tolist()]


def calibration(truth: Array, probabilities: Array) -> list[tuple[float, float, int]]:
    """For up to ten bands of probability: the mean, the share that came true, and the rows."""
    claims = np.ones_like(truth) if probabilities.shape[1] == 2 else probabilities.argmax(axis=1)
    claimed = probabilities[np.arange(len(truth)), claims]
    bands = min(max(len(truth) // _ROWS_IN_A_BAND, 3), _MOST_BANDS)
    bins = np.minimum((claimed * bands).astype(int), bands - 1)
    parts = (bins == each for each in np.unique(bins))
    return [(claimed[at].mean(), (claims == truth)[at].mean(), int(at.sum())) for at in parts]


def fit(target: str, truth: Array, values: Array) -> Fit:
    edges = np.histogram_bin_edges(np.concatenate([truth, values]), _CELLS)
    grid = np.histogram2d(truth, values, [edges, edges])[0]
    errors, error_edges = np.histogram(values - truth, _CELLS)
    return Fit(
        target=target,
        edges=edges.tolist(),
        cells=[(x, y, int(grid[x, y])) for x, y in np.argwhere(grid).tolist()],
        error_edges=error_edges.tolist(),
        errors=errors.tolist(),
    )
