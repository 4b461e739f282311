"""A table as a source: one pass to fit the transform to training rows, and one to apply it."""

import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from stepwell.data.images.tables import unused_image_findings
from stepwell.data.leaks import LeakDetector
from stepwell.data.parallel import cached, parallel_map
from stepwell.data.parts.joined import JoinedTable
from stepwell.data.reading.chunks import Chunk
from stepwell.data.reading.table import Table
from stepwell.data.shards import Rows
from stepwell.data.sources import Encoded, Fitted, Progress, Sink, by_split
from stepwell.data.splitting import TEST, Keys
from stepwell.data.tables.columns import (
    column_findings,
    fit_columns,
    header_findings,
    merged_findings,
)
from stepwell.data.tables.encoding import TableEncoder
from stepwell.data.tables.filtering import filter_rows, target_cells, weights
from stepwell.data.tables.passes import Block, Spill
from stepwell.data.tables.placeholders import find_placeholders, placeholder_findings
from stepwell.data.tables.scan import ASSIGNMENT, LEFT_OUT, TableScan, new_sample
from stepwell.data.tables.spelling import find_spelling
from stepwell.data.tables.splitters import Splitter, splitter_for
from stepwell.data.tables.targets import encode_targets, fit_values, is_classification
from stepwell.data.tables.units import require_no_other_unit, require_units_known, unit_findings
from stepwell.errors import InputError
from stepwell.spec import Data
from stepwell.storage.records.base import Finding
from stepwell.storage.records.transform import Spelling, TableInputs, Transform

Assignments = NDArray[Any]  # the ASSIGNMENT of each row
Result = TypeVar("Result")
_LEAK_ROWS = 2000


class TableSource:
    def __init__(self, data: Data, table: Table, progress: Progress) -> None:
        self._data, self._progress = data, progress
        self._table = table
        self._assignments = TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._assignments.close)

    def fingerprint(self) -> str:
        with ThreadPoolExecutor(1) as beside:  # hashing leaves the other cores idle
            beside.submit(lambda: self._spelling)
            return self._table.fingerprint()

    def changed(self) -> bool:
        return self._table.changed()

    def fit(self, scratch: Path) -> Fitted:
        table, self._scratch = self._table, scratch
        self._passes = (
            table if isinstance(table, JoinedTable) else Spill(table, self._data, scratch)
        )
        return self._fit({})

    def _fit(self, in_targets: dict[str, list[str]]) -> Fitted:
        """`in_targets` has their placeholders, whose rows are left out."""
        data = self._data
        if set(self._table.columns) <= {*data.targets, *data.drop}:
            raise InputError("No column is left to learn from, beside the target and data.drop.")
        self._table.spelling = spelling = self._spelling.replace(placeholders=in_targets)
        parts = self._map(lambda chunk: filter_rows(chunk, data), "splitting")
        splitter = self._splitter = splitter_for(data, (part.chunk for part in parts))
        scan = self._scan(splitter, [])
        if kept := scan.dropped_rows.with_classes_kept(scan.sample.rows()):
            self._data = kept
            return self._fit(in_targets)
        classifying, first = is_classification(scan.targets, data.task), scan.targets[0]
        if classifying and first.not_in_training:
            scan = self._scan(splitter, first.not_in_training)
        splitter.require_rows(scan.counts)
        sample = scan.sample.rows()
        require_units_known(sample, data)
        if placeholders := find_placeholders(sample, data, classifying):
            if found := {t: placeholders[t] for t in data.targets if t in placeholders}:
                return self._fit(in_targets | {t: in_targets.get(t, []) + found[t] for t in found})
            placeholders = in_targets | placeholders
            self._table.spelling = spelling = spelling.replace(placeholders=placeholders)
            sample = replace(sample, spelling=spelling)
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
        self._leaks = self._find_leaks(sample, scan.sample.keys, inputs)
        return Fitted(target, scan.counts.tolist(), inputs.widths)

    def encode(self, sink: Sink) -> Encoded:
        inputs = self._transform.inputs
        assert isinstance(inputs, TableInputs)
        encoder, test_sample = TableEncoder(inputs), new_sample(self._table)
        dropped = [name for name in self._data.drop if name != self._data.id]
        for splits, chunk, assignments, share in parallel_map(
            lambda each: self._encoded(encoder, *each), self._assigned_blocks()
        ):
            sink(splits)
            test_sample.add(chunk, assignments["key"], assignments["split"] == TEST)
            self._progress("writing shards", share)
        test_rows = test_sample.rows()
        test_rows.table = test_rows.table.drop_columns(dropped)
        findings = [*self._table.findings(), *self._findings, *header_findings(inputs, self._data)]
        findings += column_findings(inputs.columns, self._data)
        findings += [*encoder.findings(), *self._leaks]
        parts = self._table.part_ids.values() if isinstance(self._table, JoinedTable) else ()
        return Encoded(self._transform, findings, test_rows, list(parts))

    @cached
    def _spelling(self) -> Spelling:
        return find_spelling((chunk for chunk, _ in self._table.chunks()), self._data)

    def _find_leaks(self, sample: Chunk, keys: Keys, inputs: TableInputs) -> list[Finding]:
        encoder, detector = TableEncoder(inputs), LeakDetector()
        lowest = np.sort(np.unique(keys, return_index=True)[1][:_LEAK_ROWS])
        for piece in encoder.pieces(sample.take(lowest)):
            y = encode_targets(target_cells(piece, self._data), self._levels)
            own_keys = keys[sample.rows.searchsorted(piece.rows)]
            detector.add(Rows(encoder.encode(piece), y, own_keys, piece.rows))
        return list(detector.findings(self._transform))

    def _scan(self, splitter: Splitter, rare: list[str]) -> TableScan:
        """Also saves each row's key and split, so that the second pass need not hash again."""
        self._assignments.seek(0)
        with TemporaryDirectory(dir=self._scratch) as folder:
            scan = TableScan(self._data, self._table, splitter, Path(folder), rare)
            for scanned in self._map(scan.scan_chunk, "reading"):
                scan.add(scanned)
                self._assignments.write(scanned.assignments.tobytes())
            self._findings = list(scan.findings())
        scan.dropped_rows.require_rows()
        return scan

    def _assigned_blocks(self) -> Iterator[tuple[Block, Assignments]]:
        self._assignments.seek(0)
        for block in self._passes.blocks(is_last_pass=True):
            saved = self._assignments.read(block.rows * ASSIGNMENT.itemsize)
            yield block, np.frombuffer(saved, ASSIGNMENT)

    def _encoded(
        self, encoder: TableEncoder, block: Block, assignments: Assignments
    ) -> tuple[list[Rows], Chunk, Assignments, float]:
        chunk, kept = block.load(), np.flatnonzero(assignments["split"] != LEFT_OUT)
        if len(kept) < len(chunk):
            chunk, assignments = chunk.take(kept), assignments[kept]
        numbers, codes = encoder.numbers_and_codes(chunk)
        require_no_other_unit(chunk, encoder.with_stray_words())
        y = encode_targets(target_cells(chunk, self._data), self._levels)
        key, weight = assignments["key"], weights(chunk, self._data)
        dependence = self._splitter.dependence(chunk)
        rows = Rows(numbers, y, key, chunk.rows, weight, codes=codes, **dependence)
        return by_split(rows, assignments["split"]), chunk, assignments, block.share

    def _map(self, work: Callable[[Chunk], Result], activity: str) -> Iterator[Result]:
        blocks = self._passes.blocks()
        for result, share in parallel_map(lambda each: (work(each.load()), each.share), blocks):
            yield result
            self._progress(activity, share)
