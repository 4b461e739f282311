"""A table as a source: one pass to fit the transform to training rows, and one to apply it."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from stepwell.data import columns
from stepwell.data.encoding import TableEncoder
from stepwell.data.sampling import RowSample
from stepwell.data.shards import Rows
from stepwell.data.sources import Encoded, Progress, Sink
from stepwell.data.splitters import splitter_for
from stepwell.data.splitting import TRAIN, Keys, row_keys
from stepwell.data.tables import Chunk, open_table
from stepwell.data.targets import TargetSurvey, fit_values, rare_classes
from stepwell.data.usable import LeftOut, usable, weights
from stepwell.records.base import Finding, warning
from stepwell.records.transform import Classes, TableInputs, Transform, Values
from stepwell.spec import Data

SAMPLE_CELLS = 4_000_000
_LEAST_SAMPLE_ROWS = 10_000


class TableSource:
    def __init__(self, data: Data, progress: Progress) -> None:
        self._data, self._progress = data, progress
        self._table = open_table(data)
        # Which columns identify a row must not depend on what other rows hold.
        apart = (*data.targets, *data.drop, data.weight, data.split.column)
        content = [name for name in self._table.columns if name not in apart]
        named = [name for name in content if name in data.types or not columns.is_row_label(name)]
        self._key_columns = [data.id] if data.id else named or content
        self._kept_for_training: list[str] = []

    def fingerprint(self) -> str:
        return self._table.fingerprint()

    def changed(self) -> bool:
        return self._table.changed()

    def survey(self) -> Classes | Values:
        data = self._data
        chunks = (usable(chunk, data).chunk for chunk in self._chunks("splitting"))
        self._splitter = splitter_for(data, chunks)
        sample, counts = self._scan()
        found = self._found[0]
        if len(self._found) > 1:
            for each in self._found:
                each.require_values()
        classifying = len(self._found) == 1 and found.task(data.task) == "classification"
        if classifying and found.untrained:
            self._kept_for_training = found.untrained
            sample, counts = self._scan()
        self._splitter.require_rows(counts)
        self._repeats = self._few_different_rows(sample)
        inputs = TableInputs(
            columns=columns.fit_columns(sample, data),
            missing=data.missing,
            dialect=self._table.dialect,
        )
        target = found.classes() if classifying else fit_values(data.targets, sample)
        self._transform = Transform(inputs=inputs, target=target)
        return target

    def encode(self, sink: Sink) -> Encoded:
        inputs, target = self._transform.inputs, self._transform.target
        assert isinstance(inputs, TableInputs)
        encoder = TableEncoder(inputs)
        levels = self._found[0].levels if isinstance(target, Classes) else None
        for whole in self._chunks("writing shards"):
            for chunk in encoder.pieces(usable(whole, self._data).chunk):
                cells = [chunk[name] for name in self._data.targets]
                y = (
                    cells[0].positions(levels)
                    if levels
                    else np.stack([c.numbers for c in cells], 1)
                )
                keys, splits = self._place(chunk)
                weight = weights(chunk, self._data)
                sink(Rows(encoder.encode(chunk), y, keys, chunk.rows, weight), splits)
        findings = [
            *self._table.notices(),
            *self._left_out.notices(),
            *(self._found[0].notices(self._data.task) if levels else []),
            *self._splitter.findings,
            *([rare_classes(self._kept_for_training)] if self._kept_for_training else []),
            *self._repeats,
            *columns.notices(inputs.columns),
            *encoder.notices(),
        ]
        return Encoded(self._transform, findings)

    def _chunks(self, activity: str) -> Iterator[Chunk]:
        for chunk, share in self._table.chunks():
            yield chunk
            self._progress(activity, share)

    def _scan(self) -> tuple[Chunk, NDArray[np.int64]]:
        self._left_out = LeftOut(self._data)
        self._found = [TargetSurvey(name, self._table.typed) for name in self._data.targets]
        sample = RowSample(max(SAMPLE_CELLS // len(self._table.columns), _LEAST_SAMPLE_ROWS))
        counts = np.zeros(3, np.int64)
        for whole in self._chunks("reading"):
            self._left_out.add(part := usable(whole, self._data))
            chunk = part.chunk
            keys, splits = self._place(chunk)
            training = splits == TRAIN
            for found in self._found:
                found.add(chunk[found.column], chunk.rows, training)
            sample.add(chunk.take(np.flatnonzero(training)), keys[training])
            counts += np.bincount(splits, minlength=3)
        self._left_out.require_rows()
        return sample.rows(), counts

    def _place(self, chunk: Chunk) -> tuple[Keys, NDArray[np.int64]]:
        """Each row's key and split."""
        keys = row_keys(chunk, self._key_columns)
        splits = self._splitter.place(chunk, keys)
        if self._kept_for_training:
            splits[chunk[self._data.targets[0]].positions(self._kept_for_training) >= 0] = TRAIN
        return keys, splits

    def _few_different_rows(self, sample: Chunk) -> list[Finding]:
        if self._data.id or self._data.split.by:
            return []
        different = len(np.unique(row_keys(sample, self._key_columns)))
        if different > min(len(sample) / 2, 100):
            return []
        message = (
            f"Training has only {different} different rows. Equal rows stay in one split, so it "
            "has none of the combinations that are scored. If each row is an observation of its "
            "own, name a column of ids in data.id."
        )
        return [warning("repeated-rows", message)]
