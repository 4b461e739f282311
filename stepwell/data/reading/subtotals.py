"""Finding the subtotals among a table's rows, as a spreadsheet inserts them after each group."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stepwell.data.reading.cells import Cells, as_text
from stepwell.data.reading.csv_types import WORDS

TOTAL = r"((grand|sub)[ -]?)?(totals?|totale|totaal|sum|summe|gesamt|somme|suma|итого|合计|合計)"
_SUBTOTAL = r"sub[ -]?tota(ls?|le|al)|sous-total|zwischensumme|小计|小計"
_LABEL = rf"(?i)^\s*(.* )?({TOTAL}|{_SUBTOTAL})(\W.*)?$"
_MAX_CHANCE = 0.01
_STEMS = [
    stem.encode() for stem in ("ota", "OTA", "Sum", "SUM", "umme", "esamt", "того", "计", "計")
]


def find_subtotals(
    table: pa.Table, numeric: Sequence[int], decimal: str
) -> tuple[NDArray[np.int64], int]:
    """Their positions, and how many other rows have a first cell that ends in Total.

    A firm may be called Total, so such rows must mostly hold the sums of the rows above them.
    """
    labelled = [
        at for at, column in enumerate(table.columns) if _may_have_label(column, at, numeric)
    ]
    found, doubtful = np.zeros(len(table), np.bool_), 0
    for at in labelled:
        rows = np.flatnonzero(pc.match_substring_regex(as_text(table.column(at)), _LABEL))
        if not len(rows):
            continue
        cells = table.take(rows)
        blanks = np.column_stack([Cells(column).blank for column in cells.columns])
        is_sum = _hold_sums(table, rows, numeric, decimal)
        if 2 * is_sum.sum() >= len(rows) + (len(rows) < 2):
            # A group may have one row, or begin in the block before.
            shapes = {row.tobytes() for row in blanks[is_sum]}
            found[rows] |= [row.tobytes() in shapes for row in blanks]
        labels = as_text(cells.column(at))
        named = np.asarray(pc.match_substring_regex(labels, rf"(?i)\b({_SUBTOTAL})"))
        if (named & ~found[rows]).any() and _lack_a_cell(table, rows[named], rows):
            found[rows[named]] = True
        if at == 0:
            kept = labels.filter(~found[rows]).to_pylist()
            doubtful = sum(bool(re.search(r"(?i)\b(sub)?total\s*$", cell)) for cell in kept)
    return np.flatnonzero(found), doubtful


def _may_have_label(column: pa.ChunkedArray, at: int, numeric: Sequence[int]) -> bool:
    """Searching a column's bytes as a whole is so quick that a clean file pays nothing."""
    if (at and at in numeric) or column.type == pa.float64():
        return False
    distinct = (part.dictionary if part.type == WORDS else part for part in column.chunks)
    texts = (np.frombuffer(buffer, np.uint8) for part in distinct if (buffer := part.buffers()[-1]))
    with_letters = (text.tobytes() for text in texts if text.max() >= ord("A"))
    return any(stem in text for text in with_letters for stem in _STEMS)


def _lack_a_cell(table: pa.Table, named: NDArray[np.int64], labelled: NDArray[np.int64]) -> bool:
    """Whether all the `named` rows leave a column blank, which rows of data would hardly do.

    An operation may be called Subtotal, and its row may have a blank like any other.
    """
    blanks = np.column_stack([Cells(column).blank for column in table.columns])
    others = np.delete(blanks, labelled, axis=0)
    if not len(others := others[~others.all(axis=1)]):
        return False
    chances = others.mean(axis=0) ** len(named)
    return bool((blanks[named].all(axis=0) & (chances < _MAX_CHANCE)).any())


def _hold_sums(
    table: pa.Table, rows: NDArray[np.int64], numeric: Sequence[int], decimal: str
) -> NDArray[np.bool_]:
    """Whether at least half of each row's numbers add up the rows since the one before it."""
    starts = np.append(0, rows[:-1] + 1)
    fits, filled = np.zeros((2, len(rows)), np.int64)
    for at in numeric:
        numbers = np.nan_to_num(Cells(table.column(at), decimal=decimal).numbers)
        sums, terms = (np.append(0, np.cumsum(each)) for each in (numbers, numbers != 0))
        is_close = np.isclose(numbers[rows], sums[rows] - sums[starts], rtol=1e-3)
        fits += is_close & (terms[rows] - terms[starts] > 1) & (numbers[rows] != 0)
        filled += numbers[rows] != 0
    return np.asarray((fits > 0) & (2 * fits >= filled))
