"""Deciding what each column is, and fitting its encoding to training rows."""

import re
from collections import Counter
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stepwell.data.parallel import parallel_map
from stepwell.data.reading.categories import merged
from stepwell.data.reading.cells import Cells
from stepwell.data.reading.chunks import Chunk
from stepwell.data.reading.names import UNNAMED
from stepwell.data.scaling import fit_scale
from stepwell.data.tables.dates import date_parts, find_pattern, is_named_date
from stepwell.errors import InputError
from stepwell.spec import Data
from stepwell.storage.records.base import Finding, note, warning
from stepwell.storage.records.dataset import counting
from stepwell.storage.records.transform import (
    Categorical,
    Column,
    Datetime,
    Ignored,
    Numeric,
    Reason,
    TableInputs,
)
from stepwell.text import listing

MAX_LEVELS = 100
_FEW_VALUES = 20
_ID_NAME = re.compile(r"(?i:[\W_](id|uuid|guid)$|^(id[\W_]|uuid$|guid$))|[a-z](Id|ID)$")
_ROW_LABEL = re.compile(r"(?i)id|idx|index|#|row[ _]?(id|num|number|names)|__index_level_\d+__")
_WHY_IGNORED = {
    "id": "as ids",
    "text": "because most of their values occur only once, as in free text",
    "constant": "because they hold one value in all training rows",
    "empty": "because they are blank in all training rows",
}


def is_row_label(name: str) -> bool:
    """Whether programs use this name for row numbers, which change with each export."""
    return name.startswith(UNNAMED) or bool(_ROW_LABEL.fullmatch(name))


def is_named_id(name: str) -> bool:
    return is_row_label(name) or bool(_ID_NAME.search(name))


def fit_columns(sample: Chunk, data: Data) -> list[Column]:
    names = [name for name in sample.table.column_names if name not in data.targets]
    columns = list(parallel_map(lambda name: _fit(name, sample, data), names))
    features = [column for column in columns if not isinstance(column, Ignored)]
    if not features:
        reasons = "".join(f" {finding.message}" for finding in column_findings(columns, data))
        hint = "" if data.format else " If a column names pictures, set data.images to it."
        raise InputError(f"No column is left to learn from.{reasons}{hint}")
    counters = {each.name for each in features if _is_row_counter(sample[each.name], sample.rows)}
    if len(counters) == len(features):  # then position is all there is to learn from
        return columns
    ids = counters - set(data.types)
    return [Ignored(name=each.name, reason="id") if each.name in ids else each for each in columns]


def header_findings(inputs: TableInputs, data: Data) -> Iterator[Finding]:
    """Only text and sheets have a row that may be mistaken for a header."""
    if data.header is not None or not inputs.dialect.delimiter:
        return
    columns = inputs.columns
    numeric = [column.name for column in columns if isinstance(column, Numeric)]
    positions = {str(index) for index in range(len(columns) + 2)}
    if set(numeric) - positions and not Cells(pa.array(numeric)).non_numeric.any():
        yield warning(
            "numeric-header",
            "Every numeric column is named by a number. If that row is data, set data.header to "
            "false, and data.target to its column's place, such as first, last or -2.",
        )


def column_findings(columns: list[Column], data: Data) -> Iterator[Finding]:
    unasked = [each for each in columns if isinstance(each, Ignored) and each.name != data.id]
    for reason, why in _WHY_IGNORED.items():
        if ignored := [column.name for column in unasked if column.reason == reason]:
            hint = " To use one, give it a type in data.types." if reason in ("id", "text") else ""
            message = f"Columns left out {why}: {listing(ignored)}.{hint}"
            yield counting(len(ignored), note("column-ignored", message))


def merged_findings(columns: list[Column], sample: Chunk, data: Data) -> Iterator[Finding]:
    def has_respelt(column: Categorical) -> bool:
        levels = merged(_counts(sample[column.name]), column.name in data.match_case)
        return any(
            text != level and text.lower() == level.lower() for text, level in levels.items()
        )

    if names := [c.name for c in columns if isinstance(c, Categorical) and has_respelt(c)]:
        message = (
            f"Categories that differ only in case are taken as one, in {listing(names, 5)}. "
            "If case tells them apart, list the column in data.match_case."
        )
        yield counting(len(names), note("categories-merged", message))


