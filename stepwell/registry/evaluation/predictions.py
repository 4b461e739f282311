"""Each test row's loss under two models, from the predictions.csv that `evaluate.command` wrote."""

import math
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stepwell.data.reading.parts import Hints
from stepwell.data.reading.table import Chunk, Table
from stepwell.errors import InputError
from stepwell.spec import Objective
from stepwell.spec.objective import words_of
from stepwell.text import counted, number
from stepwell.training.metrics import Array

_TOLERANCE = 0.05  # a script may take the mean of its batches' means


class Predictions(NamedTuple):
    file: Path
    reported: float  # the metric, as the script gave it


class _Formula(NamedTuple):
    losses: Callable[[Chunk], Array]
    metric: Callable[[float, Chunk], float]  # from the mean of the losses


def paired_losses(ours: Predictions, theirs: Predictions, by: Objective) -> tuple[Array, Array]:
    """Raises InputError where the two cannot be compared. Its message quotes no cell."""
    rows, others = _read(ours.file), _read(theirs.file)
    if len(rows) != len(others):
        raise InputError(f"it has {counted(len(rows), 'row')}, and the champion's {len(others):,}.")
    for name in ("id", "target"):
        if _has(rows, name) and not (_has(others, name) and rows[name].text == others[name].text):
            raise InputError(
                f"its {name!r} column is not that of the champion. Score the same rows, and "
                "keep their order or give each an 'id'."
            )
    return _losses(rows, ours.reported, by), _losses(others, theirs.reported, by)


def _read(file: Path) -> Chunk:
    rows = Chunk.join([chunk for chunk, _ in Table(file, Hints(header=True)).chunks()])
    if not _has(rows, "id"):
        return rows
    ids = rows["id"].text
    if pc.count_distinct(ids).as_py() != len(rows):
        raise InputError("its 'id' column has blanks or repeats.")
    return rows.take(pc.sort_indices(ids).to_numpy())


def _losses(rows: Chunk, reported: float, objective: Objective) -> Array:
    formula = _formula(rows, objective)
    losses = formula.losses(rows)
    if invalid := int((~np.isfinite(losses)).sum()):
        raise InputError(f"it has a blank, or no finite number, in {counted(invalid, 'row')}.")
    computed = formula.metric(float(losses.mean()), rows)
    if not any(_rounds_to(computed * scale, reported) for scale in (1, 100)):  # or in percent
        raise InputError(
            f"its rows give {objective.metric} = {number(computed)}, but the script reported "
            f"{number(reported)}."
        )
    return losses


def _formula(rows: Chunk, objective: Objective) -> _Formula:
    metric = objective.metric
    if _has(rows, metric):
        sign = objective.loss(1)
        return _Formula(lambda rows: sign * rows[metric].numbers, lambda mean, _: sign * mean)
    known = words_of(metric) & _FORMULAS.keys()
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


def _r2(mean_square: float, rows: Chunk) -> float:
    return 1 - mean_square / (float(rows["target"].numbers.var()) or math.nan)


_FORMULAS = {
    "mae": _Formula(_errors, lambda mean, _: mean),
    "mse": _Formula(_squares, lambda mean, _: mean),
    "rmse": _Formula(_squares, lambda mean, _: math.sqrt(mean)),
    "r2": _Formula(_squares, _r2),
    **dict.fromkeys(("accuracy", "acc"), _Formula(_misses, lambda mean, _: 1 - mean)),
}
