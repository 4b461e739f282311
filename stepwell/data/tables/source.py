"""A table as a source: one pass to fit the transform to training rows, and one to apply it."""

import weakref
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from stepwell.data.images.tables import unused_pictures
from stepwell.data.parallel import in_order
from stepwell.data.reading.table import Chunk, open_table
from stepwell.data.shards import Rows
from stepwell.data.sources import Encoded, Progress, Sink
from stepwell.data.splitting import TEST
from stepwell.data.tables import columns, suspects
from stepwell.data.tables.encoding import TableEncoder
from stepwell.data.tables.scan import LEFT_OUT, PLACE, TableSurvey, sample_of
from stepwell.data.tables.splitters import Splitter, splitter_for
from stepwell.data.tables.targets import encode_targets, fit_values, is_classification
from stepwell.data.tables.usable import target_cells, usable, weights
from stepwell.errors import InputError
from stepwell.spec import Data
from stepwell.storage.records.transform import Classes, TableInputs, Transform, Values

Piece = tuple[Chunk, NDArray[Any]]  # rows, and the PLACE of each
Item = TypeVar("Item")
Result = TypeVar("Result")


class TableSource:
    def __init__(self, data: Data, progress: Progress) -> None:
        self._data, self._progress = data, progress
        self._table = open_table(data)
        self._places = TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._places.close)

    def fingerprint(self) -> str:
        return self._table.fingerprint()

    def changed(self) -> bool:
        return self._table.changed()

    def survey(self) -> Classes | Values:
        data = self._data
        if set(self._table.columns) <= {*data.targets, *data.drop}:
            raise InputError("No column is left to learn from, beside the target and data.drop.")
        parts = self._each(lambda chunk: usable(chunk, data), self._table.chunks(), "splitting")
        splitter = splitter_for(data, (part.chunk for part in parts))
        survey = self._scan(splitter, [])
        classifying, first = is_classification(survey.targets, data.task), survey.targets[0]
        if classifying and first.untrained:
            survey = self._scan(splitter, first.untrained)
        splitter.require_rows(survey.counts)
        sample = survey.sample.rows()
        inputs = TableInputs(
            columns=splitter.as_inputs(columns.fit_columns(sample, data)),
            missing=data.missing,
            dialect=self._table.dialect,
        )
        target = first.classes() if classifying else fit_values(data.targets, sample)
        self._transform = Transform(inputs=inputs, target=target)
        self._levels = first.levels if classifying else None
        self._findings += first.notices(data.task) if classifying else []
        self._findings += suspects.notices(sample, self._transform)
        self._findings += unused_pictures(sample, data)
        return target

    def encode(self, sink: Sink) -> Encoded:
        inputs = self._transform.inputs
        assert isinstance(inputs, TableInputs)
        encoder, held_out = TableEncoder(inputs), sample_of(self._table)
        unwanted = [name for name in self._data.drop if name != self._data.id]

        def encode(piece: Piece) -> tuple[Rows, NDArray[np.int64], Chunk]:
            chunk, places = piece
            x, weight = encoder.encode(chunk), weights(chunk, self._data)
            y = encode_targets(target_cells(chunk, self._data), self._levels)
            return Rows(x, y, places["key"], chunk.rows, weight), places["split"], chunk

        for rows, splits, chunk in self._each(encode, self._pieces(encoder), "writing shards"):
            sink(rows, splits)
            held_out.add(chunk, rows.key, splits == TEST)
        test_rows = held_out.rows()
        test_rows.table = test_rows.table.drop_columns(unwanted)
        findings = [*self._table.notices(), *self._findings, *columns.notices(inputs.columns)]
        return Encoded(self._transform, [*findings, *encoder.findings()], test_rows)

    def _scan(self, splitter: Splitter, rare: list[str]) -> TableSurvey:
        """It notes each row's place, which spares the second pass the hashing."""
        self._places.seek(0)
        with TemporaryDirectory(prefix="stepwell-") as folder:
            survey = TableSurvey(self._data, self._table, splitter, Path(folder), rare)
            for look in self._each(survey.look, self._table.chunks(), "reading"):
                survey.add(look)
                self._places.write(look.places.tobytes())
            self._findings = list(survey.notices())
        survey.left_out.require_rows()
        return survey

    def _pieces(self, encoder: TableEncoder) -> Iterator[tuple[Piece, float]]:
        self._places.seek(0)
        for whole, share in self._table.chunks():
            for chunk in encoder.pieces(whole):
                places = np.frombuffer(self._places.read(len(chunk) * PLACE.itemsize), PLACE)
                kept = np.flatnonzero(places["split"] != LEFT_OUT)
                rest = chunk if len(kept) == len(chunk) else chunk.take(kept)
                yield (rest, places[kept]), share

    def _each(
        self, work: Callable[[Item], Result], items: Iterable[tuple[Item, float]], activity: str
    ) -> Iterator[Result]:
        for result, share in in_order(lambda item: (work(item[0]), item[1]), items):
            yield result
            self._progress(activity, share)
