"""Applying a table's transform, in preprocessing and in prediction."""

import threading
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwell.data.codes import code_type, expand
from stepwell.data.reading.cells import Cells
from stepwell.data.reading.chunks import Chunk
from stepwell.data.scaling import scaled
from stepwell.data.tables.dates import date_parts, prediction_pattern
from stepwell.storage.records.base import Finding, note, warning
from stepwell.storage.records.dataset import counting
from stepwell.storage.records.transform import Categorical, Datetime, Numeric, TableInputs

Numbers = NDArray[np.float64]
_PIECE_VALUES = 1 << 23


class TableEncoder:
    """Turns rows into a network's inputs, and counts blank, unreadable and unknown cells."""

    def __init__(self, inputs: TableInputs) -> None:
        self.features = inputs.features
        self._scales = list(inputs.scales.values())
        self.widths = inputs.widths
        self.width = len(inputs.names)
        self._blank: Counter[str] = Counter()
        self._unreadable: Counter[str] = Counter()
        self._other_level: Counter[str] = Counter()
        self._lock = threading.Lock()  # chunks are encoded side by side

    def adopt_dates(self, chunk: Chunk) -> None:
        """Switch to this chunk's date formats, where they differ from those of training."""
        for at, column in enumerate(self.features):
            if isinstance(column, Datetime) and len(chunk):
                pattern = prediction_pattern(column, chunk[column.name])
                self.features[at] = column.model_copy(update={"pattern": pattern})

    def pieces(self, chunk: Chunk) -> Iterator[Chunk]:
        """Cut a chunk into pieces that are still small after one-hot encoding."""
        rows = max(_PIECE_VALUES // self.width, 1)
        for start in range(0, len(chunk), rows):
            stop = min(start + rows, len(chunk))
            yield chunk if len(chunk) <= rows else chunk.take(np.arange(start, stop))

    def encode(self, chunk: Chunk) -> NDArray[np.floating]:
        return expand(*self.numbers_and_codes(chunk), self.widths)

    def numbers_and_codes(self, chunk: Chunk) -> tuple[NDArray[np.float32], NDArray[Any]]:
        numbers = np.empty((len(self._scales), len(chunk)), np.float32)
        codes = np.empty((len(self.widths), len(chunk)), code_type(self.widths))
        number = coded = 0
        for column in self.features:
            cells, at = chunk.distinct(column.name)
            code: NDArray[Any] | None
            if isinstance(column, Categorical):
                code = cells.codes(column.levels) + 1
                self._count(self._other_level, column.name, ((code == 0) & ~cells.blank)[at])
                if column.flag_missing:
                    code[cells.blank] = len(column.levels) + 1
            else:
                parts, absent = numbers_of(column, cells)
                for values in parts:
                    numbers[number] = scaled(values, self._scales[number])[at]
                    number += 1
                self._count(self._unreadable, column.name, (absent & ~cells.blank)[at])
                code = absent if column.flag_missing else None
            self._count(self._blank, column.name, cells.blank[at])
            if code is not None:
                codes[coded] = code[at]
                coded += 1
        return numbers.T, codes.T

    def with_stray_words(self) -> list[str]:
        """The numeric columns in which a cell has been no number."""
        return [
            c.name for c in self.features if isinstance(c, Numeric) and self._unreadable[c.name]
        ]

    def findings(self, predicting: bool = False) -> Iterator[Finding]:
        """In prediction, blanks are reported only for columns that had none in training."""
        expected = {column.name for column in self.features if predicting and column.flag_missing}
        if blank := +Counter({name: n for name, n in self._blank.items() if name not in expected}):
            yield _with_counts(note("missing-values", "Blank cells count as missing"), blank)
        if +self._unreadable:
            text = "Cells that are not a number or a date, in a column of such, count as missing"
            yield _with_counts(warning("unreadable-values", text), +self._unreadable)
        if +self._other_level:
            text = "Categories that training saw rarely or never count as 'other'"
            yield _with_counts(note("other-categories", text), +self._other_level)

    def _count(self, counts: Counter[str], column: str, cells: NDArray[np.bool_]) -> None:
        with self._lock:
            counts[column] += int(np.count_nonzero(cells))


def numbers_of(column: Numeric | Datetime, cells: Cells) -> tuple[list[Numbers], NDArray[np.bool_]]:
    """The column's numbers (one array for each part of a date), and a mask of the missing ones."""
    if isinstance(column, Numeric):
        numbers = cells.numbers
        if set(column.scale.cuts) <= {0, 1} and cells.non_numeric.any():  # now as booleans
            numbers = np.where(cells.non_numeric, cells.truths, numbers)
        return [numbers], np.isnan(numbers)
    parts = date_parts(cells, column.pattern)
    return [parts[part] for part in column.parts], np.isnan(parts["time"])


def _with_counts(finding: Finding, counts: Counter[str], limit: int = 6) -> Finding:
    shown = ", ".join(f"{count:,} in {name!r}" for name, count in counts.most_common(limit))
    more = f", and some in {len(counts) - limit:,} more" if len(counts) > limit else ""
    message = f"{finding.message}: {shown}{more}."
    return counting(counts.total(), finding.model_copy(update={"message": message}))
