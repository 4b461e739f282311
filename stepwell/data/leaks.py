"""Detecting target leakage: columns that determine the target, alone or in a weighted sum."""

from collections.abc import Iterator
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwell.data.shards import Rows
from stepwell.storage.records.base import Finding, warning
from stepwell.storage.records.transform import Categorical, Classes, TableInputs, Transform
from stepwell.text import listing

Array = NDArray[Any]
_MAX_ROWS, _MAX_VALUES, _MIN_ROWS = 2000, 1 << 22, 200
_MIN_CLASS_CHANGES = 50  # expected between neighbours in a random order
_MAX_UNEXPLAINED = 0.02
_REFITS, _INLIER_SHARE = 4, 0.8
_TOLERANCE = 0.002  # of the target's standard deviation


class LeakDetector:
    """Keeps a uniform sample of a table's distinct training rows, and tests it for leaks."""

    def __init__(self) -> None:
        self._sample: Rows | None = None

    def add(self, rows: Rows) -> None:
        if rows.x.ndim != 2 or not len(rows.x):
            return
        size = min(_MAX_ROWS, _MAX_VALUES // rows.x.shape[1])
        if self._sample is not None:
            full = len(self._sample.key) == size
            rows = Rows.join(
                [self._sample, rows.take(rows.key < self._sample.key[-1]) if full else rows]
            )
        self._sample = _lowest_keys(rows, size)

    def findings(self, transform: Transform) -> Iterator[Finding]:
        """A table with one input is never reported, since it has nothing else to predict from."""
        rows, inputs, target = self._sample, transform.inputs, transform.target
        if rows is None or len(rows.x) < _MIN_ROWS or not isinstance(inputs, TableInputs):
            return
        if len(inputs.features) < 2:
            return
        orders = [(name, np.argsort(x, kind="stable")) for name, x in _columns(inputs, rows.x)]
        classifying = isinstance(target, Classes)
        determines = _determines_class if classifying else _determines_value
        named = [] if isinstance(target, Classes) or transform.outputs == 1 else target.columns
        targets = [f"The target {column!r}" for column in named] or ["The target"]
        for name, y in zip(targets, rows.y.reshape(len(rows.y), -1).T, strict=True):
            if found := dict.fromkeys(column for column, order in orders if determines(y[order])):
                yield _leak(name, f"{listing(found)} alone", len(y))
            elif terms := _linear_terms(inputs, rows.x, y) if not classifying else []:
                yield _leak(name, f"a weighted sum of {listing(terms)}", len(y))


def _leak(target: str, cause: str, rows: int) -> Finding:
    return warning(
        "leak",
        f"{target} follows almost exactly from {cause}, in a sample of {rows:,} "
        "training rows. If a column will not be known when you predict, name it in data.drop.",
    )


def _lowest_keys(rows: Rows, size: int) -> Rows:
    """The rows with the lowest keys. Keys are hashes, so this is a shuffled random sample."""
    return rows.take(np.unique(rows.key, return_index=True)[1][:size])


def _columns(inputs: TableInputs, x: Array) -> Iterator[tuple[str, Array]]:
    """One number per row for each column, and another for its category or its missing flag."""
    for index, (name, _) in enumerate(inputs.scales):
        yield name, x[:, index]
    flag = len(inputs.scales)
    for column in inputs.features:
        width = (len(column.levels) if isinstance(column, Categorical) else 0) + column.flag_missing
        if width:
            yield column.name, x[:, flag : flag + width] @ np.arange(1, width + 1)
        flag += width


def _determines_class(classes: Array) -> bool:
    """Whether classes, sorted by a column, change far less often than in a random order."""
    shares = np.unique(classes, return_counts=True)[1] / len(classes)
    expected = len(classes) * (1 - (shares**2).sum())
    changes = np.count_nonzero(np.diff(classes)) - (len(shares) - 1)
    few_classes = len(shares) * 10 <= len(classes)
    return bool(
        few_classes and expected >= _MIN_CLASS_CHANGES and changes <= _MAX_UNEXPLAINED * expected
    )


def _determines_value(values: Array) -> bool:
    """Chatterjee's rank test: whether the values, sorted by a column, are a function of it."""
    ranks = np.searchsorted(np.sort(values), values)
    weights = 2 * np.arange(len(ranks)) - len(ranks) + 1
    expected = 2 * (np.sort(ranks) @ weights) / len(ranks)
    return bool(expected and np.abs(np.diff(ranks)).sum() <= _MAX_UNEXPLAINED * expected)


def _linear_terms(inputs: TableInputs, x: Array, y: Array) -> list[str]:
    """The columns whose weighted sum is the target, or none if that takes every column."""
    names = [name for name, _ in inputs.scales]
    if not 1 < len(names) <= len(y) / 4:
        return []
    numbers = np.sinh(x[:, : len(names)].astype(np.float64).clip(-50, 50))  # undoes `scaled`
    inliers = np.arange(len(y))
    for _ in range(_REFITS):  # refit to the inliers, since a term may be blank in some rows
        columns, values = _standardised(numbers, inliers), _standardised(y, inliers)
        weights = np.linalg.lstsq(columns[inliers], values[inliers], rcond=None)[0]
        errors = np.abs(columns @ weights - values)
        inliers = np.argsort(errors)[: int(_INLIER_SHARE * len(y))]
    if np.ptp(y[inliers]) == 0 or errors[inliers].max() > _TOLERANCE * values[inliers].std():
        return []
    terms = list(dict.fromkeys(compress(names, np.abs(weights) > _TOLERANCE)))
    return terms if len(terms) < len(inputs.features) else []


def _standardised(values: Array, rows: Array) -> Array:
    spread = values[rows].std(axis=0)
    return np.asarray((values - values[rows].mean(axis=0)) / np.where(spread, spread, 1))
