"""The first pass over a table: each row's split, what the targets hold, and a sample to fit to."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepwell.data.reading.cells import Cells
from stepwell.data.reading.table import Chunk, Table
from stepwell.data.splitting import TRAIN, Keys, copies_in_training, hash_cells, mix, row_keys
from stepwell.data.tables.columns import is_row_label
from stepwell.data.tables.raw_rows import RowSample
from stepwell.data.tables.splitters import Splitter
from stepwell.data.tables.targets import TargetSurvey, rare_classes
from stepwell.data.tables.usable import LeftOut, Usable, target_cells, usable
from stepwell.spec import Data
from stepwell.storage.records.base import Finding, note, warning
from stepwell.storage.records.dataset import SPLITS, counting
from stepwell.text import counted

SAMPLE_CELLS = 4_000_000
_LEAST_SAMPLE_ROWS = 10_000
_FEW_ROWS = 100
LEFT_OUT = -1
PLACE = np.dtype([("key", np.uint64), ("split", np.int8)])
_FILES = 64
_SPLIT_BITS = np.uint64(0b11)


class Look(NamedTuple):
    """What a chunk shows by itself."""

    usable: Usable
    targets: list[Cells]
    keys: Keys
    splits: NDArray[np.int64]
    hashes: Keys  # of whole rows
    moved: int  # to training, for their class

    @property
    def places(self) -> NDArray[Any]:
        """A PLACE for each of the chunk's rows, usable or not."""
        kept = self.usable.kept
        places = np.full(len(kept), np.array((0, LEFT_OUT), PLACE))
        places["key"][kept], places["split"][kept] = self.keys, self.splits
        return places


class TableSurvey:
    """Any thread may `look` at a chunk. The looks are then added in the table's order."""

    def __init__(
        self, data: Data, table: Table, splitter: Splitter, folder: Path, rare: list[str]
    ) -> None:
        self._data, self._splitter, self._rare = data, splitter, rare
        self._content = _content(data, table.columns)
        self.targets = [TargetSurvey(name, table.typed) for name in data.targets]
        self.sample = sample_of(table)
        self.left_out = LeftOut(data)
        self.counts = np.zeros(len(SPLITS), np.int64)
        self._duplicates = Duplicates(folder)
        self._moved = self._nameless = 0
        self._grouping = data.split.group or (None if data.split.by else data.id)
        self._some_keys: set[int] = set()

    def look(self, whole: Chunk) -> Look:
        part = usable(whole, self._data)
        chunk, targets = part.chunk, target_cells(part.chunk, self._data)
        keys = hashes = row_keys(chunk, self._content)
        if self._data.id:
            keys = row_keys(chunk, [self._data.id])
            hashes = hashes + keys
        for cells in targets:
            hashes = mix(hashes) + hash_cells(cells)
        drawn = splits = self._splitter.place(chunk, keys)
        if self._rare:
            splits = np.where(targets[0].positions(self._rare) >= 0, TRAIN, drawn)
        return Look(part, targets, keys, splits, hashes, int((splits != drawn).sum()))

    def add(self, look: Look) -> None:
        chunk, training = look.usable.chunk, look.splits == TRAIN
        self.left_out.add(look.usable)
        for survey, cells in zip(self.targets, look.targets, strict=True):
            survey.add(cells, chunk.rows, training)
        if len(self.targets) == 1:
            self.targets[0].limit_classes(self._data.task)
        self.sample.add(chunk, look.keys, training)
        self.counts += np.bincount(look.splits, minlength=len(SPLITS))
        self._duplicates.add(look.hashes, look.splits)
        self._moved += look.moved
        self._nameless += int(chunk[self._grouping].blank.sum()) if self._grouping else 0
        if len(self._some_keys) <= _FEW_ROWS:
            self._some_keys.update(look.keys[training].tolist())

    def notices(self) -> Iterator[Finding]:
        yield from self.left_out.notices()
        yield from self._splitter.findings
        if self._rare:
            yield counting(self._moved, rare_classes(self._rare))
        if self._nameless > 1:
            message = (
                f"The {self._nameless:,} rows in which {self._grouping!r} is blank all go to one "
                "split. If they do not belong together, fill it in."
            )
            yield counting(self._nameless, warning("rows-without-group", message))
        yield from self._duplicates.notices()
        different, by_content = len(self._some_keys), not (self._data.id or self._data.split.by)
        if by_content and different <= min(self.counts[TRAIN] / 2, _FEW_ROWS):
            yield warning(
                "repeated-rows",
                f"Training has only {different} different rows. Equal rows stay in one split, so "
                "it has none of the combinations that are scored. If each row is an observation "
                "of its own, name a column of ids in data.id.",
            )


def sample_of(table: Table) -> RowSample:
    return RowSample(max(SAMPLE_CELLS // len(table.columns), _LEAST_SAMPLE_ROWS))


def key_columns(data: Data, columns: list[str]) -> list[str]:
    """Those from which a row's key is made."""
    return [data.id] if data.id else _content(data, columns)


def _content(data: Data, columns: list[str]) -> list[str]:
    """The columns that identify a row. They must not depend on what other rows hold."""
    apart = (*data.targets, *data.drop, data.weight, data.split.column)
    content = [name for name in columns if name not in apart]
    return [name for name in content if name in data.types or not is_row_label(name)] or content


class Duplicates:
    """Hashes are dealt into files by their size, so that each file can be sorted alone."""

    def __init__(self, folder: Path) -> None:
        self._paths = [folder / f"hashes-{number}" for number in range(_FILES)]

    def add(self, hashes: Keys, splits: NDArray[np.int64]) -> None:
        marked = np.sort(mix(hashes) & ~_SPLIT_BITS | splits.astype(np.uint64))
        bounds = np.arange(1, _FILES, dtype=np.uint64) * np.uint64(2**64 // _FILES)
        for path, part in zip(
            self._paths, np.split(marked, marked.searchsorted(bounds)), strict=True
        ):
            with path.open("ab") as file:
                file.write(part.data)

    def notices(self) -> Iterator[Finding]:
        repeats, copies = map(sum, zip(*map(_count, self._paths), strict=True))
        if repeats:
            message = (
                f"Kept {counted(repeats, 'duplicate')} of other rows, equal in inputs and target. "
                "Each counts as a row of its own."
            )
            yield counting(repeats, note("duplicate-rows", message))
        if copies:
            yield copies_in_training(copies, "row")


def _count(path: Path) -> tuple[int, int]:
    """The rows that repeat another, and the held-out rows that repeat one in training."""
    marked = np.sort(np.fromfile(path, np.uint64))
    splits = marked & _SPLIT_BITS
    _, firsts, sizes = np.unique(marked & ~_SPLIT_BITS, return_index=True, return_counts=True)
    in_training = np.repeat(splits[firsts] == TRAIN, sizes)
    return len(marked) - len(firsts), int((in_training & (splits != TRAIN)).sum())
