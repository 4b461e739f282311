"""Columns that give the target away, alone or in a sum."""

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
_MOST_ROWS, _MOST_VALUES, _FEWEST_ROWS = 2000, 1 << 22, 200
_FEWEST_CHANGES = 50  # of class, between neighbours in a random order
_UNEXPLAINED = 0.02
_REFITS, _FITTED = 4, 0.8
_ROUNDING = 0.002  # of the target's standard deviation


class Sample:
    """An even sample of a table's rows as they are written, in which a repeated row counts once."""

    def __init__(self) -> None:
        self._kept: Rows | None = None

    def add(self, rows: Rows) -> None:
        if rows.x.ndim != 2 or not len(rows.x):
            return
        size = min(_MOST_ROWS, _MOST_VALUES // rows.x.shape[1])
        if self._kept is not None:
            full = len(self._kept.key) == size
            rows = Rows.join(
                [self._kept, rows.take(rows.key < self._kept.key[-1]) if full else rows]
            )
        self._kept = _lowest_keys(rows, size)

    def leaks(self, transform: Transform) -> Iterator[Finding]:
        """A table with one column has nothing else to predict from."""
        rows, inputs, target = self._kept, transform.inputs, transform.target
        if rows is None or len(rows.x) < _FEWEST_ROWS or not isinstance(inputs, TableInputs):
            return
        if len(inputs.features) < 2:
            return
        orders = [(name, np.argsort(x, kind="stable")) for name, x in _columns(inputs, rows.x)]
        classifying = isinstance(target, Classes)
        settles = _settles_class if classifying else _settles_value
        several = [] if isinstance(target, Classes) or transform.outputs == 1 else target.columns
        targets = [f"The target {column!r}" for column in several] or ["The target"]
        for name, y in zip(targets, rows.y.reshape(len(rows.y), -1).T, strict=True):
            if alone := dict.fromkeys(column for column, order in orders if settles(y[order])):
                yield _leak(name, f"{listing(alone)} alone", len(y))
            elif terms := _linear_terms(inputs, rows.x, y) if not classifying else []:
                yield _leak(name, f"a weighted sum of {listing(terms)}", len(y))


def _leak(target: str, cause: str, rows: int) -> Finding:
    return warning(
        "leak",
        f"{target} follows almost exactly from {cause}, in a sample of {rows:,} "
        "training rows. If a column will not be known when you predict, name it in data.drop.",
    )


def _lowest_keys(rows: Rows, size: int) -> Rows:
    """Keys are hashes, so this also shuffles."""
    return rows.take(np.unique(rows.key, return_index=True)[1][:size])


def _columns(inputs: TableInputs, x: Array) -> Iterator[tuple[str, Array]]:
    """Each column as one number for each row, and again as whether it is blank."""
    for place, (name, _) in enumerate(inputs.scales):
        yield name, x[:, place]
    flag = len(inputs.scales)
    for column in inputs.features:
        width = (len(column.levels) if isinstance(column, Categorical) else 0) + column.flag_missing
        if width:
            yield column.name, x[:, flag : flag + width] @ np.arange(1, width + 1)
        flag += width


def _settles_class(classes: Array) -> bool:
    """Whether neighbours, in the order of a column, differ far less often than by chance."""
    shares = np.unique(classes, return_counts=True)[1] / len(classes)
    by_chance = len(classes) * (1 - (shares**2).sum())
    changes = np.count_nonzero(np.diff(classes)) - (len(shares) - 1)
    few_classes = len(shares) * 10 <= len(classes)
    return bool(
        few_classes and by_chance >= _FEWEST_CHANGES and changes <= _UNEXPLAINED * by_chance
    )


def _settles_value(values: Array) -> bool:
    """The same for ranks, as in Chatterjee's coefficient, which is 1 for any function."""
    ranks = np.searchsorted(np.sort(values), values)
    weights = 2 * np.arange(len(ranks)) - len(ranks) + 1
    by_chance = 2 * (np.sort(ranks) @ weights) / len(ranks)
    return bool(by_chance and np.abs(np.diff(ranks)).sum() <= _UNEXPLAINED * by_chance)


def _linear_terms(inputs: TableInputs, x: Array, y: Array) -> list[str]:
    """Columns that add up to the target, as parts do to a total, unless that takes them all."""
    names = [name for name, _ in inputs.scales]
    if not 1 < len(names) <= len(y) / 4:
        return []
    numbers = np.sinh(x[:, : len(names)].astype(np.float64).clip(-50, 50))  # undoes `scaled`
    fitted = np.arange(len(y))
    for _ in range(_REFITS):  # each to the rows that fit best, since a part may be blank in some
        columns, values = _standard(numbers, fitted), _standard(y, fitted)
        weights = np.linalg.lstsq(columns[fitted], values[fitted], rcond=None)[0]
        errors = np.abs(columns @ weights - values)
        fitted = np.argsort(errors)[: int(_FITTED * len(y))]
    if np.ptp(y[fitted]) == 0 or errors[fitted].max() > _ROUNDING * values[fitted].std():
        return []
    terms = list(dict.fromkeys(compress(names, np.abs(weights) > _ROUNDING)))
    return terms if len(terms) < len(inputs.features) else []


def _standard(values: Array, rows: Array) -> Array:
    spread = values[rows].std(axis=0)
    return np.asarray((values - values[rows].mean(axis=0)) / np.where(spread, spread, 1))
