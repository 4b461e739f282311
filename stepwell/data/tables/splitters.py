"""The ways in which `data.split` divides a table: by row, by group, by time or by a column."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwell.data import splitting
from stepwell.data.reading.cells import Cells
from stepwell.data.reading.chunks import Chunk
from stepwell.data.splitting import SPLIT_NAMES, TRAIN, Keys, assign, row_keys
from stepwell.data.tables.dates import date_parts, find_pattern
from stepwell.data.tables.raw_rows import RowSample
from stepwell.errors import InputError
from stepwell.spec import Data, Split
from stepwell.storage.records.base import Finding, note, warning
from stepwell.storage.records.dataset import SPLITS, counting
from stepwell.storage.records.transform import Column, Datetime, Ignored
from stepwell.text import counted, listing

SPLIT_COLUMN = "(split)"  # stands for the splits' words in the names of arrays
_TIME_SAMPLE_ROWS = 200_000
_FEW_GROUPS = 1000


def splitter_for(data: Data, chunks: Iterable[Chunk]) -> "Splitter":
    """`chunks` are all the rows. Only a split by time or by a column reads them."""
    if data.split.time:
        return _ByTime(data, data.split.time, chunks)
    if data.split.column:
        return _ByColumn(data, data.split.column, chunks)
    if data.split.group:
        return _ByGroup(data, data.split.group)
    return Splitter(data)


class Splitter:
    """Splits by each row's own key. Subclasses split by group, by time or by a column."""

    _unit = "rows"

    def __init__(self, data: Data, column: str = "") -> None:
        self._split, self._column, self._id = data.split, column, data.id
        self.findings: list[Finding] = []

    def assign(self, chunk: Chunk, keys: Keys) -> NDArray[np.int64]:
        """TRAIN, VALIDATION or TEST for each row."""
        return assign(keys, self._split)

    def dependence(self, chunk: Chunk) -> dict[str, NDArray[Any]]:
        """Each row's group or time, as shards keep it for confidence intervals."""
        return {}

    def usable_columns(self, columns: list[Column]) -> list[Column]:
        """The columns, without inputs that would mislead a model under this split."""
        return columns

    def require_rows(self, counts: Iterable[int]) -> None:
        splitting.require_rows(counts, self._unit, self._remedy())

    def _remedy(self) -> str:
        if self._id:
            return "Rows with one id stay together. Add ids, or name a finer column in data.id."
        return "Add rows or, since equal rows stay together, name a column of ids in data.id."

    def _report_blanks(self, blanks: int) -> None:
        if blanks:
            rows = counted(blanks, "row")
            message = f"Training takes the {rows} in which {self._column!r} is blank."
            self.findings.append(counting(blanks, warning("rows-without-split", message)))


class _ByGroup(Splitter):
    _unit = "groups of rows"

    def __init__(self, data: Data, column: str) -> None:
        super().__init__(data, column)
        self._groups: set[int] = set()  # all of them, if they are few

    def assign(self, chunk: Chunk, keys: Keys) -> NDArray[np.int64]:
        groups = row_keys(chunk, [self._column])
        if len(self._groups) < _FEW_GROUPS:
            self._groups.update(np.unique(groups).tolist())
        return assign(groups, self._split)

    def dependence(self, chunk: Chunk) -> dict[str, NDArray[Any]]:
        return {"group": row_keys(chunk, [self._column])}

    def _remedy(self) -> str:
        seed = _better_seed(np.array(list(self._groups), np.uint64), self._split)
        other = f", or set data.split.seed to {seed}" if seed else ""
        return f"Whole groups go to one split. Add groups{other}."


def _better_seed(groups: Keys, split: Split) -> int | None:
    """If the split's own seed leaves a split without a group, the next one that does not."""
    for seed in range(split.seed, min(split.seed + 1000, 2**32)):
        if len(set(assign(groups, split.model_copy(update={"seed": seed})))) == len(SPLITS):
            return None if seed == split.seed else seed
    return None


