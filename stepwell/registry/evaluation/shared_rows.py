"""The test rows that neither the run's model nor the champion has seen, encoded for each."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stepwell.data.datasets import are_stored, prepare
from stepwell.data.epochs import Positions
from stepwell.data.keys import KeysBySplit, among, dataset_keys, learnt_keys, read_keys
from stepwell.data.reading.cells import Cells
from stepwell.data.reading.chunks import Chunk
from stepwell.data.shards import Rows, Shards
from stepwell.data.splitting import row_keys
from stepwell.data.tables.encoding import TableEncoder, numbers_of
from stepwell.data.tables.raw_rows import read_rows
from stepwell.data.tables.scan import key_columns
from stepwell.data.tables.splitters import SPLIT_COLUMN
from stepwell.errors import InputError, StepwellError
from stepwell.registry.evaluation.evaluator import IncomparableError
from stepwell.registry.evaluation.rewritten_rows import rewritten
from stepwell.spec import Data
from stepwell.storage.records.dataset import Manifest, keys_key
from stepwell.storage.records.model import VersionRecord
from stepwell.storage.records.transform import (
    Categorical,
    Classes,
    Datetime,
    ImageInputs,
    TableInputs,
    Transform,
)
from stepwell.storage.run import Run
from stepwell.text import listing

_VALUES_PER_BATCH = 1 << 19
_MAX_UNREADABLE_SHARE = 0.02


@dataclass
class SharedRows:
    test: Shards
    positions: Positions  # in the test split
    left_out: int
    manifest: Manifest  # of the champion's dataset
    reader: "_Reader"

    @property
    def is_whole_split(self) -> bool:
        return len(self.positions) == len(self.test)

    def ours(self) -> Iterator[Rows]:
        return map(self.test.rows, self._batches())

    def theirs(self) -> Iterator[Rows]:
        for batch in self._batches():
            yield self.test.rows(batch)._replace(x=self.reader.inputs(batch))

    def _batches(self) -> list[Positions]:
        values = max(self.test.inputs(self.positions[:1]).size, self.reader.width)
        step = min(max(_VALUES_PER_BATCH // values, 4), 1024)
        return np.split(self.positions, range(step, len(self.positions), step))


def shared_rows(run: Run, champion: VersionRecord) -> SharedRows:
    theirs = champion.manifest(run.store)
    if theirs is None:
        raise IncomparableError("the manifest of the champion's data is gone")
    _require_same_target(run.manifest.transform, theirs.transform)
    test = Shards(run.store, run.manifest.splits["test"])
    reader = _reader(run, theirs, test)
    learnt = read_keys(run.store, champion.seen_key)
    seen = among(reader.keys, learnt)
    seen |= among(test.keys[reader.positions], learnt_keys(run))
    if isinstance(reader, _RawRowReader):
        reader.require_readable(run.manifest.transform)
        if not theirs.settings.get("id"):
            seen[~seen] = _edited(run, theirs, learnt, reader, test, ~seen)
    if seen.all():
        raise IncomparableError("one or the other has learnt from every test row")
    return SharedRows(test, reader.positions[~seen], int(seen.sum()), theirs, reader)


def _edited(
    run: Run,
    theirs: Manifest,
    learnt: KeysBySplit,
    reader: "_RawRowReader",
    test: Shards,
    asked: NDArray[np.bool_],
) -> NDArray[np.bool_]:
    """Which of the reader's rows that are `asked` about the champion has learnt before an edit."""
    store, before = run.store, np.concatenate(list(learnt.values()))
    gone = before[~among(before, dataset_keys(store, run.manifest))]
    new = np.full(asked.sum(), len(gone) > 0)
    has_shards = bool(new.any()) and are_stored(theirs.shards, store)
    if has_shards or store.size(keys_key(theirs.id)):
        new &= ~among(reader.keys[asked], dataset_keys(store, theirs))
    if has_shards and new.any():  # without them, any new row may be an old one
        positions = reader.positions[asked][new]
        rows = SharedRows(test, positions, 0, theirs, reader).theirs()
        new[new] = rewritten(rows, gone, store, theirs)
    return new


def _require_same_target(ours: Transform, theirs: Transform) -> None:
    if ours.inputs.kind != theirs.inputs.kind:
        raise IncomparableError("one reads a table, and the other images")
    new, old = ours.target, theirs.target
    if new.task != old.task:
        raise IncomparableError("one predicts classes, and the other values")
    if ours.target_names != theirs.target_names:
        raise IncomparableError(
            f"the champion predicts {listing(theirs.target_names) or 'folders'}"
        )
    if isinstance(new, Classes) and isinstance(old, Classes) and not _same_classes(new, old):
        different = sorted({*new.labels} ^ {*old.labels}, key=str)
        raise IncomparableError(f"their classes differ, in {listing(different) or 'their order'}")


