"""Detecting target leakage: columns that determine the target, alone or together."""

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
_MAX_RULE_COLUMNS, _MAX_RULE_VALUES = 10, 32
_MIN_MINORITY, _MAX_MISSED, _MIN_GAIN = 20, 0.08, 0.05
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
            elif cause := _joint_cause(inputs, rows.x, y, classifying):
                yield _leak(name, cause, len(y))


def _joint_cause(inputs: TableInputs, x: Array, y: Array, classifying: bool) -> str | None:
    """None if it takes every column, since then the target is what the table is about."""
    searches = (
        {"a combination": _deciding_columns}
        if classifying
        else {"a weighted sum": _linear_terms, "a product or ratio": _factors}
    )
    for kind, search in searches.items():
        if 0 < len(names := search(inputs, x, y)) < len(inputs.features):
            return f"{kind} of {listing(names)}"
    return None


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


def _deciding_columns(inputs: TableInputs, x: Array, classes: Array) -> list[str]:
    """Flags and categories from which the class follows, as it does from an OR of flags.

    It adds the column that best divides the rows, until each group of rows has one class.
    """
    y = np.unique(classes, return_inverse=True)[1]
    minority = len(y) - np.bincount(y).max()
    columns = [(name, codes) for name, values in _columns(inputs, x) for codes in _as_codes(values)]
    if minority < _MIN_MINORITY or not columns or y.max() >= _MAX_RULE_VALUES:
        return []
    groups, names = np.zeros_like(y), []
    for _ in range(_MAX_RULE_COLUMNS):
        counts = _class_counts(groups, y)
        is_mixed = (np.count_nonzero(counts, axis=1) > 1)[groups]
        divided = [groups * _MAX_RULE_VALUES + codes * is_mixed for _, codes in columns]
        errors = [_errors(_class_counts(each, y)) for each in divided]
        if min(errors) >= (1 - _MIN_GAIN) * _errors(counts) - 1:
            break
        names.append(columns[best := int(np.argmin(errors))][0])
        groups = np.unique(divided[best], return_inverse=True)[1]
    counts = _class_counts(groups, y)
    missed = len(y) - counts.max(axis=1).sum()
    is_rule = missed <= _MAX_MISSED * minority and len(counts) <= minority / 4
    return list(dict.fromkeys(names)) if is_rule else []


def _as_codes(values: Array) -> Iterator[Array]:
    """A column of few values as it is, and one that is mostly the same as whether it differs."""
    distinct, codes, counts = np.unique(values, return_inverse=True, return_counts=True)
    if len(distinct) <= _MAX_RULE_VALUES:
        yield codes
    if len(distinct) > 2 and 2 * counts.max() > len(values):
        yield (codes != counts.argmax()).astype(np.int64)


def _class_counts(groups: Array, y: Array) -> Array:
    """A row for each group, and a column for each class."""
    classes = y.max() + 1
    counts = np.bincount(groups * classes + y, minlength=(groups.max() + 1) * classes)
    return counts.reshape(-1, classes)


def _errors(counts: Array) -> float:
    """Gini's impurity, and 1 for each group, so that dividing the rows finely gains nothing."""
    counts = counts[counts.any(axis=1)]
    sizes = counts.sum(axis=1)
    return float((sizes - (counts**2).sum(axis=1) / sizes).sum() + len(counts))


def _linear_terms(inputs: TableInputs, x: Array, y: Array) -> list[str]:
    return _terms([name for name, _ in inputs.scales], _numbers(inputs, x), y)


def _factors(inputs: TableInputs, x: Array, y: Array) -> list[str]:
    """The logarithm of a product is a sum."""
    numbers = _numbers(inputs, x)
    positive = numbers > 1e-6 * np.array([scale.spread for scale in inputs.scales.values()])
    columns = positive.mean(axis=0) > _INLIER_SHARE
    rows = (y > 0) & positive[:, columns].all(axis=1)
    if rows.sum() < _MIN_ROWS:
        return []
    names = list(compress((name for name, _ in inputs.scales), columns))
    return _terms(names, np.log(numbers[rows][:, columns]), np.log(y[rows]))


def _numbers(inputs: TableInputs, x: Array) -> Array:
    """Undoes `scaled`."""
    scales = inputs.scales.values()
    distances = np.sinh(x[:, : len(scales)].astype(np.float64).clip(-50, 50))
    with np.errstate(over="ignore"):
        numbers = distances * [each.spread for each in scales] + [each.median for each in scales]
    return np.asarray(numbers.clip(-1e100, 1e100))


def _terms(names: list[str], numbers: Array, y: Array) -> list[str]:
    """The columns whose weighted sum is `y`."""
    if not 1 < len(names) <= len(y) / 4:
        return []
    inliers = np.arange(len(y))
    for _ in range(_REFITS):  # refit to the inliers, since a term may be blank in some rows
        columns, values = _standardised(numbers, inliers), _standardised(y, inliers)
        weights = np.linalg.lstsq(columns[inliers], values[inliers], rcond=None)[0]
        errors = np.abs(columns @ weights - values)
        inliers = np.argsort(errors)[: int(_INLIER_SHARE * len(y))]
    if np.ptp(y[inliers]) == 0 or errors[inliers].max() > _TOLERANCE * values[inliers].std():
        return []
    return list(dict.fromkeys(compress(names, np.abs(weights) > _TOLERANCE)))


def _standardised(values: Array, rows: Array) -> Array:
    spread = values[rows].std(axis=0)
    return np.asarray((values - values[rows].mean(axis=0)) / np.where(spread, spread, 1))