def _fit(name: str, sample: Chunk, data: Data) -> Column:
    declared = data.types.get(name)
    if name in data.drop:
        return Ignored(name=name, reason="dropped")
    roles: dict[str | None, Reason] = {data.weight: "weight", data.split.column: "split"}
    roles |= {data.split.group: "group", data.id: "id"}
    if not declared and name in roles:
        return Ignored(name=name, reason=roles[name])
    cells, width = sample[name], sample.table.num_columns
    if cells.blank.all():
        return Ignored(name=name, reason="empty")
    if not cells.blank.any() and _distinct(cells) == 1:
        return Ignored(name=name, reason="constant")
    match declared:
        case "numeric":
            if np.isnan(cells.numbers).all():
                other = ", or correct data.decimal" if data.decimal == sample.decimal else ""
                raise InputError(
                    f"data.types.{name}: none of its cells is a number. "
                    f"Write them as in 1234{sample.decimal}5{other}."
                )
            return _numeric(name, cells, width)
        case "categorical":
            return _categorical(name, cells, data)
        case "datetime":
            pattern = find_pattern(name, cells, data.dayfirst, declared=True)
            if pattern is None:
                raise InputError(
                    f"data.types.{name}: its cells are no dates. Write them as in 2024-12-31."
                )
            return _datetime(name, cells, pattern, width)
    return _infer(name, cells, data, width)


def _infer(name: str, cells: Cells, data: Data, width: int) -> Column:
    filled, distinct = int((~cells.blank).sum()), _distinct(cells)
    mostly_unique = distinct > filled / 2 and (distinct > _FEW_VALUES or distinct == filled >= 5)
    named_id = is_named_id(name)
    is_numeric = _is_numeric(cells)
    may_be_dates = not is_numeric or is_named_date(name)
    if may_be_dates and (pattern := find_pattern(name, cells, data.dayfirst, declared=False)):
        return _datetime(name, cells, pattern, width)
    if is_numeric:
        if not named_id or np.nansum(cells.numbers % 1):
            return _numeric(name, cells, width)
        if not mostly_unique and distinct > MAX_LEVELS:
            return _numeric(name, cells, width)
    if not mostly_unique:
        return _categorical(name, cells, data)
    one_word = not pc.any(pc.match_substring(cells.text, " ")).as_py()
    is_id = named_id or (one_word and distinct >= 0.95 * filled)
    return Ignored(name=name, reason="id" if is_id else "text")


def _are_measurements(cells: Cells) -> bool:
    """Numbers, of which some have a fraction. Their text tells no more, and is slow to tidy."""
    return not cells.non_numeric.any() and bool(np.any(np.floor(cells.numbers) < cells.numbers))


def _distinct(cells: Cells) -> int:
    if _are_measurements(cells):
        return len(np.unique(cells.numbers[~cells.blank]))
    return int(pc.count_distinct(cells.text).as_py())


def _is_numeric(cells: Cells) -> bool:
    if _are_measurements(cells):
        return True
    numbers, words = np.unique(cells.numbers[~np.isnan(cells.numbers)]), cells.non_numeric
    if pc.any(pc.match_substring_regex(cells.text, r"^0\d\d+$")).as_py():
        return False  # a code, such as 02134
    if not words.any():
        return True
    # Among many numbers, a few words are typos or stand for "unknown". Among few, they are levels.
    rare = words.sum() <= 0.05 * (~cells.blank).sum()
    markers = pc.count_distinct(cells.text.filter(words)).as_py() <= 3
    return len(numbers) > _FEW_VALUES and bool(rare or markers)


def _is_row_counter(cells: Cells, rows: NDArray[np.int64]) -> bool:
    return any(np.array_equal(cells.numbers, rows + first) for first in (0, 1))


def _numeric(name: str, cells: Cells, width: int) -> Numeric:
    absent = np.isnan(cells.numbers)
    return Numeric(
        name=name, scale=fit_scale(cells.numbers, width), flag_missing=bool(absent.any())
    )


def _datetime(name: str, cells: Cells, pattern: str, width: int) -> Datetime:
    parts = date_parts(cells, pattern)
    varied = {part: each for part, each in parts.items() if np.nanmin(each) < np.nanmax(each)}
    return Datetime(
        name=name,
        pattern=pattern,
        parts={part: fit_scale(values, width) for part, values in varied.items()},
        flag_missing=bool(np.isnan(parts["time"]).any()),
    )


def _categorical(name: str, cells: Cells, data: Data) -> Categorical:
    counts, totals = _counts(cells), Counter[str]()
    for text, level in merged(counts, name in data.match_case).items():
        totals[level] += counts[text]
    levels = sorted(sorted(totals, key=lambda level: (-totals[level], level))[:MAX_LEVELS])
    return Categorical(name=name, levels=levels, flag_missing=bool(cells.blank.any()))


def _counts(cells: Cells) -> dict[str, int]:
    texts, counts = cells.text.drop_null().value_counts().flatten()
    return dict(zip(texts.to_pylist(), counts.to_pylist(), strict=True))
