"""The first pass over a table: it assigns splits, counts targets and duplicates, and samples."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepwell.data.parallel import parallel_map
from stepwell.data.reading.cells import Cells
from stepwell.data.reading.chunks import Chunk
from stepwell.data.reading.table import Table
from stepwell.data.splitting import TRAIN, Keys, copies_in_training, hash_cells, mix, row_keys
from stepwell.data.tables.columns import is_row_label
from stepwell.data.tables.filtering import DroppedRows, FilteredRows, filter_rows, target_cells
from stepwell.data.tables.raw_rows import RowSample
from stepwell.data.tables.splitters import Splitter
from stepwell.data.tables.targets import TargetStats, rare_class_warning
from stepwell.spec import Data
from stepwell.storage.records.base import Finding, note, warning
from stepwell.storage.records.dataset import SPLITS, counting
from stepwell.text import counted

SAMPLE_CELLS = 4_000_000
_MIN_SAMPLE_ROWS = 10_000
_FEW_ROWS = 100
LEFT_OUT = -1
ASSIGNMENT = np.dtype([("key", np.uint64), ("split", np.int8)])
_HASH_FILES = 64
_SPLIT_BITS = np.uint64(0b11)


class ChunkScan(NamedTuple):
    """What can be computed from one chunk alone."""

    filtered: FilteredRows
    targets: list[Cells]
    keys: Keys
    splits: NDArray[np.int64]
    hashes: Keys  # of whole rows
    moved: int  # rows moved to training because their class is rare

    @property
    def assignments(self) -> NDArray[Any]:
        """The key and split of each of the chunk's rows, usable or not."""
        kept = self.filtered.kept
        assignments = np.zeros(len(kept), ASSIGNMENT)
        assignments["split"] = LEFT_OUT
        assignments["key"][kept], assignments["split"][kept] = self.keys, self.splits
        return assignments


class TableScan:
    """`scan_chunk` may run on any thread. Its results are then added in the table's order."""

    def __init__(
        self, data: Data, table: Table, splitter: Splitter, folder: Path, rare: list[str]
    ) -> None:
        self._data, self._splitter, self._rare = data, splitter, rare
        self._content_columns = _content_columns(data, table.columns)
        self.targets = [
            TargetStats(name, table.typed, name in data.match_case) for name in data.targets
        ]
        self.sample = new_sample(table)
        self.dropped_rows = DroppedRows(data)
        self.counts = np.zeros(len(SPLITS), np.int64)
        self._duplicates = DuplicateCounter(folder)
        self._moved = self._ungrouped = 0
        self._grouping = data.split.group or (None if data.split.by else data.id)
        self._training_keys: set[int] = set()

    def scan_chunk(self, raw: Chunk) -> ChunkScan:
        part = filter_rows(raw, self._data)
        chunk, targets = part.chunk, target_cells(part.chunk, self._data)
        keys = hashes = row_keys(chunk, self._content_columns)
        if self._data.id:
            keys = row_keys(chunk, [self._data.id])
            hashes = hashes + keys
        for cells in targets:
            hashes = mix(hashes) + hash_cells(cells)
        assigned = splits = self._splitter.assign(chunk, keys)
        if self._rare:
            splits = np.where(targets[0].among(self._rare), TRAIN, assigned)
        return ChunkScan(part, targets, keys, splits, hashes, int((splits != assigned).sum()))

    def add(self, scanned: ChunkScan) -> None:
        chunk, training = scanned.filtered.chunk, scanned.splits == TRAIN
        self.dropped_rows.add(scanned.filtered)
        for stats, cells in zip(self.targets, scanned.targets, strict=True):
            stats.add(cells, chunk.rows, training)
        if len(self.targets) == 1:
            self.targets[0].limit_classes(self._data.task)
        self.sample.add(chunk, scanned.keys, training)
        self.counts += np.bincount(scanned.splits, minlength=len(SPLITS))
        self._duplicates.add(scanned.hashes, scanned.splits)
        self._moved += scanned.moved
        self._ungrouped += int(chunk[self._grouping].blank.sum()) if self._grouping else 0
        if len(self._training_keys) <= _FEW_ROWS:
            self._training_keys.update(scanned.keys[training].tolist())

    def findings(self) -> Iterator[Finding]:
        yield from self.dropped_rows.findings()
        yield from self._splitter.findings
        if self._rare:
            yield counting(self._moved, rare_class_warning(self._rare))
        if self._ungrouped > 1:
            message = (
                f"The {self._ungrouped:,} rows in which {self._grouping!r} is blank all go to one "
                "split. If they do not belong together, fill it in."
            )
            yield counting(self._ungrouped, warning("rows-without-group", message))
        yield from self._duplicates.findings()
        distinct, by_content = len(self._training_keys), not (self._data.id or self._data.split.by)
        if by_content and distinct <= min(self.counts[TRAIN] / 2, _FEW_ROWS):
            yield warning(
                "repeated-rows",
                f"Training has only {distinct} different rows. Equal rows stay in one split, so "
                "it has none of the combinations that are scored. If each row is an observation "
                "of its own, name a column of ids in data.id.",
            )


def new_sample(table: Table) -> RowSample:
    return RowSample(max(SAMPLE_CELLS // len(table.columns), _MIN_SAMPLE_ROWS))


def key_columns(data: Data, columns: list[str]) -> list[str]:
    """The columns that are hashed into a row's key."""
    return [data.id] if data.id else _content_columns(data, columns)


def _content_columns(data: Data, columns: list[str]) -> list[str]:
    """The columns that identify a row. They must not depend on what other rows hold."""
    apart = (*data.targets, *data.drop, data.weight, data.split.column)
    content = [name for name in columns if name not in apart]
    return [name for name in content if name in data.types or not is_row_label(name)] or content


class DuplicateCounter:
    """Counts duplicate rows on disk. Hashes are bucketed into files, each sorted by itself."""

    def __init__(self, folder: Path) -> None:
        self._paths = [folder / f"hashes-{number}" for number in range(_HASH_FILES)]

    def add(self, hashes: Keys, splits: NDArray[np.int64]) -> None:
        tagged = np.sort(mix(hashes) & ~_SPLIT_BITS | splits.astype(np.uint64))
        bounds = np.arange(1, _HASH_FILES, dtype=np.uint64) * np.uint64(2**64 // _HASH_FILES)
        for path, part in zip(
            self._paths, np.split(tagged, tagged.searchsorted(bounds)), strict=True
        ):
            with path.open("ab") as file:
                file.write(part.data)

    def findings(self) -> Iterator[Finding]:
        repeats, copies = map(sum, zip(*parallel_map(_count_duplicates, self._paths), strict=True))
        if repeats:
            message = (
                f"Kept {counted(repeats, 'duplicate')} of other rows, equal in inputs and target. "
                "Each counts as a row of its own."
            )
            yield counting(repeats, note("duplicate-rows", message))
        if copies:
            yield copies_in_training(copies, "row")


def _count_duplicates(path: Path) -> tuple[int, int]:
    """The rows that repeat another, and the held-out rows that repeat one in training."""
    tagged = np.sort(np.fromfile(path, np.uint64))
    splits = tagged & _SPLIT_BITS
    firsts = np.flatnonzero(np.diff(tagged >> np.uint64(2), prepend=~np.uint64(0)))
    sizes = np.diff(firsts, append=len(tagged))
    in_training = np.repeat(splits[firsts] == TRAIN, sizes)
    return len(tagged) - len(firsts), int((in_training & (splits != TRAIN)).sum())