def _same_classes(new: Classes, old: Classes) -> bool:
    """A class is named by its commonest spelling, which may change as the data grows."""
    ours, theirs = ([str(label) for label in each.labels] for each in (new, old))
    codes = Cells.of(ours).keeping(ours).codes(Cells.of(theirs).keeping(theirs).text.to_pylist())
    return bool(codes.tolist() == list(range(len(theirs))))


class _ShardReader:
    """Reads inputs that need no encoding: images, or rows of the champion's own dataset."""

    def __init__(self, shards: Shards, lookup: NDArray[np.uint8] | None = None) -> None:
        self._shards, self._lookup = shards, lookup
        self.positions, self.keys = np.arange(len(shards)), shards.keys
        self.width = shards.inputs(self.positions[:1]).size

    def inputs(self, positions: Positions) -> NDArray[Any]:
        x = self._shards.inputs(positions)
        return x if self._lookup is None else self._lookup[x]


class _RawRowReader:
    """Gives raw rows the keys and the encoding of the champion's dataset."""

    def __init__(self, rows: Chunk, test: Shards, theirs: Manifest, inputs: TableInputs) -> None:
        excluded = {*theirs.transform.target_names, SPLIT_COLUMN}
        columns = [column.name for column in inputs.columns if column.name not in excluded]
        identifying = key_columns(Data.model_validate(theirs.settings), columns)
        needed = dict.fromkeys([*(column.name for column in inputs.features), *identifying])
        if absent := [name for name in needed if name not in rows.table.column_names]:
            raise IncomparableError(f"the champion needs the columns {listing(absent)}")
        self._rows, self._encoder = rows, TableEncoder(inputs)
        try:
            self._encoder.adopt_dates(rows)
        except InputError as error:
            raise IncomparableError(str(error)) from error
        self.positions = test.source_rows.searchsorted(rows.rows)
        self.keys, self.width = row_keys(self._as_keyed(), identifying), self._encoder.width

    def _as_keyed(self) -> Chunk:
        """Keys are made before placeholders are known, and dates may have been respelt since."""
        if (spelling := self._rows.spelling) is None:
            return self._rows
        now = {c.name: c.pattern for c in self._encoder.features if isinstance(c, Datetime)}
        dates = spelling.dates | now
        return replace(self._rows, spelling=spelling.replace(dates=dates, placeholders={}))

    def inputs(self, positions: Positions) -> NDArray[Any]:
        return self._encoder.encode(self._rows.take(self.positions.searchsorted(positions)))

    def require_readable(self, ours: Transform) -> None:
        """The champion reads a column that became text as blank, so a worse model might win."""
        assert isinstance(ours.inputs, TableInputs)
        kinds, lost = {column.name: column.kind for column in ours.inputs.columns}, []
        for column in self._encoder.features:
            if not isinstance(column, Categorical) and kinds.get(column.name) != column.kind:
                cells = self._rows[column.name]
                _, absent = numbers_of(column, cells)
                if (absent & ~cells.blank).mean() > _MAX_UNREADABLE_SHARE:
                    lost.append(column.name)
        if lost:
            raise IncomparableError(
                f"the champion cannot read the columns {listing(lost)}, which held numbers or dates"
            )


_Reader = _ShardReader | _RawRowReader


def _reader(run: Run, theirs: Manifest, test: Shards) -> _Reader:
    ours, inputs = run.manifest, theirs.transform.inputs
    if theirs.id == ours.id:
        return _ShardReader(test)
    if isinstance(inputs, ImageInputs):
        if theirs.settings.get("id") != ours.settings.get("id"):
            raise IncomparableError("their data.id differs, so their rows cannot be matched")
        return _image_reader(run, inputs, test)
    assert ours.test_rows is not None
    with run.store.fetched(ours.test_rows) as file:
        return _RawRowReader(read_rows(file, inputs), test, theirs, inputs)


def _image_reader(run: Run, wanted: ImageInputs, test: Shards) -> _ShardReader:
    """For another image size the source is read again, since resizing shards would blur them."""
    current = run.manifest.transform.inputs
    assert isinstance(current, ImageInputs)
    if current.channels != wanted.channels:
        raise IncomparableError("one reads grey pictures, and the other colour")
    if current.size != wanted.size:
        resized = run.spec.data.model_copy(update={"image_size": wanted.size})
        try:
            manifest, _ = prepare(resized, run.store, lambda activity, share: None)
        except (StepwellError, OSError) as error:
            raise IncomparableError(
                f"the champion's image size needs the source: {error}"
            ) from error
        if manifest.fingerprint != run.manifest.fingerprint:
            raise IncomparableError("the champion's image size needs the source, which has changed")
        test = Shards(run.store, manifest.splits["test"])
    if current.levels == wanted.levels:
        return _ShardReader(test)
    black, white = current.levels or (0, 255)
    lookup = np.interp(np.linspace(black, white, 256), wanted.levels or (0, 255), (0, 255))
    return _ShardReader(test, lookup.round().astype(np.uint8))
