"""A table as a source: one pass to fit the transform to training rows, and one to apply it."""

import numpy as np
from numpy.typing import NDArray

from stepwell.data import columns
from stepwell.data.encoding import TableEncoder
from stepwell.data.shards import Rows
from stepwell.data.sources import Encoded, Progress, Sink
from stepwell.data.splitting import TRAIN, Keys, assign, mix, require_rows, row_keys
from stepwell.data.tables import Chunk, open_table
from stepwell.data.targets import TargetSurvey, fit_values, rare_classes
from stepwell.records.base import Finding, warning
from stepwell.records.transform import Classes, TableInputs, Transform, Values
from stepwell.spec import Data

SAMPLE_CELLS = 4_000_000
_LEAST_SAMPLE_ROWS = 10_000


class TableSource:
    def __init__(self, data: Data, progress: Progress) -> None:
        assert data.target is not None
        self._data, self._target, self._progress = data, data.target, progress
        self._table = open_table(data)
        # Which columns identify a row must not depend on what other rows hold.
        content = [name for name in self._table.columns if name not in (data.target, *data.drop)]
        named = [name for name in content if name in data.types or not columns.is_row_label(name)]
        self._key_columns = [data.id] if data.id else named or content
        self._kept_for_training: list[str] = []

    def fingerprint(self) -> str:
        return self._table.fingerprint()

    def changed(self) -> bool:
        return self._table.changed()

    def survey(self) -> Classes | Values:
        self._found, sample, counts = self._scan()
        classifying = self._found.task(self._data.task) == "classification"
        if classifying and self._found.untrained:
            self._kept_for_training = self._found.untrained
            self._found, sample, counts = self._scan()
        self._require_rows(counts)
        self._repeats = self._few_different_rows(sample)
        inputs = TableInputs(
            columns=columns.fit_columns(sample, self._data),
            missing=self._data.missing,
            dialect=self._table.dialect,
        )
        column = self._target
        target = self._found.classes() if classifying else fit_values(column, sample[column])
        self._transform = Transform(inputs=inputs, target=target)
        return target

    def encode(self, sink: Sink) -> Encoded:
        inputs, target = self._transform.inputs, self._transform.target
        assert isinstance(inputs, TableInputs)
        encoder = TableEncoder(inputs)
        levels = self._found.levels if isinstance(target, Classes) else None
        for whole, share in self._table.chunks():
            for chunk in encoder.pieces(whole.take(np.flatnonzero(~whole[self._target].blank))):
                cells = chunk[self._target]
                y = cells.positions(levels) if levels else cells.numbers[:, None]
                keys, splits = self._place(chunk)
                sink(Rows(encoder.encode(chunk), y, keys, chunk.rows), splits)
            self._progress("writing shards", share)
        findings = [
            *self._table.notices(),
            *self._found.notices(self._data.task),
            *([rare_classes(self._kept_for_training)] if self._kept_for_training else []),
            *self._repeats,
            *columns.notices(inputs.columns),
            *encoder.notices(),
        ]
        return Encoded(self._transform, findings)

    def _scan(self) -> tuple[TargetSurvey, Chunk, NDArray[np.int64]]:
        found = TargetSurvey(self._target, typed=self._table.typed)
        sample = _Sample(max(SAMPLE_CELLS // len(self._table.columns), _LEAST_SAMPLE_ROWS))
        counts = np.zeros(3, np.int64)
        for chunk, share in self._table.chunks():
            target = chunk[self._target]
            keys, splits = self._place(chunk)
            training = (splits == TRAIN) & ~target.blank
            found.add(target, chunk.rows, training)
            sample.add(chunk.take(np.flatnonzero(training)), keys[training])
            counts += np.bincount(splits[~target.blank], minlength=3)
            self._progress("reading", share)
        return found, sample.rows(), counts

    def _place(self, chunk: Chunk) -> tuple[Keys, NDArray[np.int64]]:
        """Each row's key and split."""
        keys = row_keys(chunk, self._key_columns)
        group = self._data.split.group
        splits = assign(row_keys(chunk, [group]) if group else keys, self._data.split)
        if self._kept_for_training:
            splits[chunk[self._target].positions(self._kept_for_training) >= 0] = TRAIN
        return keys, splits

    def _few_different_rows(self, sample: Chunk) -> list[Finding]:
        different = len(np.unique(row_keys(sample, self._key_columns)))
        if self._data.id or self._data.split.group or different > min(len(sample) / 2, 100):
            return []
        message = (
            f"Training has only {different} different rows. Equal rows stay in one split, so it "
            "has none of the combinations that are scored. If each row is an observation of its "
            "own, name a column of ids in data.id."
        )
        return [warning("repeated-rows", message)]

    def _require_rows(self, counts: NDArray[np.int64]) -> None:
        if self._data.split.group:
            cure = "Whole groups go to one split. Add groups, or change data.split.seed."
            require_rows(counts, "groups of rows", cure)
        cure = "Add rows or, since equal rows stay together, name a column of ids in data.id."
        require_rows(counts, "rows", cure)


class _Sample:
    """A uniform sample of bounded size: the rows whose keys hash lowest, in any file order."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._chunks: list[Chunk] = []
        self._ranks: list[Keys] = []

    def add(self, chunk: Chunk, keys: Keys) -> None:
        self._chunks.append(chunk)
        self._ranks.append(mix(keys))
        if sum(map(len, self._chunks)) > 2 * self._size:
            self.rows()

    def rows(self) -> Chunk:
        ranks = np.concatenate(self._ranks)
        kept = np.sort(np.argsort(ranks, kind="stable")[: self._size])
        self._chunks, self._ranks = [Chunk.join(self._chunks).take(kept)], [ranks[kept]]
        return self._chunks[0]