class _ByTime(Splitter):
    _unit = "times"

    def __init__(self, data: Data, column: str, chunks: Iterable[Chunk]) -> None:
        super().__init__(data, column)
        self._declared = column in data.types
        sample, blanks = RowSample(_TIME_SAMPLE_ROWS), 0
        for chunk in chunks:
            blank = chunk[column].blank
            alone = replace(chunk, table=chunk.table.select([column]))
            sample.add(alone, chunk.rows.astype(np.uint64), ~blank)
            blanks += int(blank.sum())
        if not len(rows := sample.rows()):
            raise InputError(f"data.split.time: {column!r} is blank in every row with a target.")
        self._pattern = _time_pattern(column, rows[column], data)
        times = self._times(rows)
        self._starts = self._boundaries(times)
        validation, test = (rows[column].text[int(np.argmax(times == at))] for at in self._starts)
        message = f"By {column!r}, validation begins at {validation} and the test split at {test}."
        self.findings.append(note("split-by-time", message))
        self._report_blanks(blanks)

    def assign(self, chunk: Chunk, keys: Keys) -> NDArray[np.int64]:
        times = self._times(chunk)
        return np.where(np.isnan(times), TRAIN, np.searchsorted(self._starts, times, "right"))

    def dependence(self, chunk: Chunk) -> dict[str, NDArray[Any]]:
        return {"time": self._times(chunk)}

    def usable_columns(self, columns: list[Column]) -> list[Column]:
        """Drop the time, which is out of range in held-out rows. Month and weekday repeat."""
        rest = [_without_time(each) if each.name == self._column else each for each in columns]
        return columns if self._declared or all(isinstance(c, Ignored) for c in rest) else rest

    def _remedy(self) -> str:
        """Each split has had a time, so the rows have been moved, or are very few."""
        return "Training takes all rows of a class that it would lack. Add earlier rows of each."

    def _times(self, chunk: Chunk) -> NDArray[np.float64]:
        cells = chunk[self._column]
        times = date_parts(cells, self._pattern)["time"] if self._pattern else cells.numbers
        if len(unparsed := chunk.rows[np.isnan(times) & ~cells.blank]):
            raise InputError(
                f"data.split.time: in row {unparsed[0] + 1:,} below the header, {self._column!r} "
                f"is no {'date' if self._pattern else 'number'} like the others. "
                "Correct it, or list it in data.missing."
            )
        return times

    def _boundaries(self, times: NDArray[np.float64]) -> NDArray[np.float64]:
        """The first time of validation and of test, as near to their shares as ties allow."""
        distinct, counts = np.unique(times, return_counts=True)
        if len(distinct) < len(SPLITS):
            raise InputError(
                f"{self._column!r} has {counted(len(distinct), 'different time')}, too few for "
                "three splits. Name a finer column in data.split.time."
            )
        from_here = np.cumsum(counts[::-1])[::-1] / len(times)
        test = 2 + np.abs(from_here[2:] - self._split.test).argmin()
        before_test = from_here[1:test] - from_here[test]
        validation = 1 + np.abs(before_test - self._split.validation).argmin()
        return distinct[[validation, test]]


def _without_time(column: Column) -> Column:
    if isinstance(column, Datetime) and set(column.parts) - {"time"}:
        parts = {part: scale for part, scale in column.parts.items() if part != "time"}
        return column.model_copy(update={"parts": parts})
    if isinstance(column, Ignored) and column.reason in ("dropped", "id"):
        return column
    return Ignored(name=column.name, reason="split")


def _time_pattern(column: str, cells: Cells, data: Data) -> str | None:
    """The column's date format, or None if it holds numbers."""
    if data.types.get(column) != "datetime" and cells.non_numeric.sum() <= len(cells) / 2:
        return None
    if pattern := find_pattern(column, cells, data.dayfirst, declared=True):
        return pattern
    raise InputError(f"data.split.time: {column!r} should hold numbers, or dates like 2024-12-31.")


class _ByColumn(Splitter):
    def __init__(self, data: Data, column: str, chunks: Iterable[Chunk]) -> None:
        super().__init__(data, column)
        marked: set[int] = set()
        blanks = 0
        for chunk in chunks:
            marked.update(np.unique(self._marks(chunk)).tolist())
            blanks += int(chunk[column].blank.sum())
        self._marked = list(marked)
        if taken := [name for split, name in enumerate(SPLITS) if split and split not in marked]:
            message = (
                f"{column!r} marks no {' or '.join(taken)} rows: they are taken from training."
            )
            self.findings.append(note("split-added", message))
        self._report_blanks(blanks)

    def assign(self, chunk: Chunk, keys: Keys) -> NDArray[np.int64]:
        return splitting.fill_missing_splits(self._marks(chunk), self._marked, keys, self._split)

    def _remedy(self) -> str:
        if self._column == SPLIT_COLUMN:
            return "Add rows to the training arrays."
        return f"Mark rows of each class for each split in {self._column!r}."

    def _marks(self, chunk: Chunk) -> NDArray[np.int64]:
        text = chunk[self._column].text.fill_null(SPLITS[TRAIN]).dictionary_encode()
        words = text.dictionary.to_pylist()
        if unknown := [word for word in words if word.casefold() not in SPLIT_NAMES]:
            seed = _better_seed(np.unique(row_keys(chunk, [self._column])), self._split)
            raise InputError(
                f"data.split.column: {self._column!r} holds {listing(unknown, 5)}. It should say "
                "train, validation or test in each row. For folds or sites, name it in "
                f"data.split.group instead{f', and set data.split.seed to {seed}' if seed else ''}."
            )
        splits = np.array([SPLIT_NAMES[word.casefold()] for word in words], np.int64)
        return splits[np.asarray(text.indices, np.int64)]
