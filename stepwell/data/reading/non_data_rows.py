"""Finding rows that are not data: totals, notes, comments and repeated headers."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stepwell.data.reading.cells import MISSING_MARKERS, Cells, as_text
from stepwell.data.reading.layout import Row, RowProfile, filled, is_value
from stepwell.data.reading.subtotals import TOTAL, find_subtotals

_SUMMARY = re.compile(
    rf"(?P<total>{TOTAL}( .*)?|all)\W*|(average|avg|mean|median|min|max|count)\W*", re.IGNORECASE
)
_CODE = re.compile(r"\S*\d\S*")
_PADDING = " \t\u00a0\ufeff"  # files that were joined with cat keep their byte-order marks


def footer_length(rows: Sequence[Row], width: int, decimal: str, is_whole_file: bool) -> int:
    """How many of a file's last rows are totals, notes or empty."""
    profile = RowProfile(rows, width=width)
    plain = (at for at in reversed(range(len(rows))) if _is_data_row(rows[at], profile))
    end = next(plain, len(rows)) + 1
    profile = RowProfile(rows[:end], width=width)
    terms = [row for row in profile.rows if not _is_total(row)]
    double_spaced = 3 * sum(not any(row) for row in rows[:end]) > end
    breaks = [
        _is_sum_row(row, terms, decimal, is_whole_file) if any(row) else not double_spaced
        for row in rows[end:]
    ]
    for at, row in reversed(list(enumerate(rows[end:]))):
        if any(row) and not breaks[at] and not _is_note(row, profile, apart=any(breaks[:at])):
            return len(breaks) - at - 1
    return len(breaks)


def _is_data_row(row: Row, profile: RowProfile) -> bool:
    return len(row) == profile.width and profile.is_full(row) and not _summary_label(row)


def _summary_label(row: Row) -> re.Match[str] | None:
    """Match a word such as "Total" in a row that otherwise holds only numbers."""
    words = [cell for cell in row if cell not in (*MISSING_MARKERS, "-") and not is_value(cell)]
    return _SUMMARY.fullmatch(words[0]) if len(words) == 1 else None


def _is_total(row: Row) -> bool:
    return bool((label := _summary_label(row)) and label["total"])


def _is_sum_row(row: Row, terms: Sequence[Row], decimal: str, is_whole_file: bool) -> bool:
    """A firm may be called Total, so one of its numbers must be the sum of those above."""
    if not (_is_total(row) and len(terms) > 2 and len(row) == len(terms[0])):
        return False
    numbers = Cells.of([cell for each in (*terms, row) for cell in each], decimal).numbers
    above, total = np.split(np.nan_to_num(numbers).reshape(-1, len(row)), [-1])
    sums = above.sum(axis=0)
    if is_whole_file:
        fits = np.isclose(total, sums, rtol=0.01) & (np.count_nonzero(above, axis=0) > 1)
        return bool((fits & (sums != 0)).any())
    return bool(((total >= 0.99 * sums) & (sums > 1.5 * np.abs(above).max(axis=0))).any())


def _is_note(row: Row, profile: RowProfile, apart: bool) -> bool:
    """Whether the row is a note or a summary. A truncated data row is not, and must be an error."""
    first = next(filter(None, row))
    if profile.shares_word(row):
        return False
    if _summary_label(row):
        return apart or len(row) != profile.width or profile.word_count(row) > 0
    if is_value(first) or (profile.is_full(row) and len(row) == profile.width):
        return False
    if len(row) != profile.width:
        if filled(row) == 1:
            return apart or " " in first or not first[-1].isalnum()
        return apart and not (len(row) > 2 and profile.is_full(row) and profile.value_count(row))
    if filled(row) == 1 and not profile.word_count(row):
        return ": " in first or (apart and not _CODE.fullmatch(first))
    is_prose = first.endswith(":") or (row.index(first) in profile.numeric and not first.isalnum())
    return profile.word_count(row) > 0 and (apart or is_prose)


class RowCleaner:
    """Drops comments, empty rows, repeated headers and subtotals."""

    def __init__(self, header: Row, profile: RowProfile, decimal: str, keeps_empty: bool) -> None:
        self._header, self._first_is_numeric = header, 0 in profile.numeric
        self._numeric, self._decimal = profile.numeric, decimal
        self._empty, self._keeps_empty = [""] * len(header), keeps_empty
        # A row of data may well be 0,1,2, or the name of the only column.
        self._header_is_distinct = len(header) > 1 and profile.has_unique_word(header)

    def clean(self, table: pa.Table, counts: Counter[str]) -> pa.Table:
        first = pc.utf8_trim(table.column(0), _PADDING)
        found = {"comment-rows": self._comments(first, table)}
        if not self._keeps_empty:
            found["empty-rows"] = _rows_equal_to(self._empty, first, table)
        if self._header_is_distinct:
            found["repeated-headers"] = _rows_equal_to(self._header, first, table)
        found["subtotal-rows"], doubtful = find_subtotals(table, self._numeric, self._decimal)
        counts["possible-totals"] += doubtful
        kept = np.ones(len(table), np.bool_)
        for code, rows in found.items():
            counts[code] += int(kept[rows].sum())
            kept[rows] = False
        return table if kept.all() else table.filter(kept)

    def _comments(self, first: pa.Array, table: pa.Table) -> NDArray[np.int64]:
        """#12 may be an id and #N/A is a blank, so a comment must also not fit the columns."""
        rows = np.flatnonzero(pc.starts_with(first, "#"))
        if not len(rows):
            return rows
        if self._first_is_numeric:
            rows = rows[~_match(first.take(rows), r"^#([A-Z/0!?]+|#+|\S*\d\S*)$")]
            cells = zip(*(_cells(each, rows).to_pylist() for each in table.columns), strict=True)
            return np.compress([not any(is_value(c.strip()) for c in row) for row in cells], rows)
        rows = rows[_match(first.take(rows), "^# ")]
        return _filter_rows(rows, self._empty, table) if len(self._empty) > 1 else rows[:0]


def _match(cells: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return np.asarray(pc.match_substring_regex(cells, pattern), np.bool_)


def _rows_equal_to(cells: Row, first: pa.Array, table: pa.Table) -> NDArray[np.int64]:
    return _filter_rows(np.flatnonzero(pc.equal(first, cells[0])), cells, table)


def _filter_rows(rows: NDArray[np.int64], cells: Row, table: pa.Table) -> NDArray[np.int64]:
    """Those of `rows` that equal `cells` in every column but the first."""
    for index in range(1, len(cells)):
        if not len(rows):
            break
        rows = rows[np.asarray(pc.equal(_cells(table.column(index), rows), cells[index]))]
    return rows


def _cells(column: pa.ChunkedArray, rows: NDArray[np.int64]) -> pa.ChunkedArray:
    return pc.utf8_trim(as_text(column.take(rows)).fill_null(""), _PADDING)
