"""Columns that alone give the target away."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwell.data.shards import Rows
from stepwell.records.base import Finding, warning
from stepwell.records.transform import Categorical, Classes, TableInputs, Transform
from stepwell.text import listing

Array = NDArray[Any]
_MOST_ROWS, _MOST_VALUES, _FEWEST_ROWS = 2000, 1 << 22, 200
_FEWEST_CHANGES = 50  # of class, between neighbours in a random order
_UNEXPLAINED = 0.02


class Sample:
    """An even sample of a table's rows as they are written, in which a repeated row counts once."""

    def __init__(self) -> None:
        self._kept: Rows | None = None

    def add(self, rows: Rows) -> None:
        if rows.x.ndim != 2 or not len(rows.x):
            return
        size = min(_MOST_ROWS, _MOST_VALUES // rows.x.shape[1])
        rows = _lowest_keys(rows, size)
        if self._kept is not None:
            rows = _lowest_keys(Rows.join([self._kept, rows]), size)
        self._kept = rows

    def leaks(self, transform: Transform) -> Iterator[Finding]:
        """A table with one column has nothing else to predict from."""
        rows, inputs = self._kept, transform.inputs
        if rows is None or len(rows.x) < _FEWEST_ROWS or not isinstance(inputs, TableInputs):
            return
        judge = _settles_class if isinstance(transform.target, Classes) else _settles_value
        orders = ((name, np.argsort(x, kind="stable")) for name, x in _columns(inputs, rows.x))
        found = dict.fromkeys(name for name, order in orders if judge(rows.y[order]))
        if found and len(inputs.features) > 1:
            yield warning(
                "leak",
                f"The target follows almost exactly from {listing(found)} alone, in a sample of "
                f"{len(rows.x):,} training rows. If a column will not be known when you predict, "
                "name it in data.drop.",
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
    for target in values.reshape(len(values), -1).T:
        ranks = np.searchsorted(np.sort(target), target)
        weights = 2 * np.arange(len(ranks)) - len(ranks) + 1
        by_chance = 2 * (np.sort(ranks) @ weights) / len(ranks)
        if by_chance and np.abs(np.diff(ranks)).sum() <= _UNEXPLAINED * by_chance:
            return True
    return False
