"""A table as a source: one pass to fit the transform to training rows, and one to apply it."""

import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from stepwell.data.images.tables import unused_image_findings
from stepwell.data.parallel import parallel_map
from stepwell.data.reading.table import Chunk, open_table
from stepwell.data.shards import Rows
from stepwell.data.sources import Encoded, Progress, Sink
from stepwell.data.splitting import TEST
from stepwell.data.tables.columns import (
    column_findings,
    fit_columns,
    header_findings,
    merged_findings,
)
from stepwell.data.tables.encoding import TableEncoder
from stepwell.data.tables.filtering import filter_rows, target_cells, weights
from stepwell.data.tables.placeholders import find_placeholders, placeholder_findings
from stepwell.data.tables.scan import ASSIGNMENT, LEFT_OUT, TableScan, new_sample
from stepwell.data.tables.spelling import find_spelling, unit_findings
from stepwell.data.tables.splitters import Splitter, splitter_for
from stepwell.data.tables.targets import encode_targets, fit_values, is_classification
from stepwell.errors import InputError
from stepwell.spec import Data
from stepwell.storage.records.transform import Classes, Spelling, TableInputs, Transform, Values

Piece = tuple[Chunk, NDArray[Any]]  # rows, and the ASSIGNMENT of each
Item = TypeVar("Item")
Result = TypeVar("Result")


class TableSource:
    def __init__(self, data: Data, progress: Progress) -> None:
        self._data, self._progress = data, progress
        self._table = open_table(data)
        self._assignments = TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._assignments.close)

    def fingerprint(self) -> str:
        return self._table.fingerprint()

    def changed(self) -> bool:
        return self._table.changed()

    def fit(self) -> Classes | Values:
        data = self._data
        if set(self._table.columns) <= {*data.targets, *data.drop}:
            raise InputError("No column is left to learn from, beside the target and data.drop.")
        self._table.spelling = Spelling()
        self._table.spelling = spelling = find_spelling((c for c, _ in self._table.chunks()), data)
        parts = self._map(lambda chunk: filter_rows(chunk, data), self._table.chunks(), "splitting")
        splitter = self._splitter = splitter_for(data, (part.chunk for part in parts))
        scan = self._scan(splitter, [])
        if kept := scan.dropped_rows.with_classes_kept(scan.sample.rows()):
            self._data = kept
            return self.fit()
        classifying, first = is_classification(scan.targets, data.task), scan.targets[0]
        if classifying and first.not_in_training:
            scan = self._scan(splitter, first.not_in_training)
        splitter.require_rows(scan.counts)
        sample = scan.sample.rows()
        spelling = spelling.replace(placeholders=find_placeholders(sample, data, classifying))
        self._table.spelling, sample = spelling, replace(sample, spelling=spelling)
        inputs = TableInputs(
            columns=splitter.usable_columns(fit_columns(sample, data)),
            missing=data.missing,
            dialect=self._table.dialect,
            spelling=spelling,
        )
        target = first.classes() if classifying else fit_values(data.targets, sample)
        self._transform = Transform(inputs=inputs, target=target)
        self._levels = first.levels if classifying else None
        self._findings += first.findings(data.task) if classifying else []
        self._findings += [*unit_findings(spelling), *placeholder_findings(spelling)]
        self._findings += merged_findings(inputs.columns, sample, data)
        self._findings += unused_image_findings(sample, data)
        return target

    def encode(self, sink: Sink) -> Encoded:
        inputs = self._transform.inputs
        assert isinstance(inputs, TableInputs)
        encoder, test_sample = TableEncoder(inputs), new_sample(self._table)
        dropped = [name for name in self._data.drop if name != self._data.id]

        def encode(piece: Piece) -> tuple[Rows, NDArray[np.int64], Chunk]:
            chunk, assignments = piece
            x, weight = encoder.encode(chunk), weights(chunk, self._data)
            y = encode_targets(target_cells(chunk, self._data), self._levels)
            dependence = self._splitter.dependence(chunk)
            rows = Rows(x, y, assignments["key"], chunk.rows, weight, **dependence)
            return rows, assignments["split"], chunk

        for rows, splits, chunk in self._map(encode, self._pieces(encoder), "writing shards"):
            sink(rows, splits)
            test_sample.add(chunk, rows.key, splits == TEST)
        test_rows = test_sample.rows()
        test_rows.table = test_rows.table.drop_columns(dropped)
        findings = [*self._table.findings(), *self._findings, *header_findings(inputs, self._data)]
        findings += column_findings(inputs.columns, self._data)
        return Encoded(self._transform, [*findings, *encoder.findings()], test_rows)

    def _scan(self, splitter: Splitter, rare: list[str]) -> TableScan:
        """Also saves each row's key and split, so that the second pass need not hash again."""
        self._assignments.seek(0)
        with TemporaryDirectory(prefix="stepwell-") as folder:
            scan = TableScan(self._data, self._table, splitter, Path(folder), rare)
            for scanned in self._map(scan.scan_chunk, self._table.chunks(), "reading"):
                scan.add(scanned)
                self._assignments.write(scanned.assignments.tobytes())
            self._findings = list(scan.findings())
        scan.dropped_rows.require_rows()
        return scan

    def _pieces(self, encoder: TableEncoder) -> Iterator[tuple[Piece, float]]:
        self._assignments.seek(0)
        for block, share in self._table.chunks():
            for chunk in encoder.pieces(block):
                saved = self._assignments.read(len(chunk) * ASSIGNMENT.itemsize)
                assignments = np.frombuffer(saved, ASSIGNMENT)
                kept = np.flatnonzero(assignments["split"] != LEFT_OUT)
                usable_rows = chunk if len(kept) == len(chunk) else chunk.take(kept)
                yield (usable_rows, assignments[kept]), share

    def _map(
        self, work: Callable[[Item], Result], items: Iterable[tuple[Item, float]], activity: str
    ) -> Iterator[Result]:
        for result, share in parallel_map(lambda item: (work(item[0]), item[1]), items):
            yield result
            self._progress(activity, share)
