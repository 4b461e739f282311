"""Comparing two models row by row, from the predictions.csv that `evaluate.command` wrote."""

import math
import re
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stepwell.data.reading.cells import Cells
from stepwell.data.reading.chunks import Chunk
from stepwell.data.reading.parts import Hints
from stepwell.data.reading.table import Table
from stepwell.data.splitting import row_keys
from stepwell.data.tables.dates import date_parts, find_pattern
from stepwell.errors import InputError
from stepwell.registry.evaluation.clusters import Clusters
from stepwell.registry.evaluation.intervals import Scored, compare
from stepwell.spec import Objective
from stepwell.spec.objective import words_of
from stepwell.storage.records.step import RowComparison
from stepwell.text import counted, number
from stepwell.training.metrics import Array

_TOLERANCE = 0.05  # a script may take the mean of its batches' means
# Words that make another metric of a known one.
_VARIANT = re.compile(r"balanced|bal|weighted|macro|log|top(?!1$)\d*")


class Predictions(NamedTuple):
    file: Path
    reported: float  # the metric, as the script gave it


class _Formula(NamedTuple):
    losses: Callable[[Chunk], Array]
    metric: Callable[[Chunk], Callable[[float], float]]  # from the mean of the losses


def compare_predictions(
    ours: Predictions, theirs: Predictions, by: Objective, known: Clusters | None
) -> RowComparison:
    """`known` are the test shards' clusters. An InputError's message quotes no cell."""
    rows, others = _read(ours.file), _read(theirs.file)
    if len(rows) != len(others):
        raise InputError(
            f"it has {counted(len(rows), 'row')} for one model, and {len(others):,} for the other."
        )
    for name in ("id", "target"):
        if _has(rows, name) and not (_has(others, name) and rows[name].text == others[name].text):
            raise InputError(
                f"its {name!r} column is not the same for both models. Score the same rows, and "
                "keep their order or give each an 'id'."
            )
    first, second = _scored(rows, ours.reported, by), _scored(others, theirs.reported, by)
    found = compare(first, second, by, None, _clusters(rows, known))
    lead = by.loss(theirs.reported - ours.reported)
    if (found.is_clear and lead < 0) or (found.is_behind and lead > 0):
        raise InputError(f"its rows favour one model, and the script's {by.metric} the other.")
    return found


def _clusters(rows: Chunk, known: Clusters | None) -> Clusters:
    if _has(rows, "group"):
        return Clusters.of_equal(row_keys(rows, ["group"]))
    if _has(rows, "time"):
        return Clusters.of_times(_times(rows["time"]))
    if known and len(known.labels) == len(rows):
        return known._replace(labels=known.labels[rows.rows.argsort().argsort()])
    if known and known.unit != "row":
        column = "group" if known.unit == "group" else "time"
        raise InputError(
            f"it has {counted(len(rows), 'row')}, and the test split {len(known.labels):,}. "
            f"Keep that split's rows in their order, or add the column {column!r}."
        )
    return Clusters.of_equal(np.arange(len(rows)), "row")


def _times(cells: Cells) -> Array:
    pattern = find_pattern("time", cells, None, declared=True) if cells.non_numeric.any() else None
    times = date_parts(cells, pattern)["time"] if pattern else cells.numbers
    if np.isnan(times).any():
        raise InputError("its 'time' column should hold numbers, or dates like 2024-12-31.")
    return times


def _read(file: Path) -> Chunk:
    rows = Chunk.join([chunk for chunk, _ in Table(file, Hints(header=True)).chunks()])
    if not _has(rows, "id"):
        return rows
    ids = rows["id"].text
    if pc.count_distinct(ids).as_py() != len(rows):
        raise InputError("its 'id' column has blanks or repeats.")
    return rows.take(pc.sort_indices(ids).to_numpy())


def _scored(rows: Chunk, reported: float, objective: Objective) -> Scored:
    formula = _formula(rows, objective)
    losses = formula.losses(rows)
    if invalid := int((~np.isfinite(losses)).sum()):
        raise InputError(f"it has a blank, or no finite number, in {counted(invalid, 'row')}.")
    from_mean = formula.metric(rows)
    computed = from_mean(float(losses.mean()))
    scales = [scale for scale in (1, 100) if _rounds_to(computed * scale, reported)]  # or percent
    if not scales:
        raise InputError(
            f"its rows give {objective.metric} = {number(computed)}, but the script reported "
            f"{number(reported)}."
        )
    return Scored(lambda weights: scales[0] * from_mean(weights @ losses / weights.sum()), losses)


def _formula(rows: Chunk, objective: Objective) -> _Formula:
    metric = objective.metric
    if _has(rows, metric):
        sign = objective.loss(1)
        return _Formula(lambda rows: sign * rows[metric].numbers, lambda _: objective.loss)
    words = words_of(metric)
    known = set() if any(map(_VARIANT.fullmatch, words)) else words & _FORMULAS.keys()
    if len(known) == 1 and _has(rows, "target") and _has(rows, "prediction"):
        return _FORMULAS[known.pop()]
    others = ", or the columns 'target' and 'prediction'" if len(known) == 1 else ""
    raise InputError(
        f"it needs a column {metric!r} with each row's own score{others}. "
        f"It has {counted(rows.table.num_columns, 'column')}."
    )


def _has(rows: Chunk, column: str) -> bool:
    return column in rows.table.column_names


def _rounds_to(value: float, reported: float) -> bool:
    last_digit = 10.0 ** int(Decimal(repr(reported)).as_tuple().exponent)
    return math.isclose(value, reported, rel_tol=_TOLERANCE, abs_tol=last_digit / 2)


def _errors(rows: Chunk) -> Array:
    return np.abs(rows["prediction"].numbers - rows["target"].numbers)


def _squares(rows: Chunk) -> Array:
    return _errors(rows) ** 2


def _misses(rows: Chunk) -> Array:
    """A class may be called NA, so a blank prediction misses every target but a blank one."""
    predicted, true = (pc.fill_null(rows[name].text, "") for name in ("prediction", "target"))
    return np.array(pc.not_equal(predicted, true).cast(pa.float64()))


def _r2(rows: Chunk) -> Callable[[float], float]:
    variance = float(rows["target"].numbers.var()) or math.nan
    return lambda mean_square: 1 - mean_square / variance


_FORMULAS = {
    "mae": _Formula(_errors, lambda _: float),
    "mse": _Formula(_squares, lambda _: float),
    "rmse": _Formula(_squares, lambda _: math.sqrt),
    "r2": _Formula(_squares, _r2),
    **dict.fromkeys(("accuracy", "acc"), _Formula(_misses, lambda _: lambda mean: 1 - mean)),
}
