"""Applying a table's transform. Preprocessing and prediction both come here."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from stepwell.data.cells import Cells
from stepwell.data.dates import date_parts
from stepwell.data.scaling import scaled
from stepwell.data.tables import Chunk
from stepwell.records.base import Finding, note, warning
from stepwell.records.transform import Categorical, Datetime, Numeric, TableInputs

Numbers = NDArray[np.float64]
_PIECE_VALUES = 1 << 23


class TableEncoder:
    """Turns rows into a network's inputs, and counts the cells that it could not take as given."""

    def __init__(self, inputs: TableInputs) -> None:
        self._features = inputs.features
        self._scales = list(inputs.scales.values())
        self.width = len(inputs.names)
        self._blank: Counter[str] = Counter()
        self._unreadable: Counter[str] = Counter()
        self._other_level: Counter[str] = Counter()

    def pieces(self, chunk: Chunk) -> Iterator[Chunk]:
        """The chunk in parts that stay small once each category has become a row of flags."""
        rows = max(_PIECE_VALUES // self.width, 1)
        for start in range(0, len(chunk), rows):
            yield chunk.take(np.arange(start, min(start + rows, len(chunk))))

    def encode(self, chunk: Chunk) -> NDArray[np.float32]:
        encoded = np.zeros((len(chunk), self.width), np.float32)
        number, flag = 0, len(self._scales)
        for column in self._features:
            cells = chunk[column.name]
            if isinstance(column, Categorical):
                level = cells.positions(column.levels)
                known = np.flatnonzero(level >= 0)
                encoded[known, flag + level[known]] = 1
                flag += len(column.levels)
                absent = cells.blank
                self._other_level[column.name] += int(((level < 0) & ~absent).sum())
            else:
                parts, absent = _numbers(column, cells)
                for values in parts:
                    encoded[:, number] = scaled(values, self._scales[number])
                    number += 1
                self._unreadable[column.name] += int((absent & ~cells.blank).sum())
            self._blank[column.name] += int(cells.blank.sum())
            if column.flag_missing:
                encoded[:, flag] = absent
                flag += 1
        return encoded

    def notices(self, predicting: bool = False) -> Iterator[Finding]:
        """To a model, blanks are news only in a column that had none in training."""
        usual = {column.name for column in self._features if predicting and column.flag_missing}
        if blank := +Counter({name: n for name, n in self._blank.items() if name not in usual}):
            yield note("missing-values", f"Blank cells count as missing: {_tally(blank)}.")
        if +self._unreadable:
            yield warning(
                "unreadable-values",
                "Cells that are not a number or a date, in a column of such, count as missing: "
                f"{_tally(self._unreadable)}.",
            )
        if +self._other_level:
            yield note(
                "other-categories",
                "Categories that training saw rarely or never count as 'other': "
                f"{_tally(self._other_level)}.",
            )


def _numbers(column: Numeric | Datetime, cells: Cells) -> tuple[list[Numbers], NDArray[np.bool_]]:
    """The column's numbers, and where it has none."""
    if isinstance(column, Numeric):
        return [cells.numbers], np.isnan(cells.numbers)
    parts = date_parts(cells, column.pattern)
    return [parts[part] for part in column.parts], np.isnan(parts["time"])


def _tally(counts: Counter[str], limit: int = 6) -> str:
    counts = +counts
    shown = ", ".join(f"{count:,} in {name!r}" for name, count in counts.most_common(limit))
    return shown if len(counts) <= limit else f"{shown}, and some in {len(counts) - limit:,} more"
