"""A file of arrays as a source. It delegates to the table source or the image source."""

from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from stepwell.data.arrays.files import Array, as_indices, is_one_hot, numbered, to_tables
from stepwell.data.arrays.images import ArrayImages, as_table, image_shape
from stepwell.data.arrays.roles import Layout, infer_layout
from stepwell.data.images.source import ImageSource, TableLabels
from stepwell.data.reading.cells import Cells, widened
from stepwell.data.reading.chunks import Chunk
from stepwell.data.reading.names import check_column_count
from stepwell.data.reading.table import open_table
from stepwell.data.sources import Encoded, Fitted, Progress, Sink
from stepwell.data.splitting import TRAIN
from stepwell.data.tables.source import TableSource
from stepwell.data.tables.splitters import SPLIT_COLUMN
from stepwell.data.tables.targets import numbered_classes
from stepwell.errors import InputError
from stepwell.spec import Data
from stepwell.storage.records.base import Finding, note
from stepwell.storage.records.dataset import SPLITS, counting
from stepwell.storage.records.transform import Dialect, TableInputs

_FEWER = "Save fewer values for each example."


class ArraySource:
    def __init__(self, data: Data, progress: Progress, scratch: Path) -> None:
        """`scratch` is a Parquet file to write, if the arrays are a table."""
        self._layout = layout = infer_layout(data)
        require_format(layout, data)
        self._data, self._progress, self._findings = data, progress, layout.findings
        self._encoding = data.encoding
        labels = self._labels()
        is_images = data.holds == "images"
        self._inner = self._as_images(labels) if is_images else self._as_table(labels, scratch)

    def fit(self, scratch: Path) -> Fitted:
        return self._inner.fit(scratch)

    def encode(self, sink: Sink) -> Encoded:
        transform, findings, test_rows, _ = self._inner.encode(sink)
        if isinstance(transform.inputs, TableInputs):
            arrays, dialect = self._layout.inputs, Dialect(encoding=self._encoding)
            matrix = None if input_names(self._layout) == arrays else arrays[0]
            inputs = transform.inputs.model_copy(update={"array": matrix, "dialect": dialect})
            transform = transform.model_copy(update={"inputs": inputs})
        return Encoded(transform, [*self._findings, *map(self._reworded, findings)], test_rows)

    def _reworded(self, finding: Finding) -> Finding:
        """Reword a finding that names the internal split column, which the user never saw."""
        if finding.code != "split-added" or len(self._layout.parts) == 1:
            return finding
        [taken] = (name for at, name in enumerate(SPLITS) if at not in self._layout.parts)
        message = f"The {taken} split is taken from the training arrays."
        return finding.model_copy(update={"message": message})

    def _labels(self) -> pa.Table:
        """All columns but the inputs. The settings are updated to refer to them."""
        layout = self._layout
        columns: dict[str, Any] = {}
        for role in layout.targets:
            columns |= self._columns(role, self._targets(role))
        self._override(target=list(columns) if len(columns) > 1 else next(iter(columns)))
        for name, role in layout.others.items():
            if (first := self._arrays_of(role)[0]).width != 1:
                raise InputError(f"{first} should have one value for each example.")
            columns |= self._columns(name, self._arrays_of(role))
        if len(layout.parts) > 1:
            sizes = [array.shape[0] for array in self._arrays_of(layout.inputs[0])]
            columns[SPLIT_COLUMN] = pa.array(SPLITS).take(np.repeat(list(layout.parts), sizes))
            self._override(split=self._data.split.model_copy(update={"column": SPLIT_COLUMN}))
        return pa.table(columns)

    def _targets(self, role: str) -> list[Array]:
        arrays = self._arrays_of(role)
        if len(arrays[0].shape) > 2 and arrays[0].width > 1:
            raise InputError(
                f"data.target: {arrays[0]} should have a class or a few values for each example."
            )
        if self._data.task == "regression" or not all(map(is_one_hot, arrays)):
            if self._data.task == "classification" and arrays[0].width > 1:
                raise InputError(
                    f"data.task: {arrays[0]} is not one-hot, so it can only be a regression."
                )
            return arrays
        self._override(task="classification")
        message = f"{role!r} is one-hot. The classes are the numbers of its columns, from 0."
        self._findings.append(counting(arrays[0].shape[1], note("one-hot-target", message)))
        return list(map(as_indices, arrays))

    def _columns(self, name: str, arrays: list[Array]) -> dict[str, Any]:
        width = arrays[0].width
        check_column_count(width, repr(name), _FEWER)
        names = numbered(width, name) if width > 1 else [name]
        parts = [t for array in arrays for t in to_tables([array], names, self._data.encoding)]
        schema = _concat((part.slice(0, 0) for part in parts), arrays).schema
        alike = (pa.table(_as_types(part, schema, self._data.missing), names) for part in parts)
        return dict(zip(names, pa.concat_tables(alike).columns, strict=True))

    def _as_images(self, table: pa.Table) -> ImageSource:
        data = self._data
        labels = TableLabels(Chunk(table, np.arange(len(table)), data.missing), data, typed=True)
        arrays = self._arrays_of(self._layout.inputs[0])
        images = ArrayImages(arrays, labels.chunk.rows, data.image_size, self._progress)
        return ImageSource(images, labels, self._progress, self._layout.inputs[0])

    def _as_table(self, labels: pa.Table, scratch: Path) -> TableSource:
        cells = Cells(labels[self._data.targets[0]], self._data.missing)
        if inferred := numbered_classes(self._data, cells):
            self._override(task="classification")
            self._findings.append(inferred)
        self._write(labels, scratch)
        self._override(source=str(scratch), format="table", encoding=None)
        return TableSource(self._data, open_table(self._data), self._progress)

    def _write(self, labels: pa.Table, path: Path) -> None:
        inputs, parts = self._layout.inputs, self._layout.parts.values()
        names = input_names(self._layout)
        read = partial(to_tables, names=names, encoding=self._data.encoding)
        if twice := set(names) & set(labels.column_names):
            raise InputError(
                f"The array {min(twice)!r} has the name of an input's column. Rename it."
            )
        arrays = [[part[role] for role in inputs] for part in parts]
        heads = (next(read(each)).slice(0, 0) for each in arrays)
        schema = _concat(heads, [each[0] for each in arrays]).schema
        whole, done = pa.schema([*schema, *labels.schema]), 0
        plain = {"compression": None, "use_dictionary": False, "write_statistics": False}
        with pyarrow.parquet.ParquetWriter(path, whole, **plain) as file:
            for table in (table for each in arrays for table in read(each)):
                columns = _as_types(table, schema, self._data.missing)
                columns += labels.slice(done, len(table)).columns
                file.write_table(pa.table(columns, schema=whole))
                self._progress("converting", (done := done + len(table)) / len(labels))

    def _arrays_of(self, role: str) -> list[Array]:
        return [part[role] for part in self._layout.parts.values()]

    def _override(self, **keys: Any) -> None:
        self._data = self._data.model_copy(update=keys)


def require_format(layout: Layout, data: Data) -> None:
    """Check that the arrays suit the spec's format. Any shape may be read as a table."""
    inputs = layout.parts[TRAIN][layout.inputs[0]]
    if data.holds != layout.holds and data.format != "table":
        raise InputError(f"data.format: should be {layout.holds}, as {inputs} in {data.source} is.")
    if data.holds == "images":
        image_shape(inputs, as_table(inputs))
    elif not (names := input_names(layout)):
        raise InputError(f"data.inputs: {inputs} in {data.source} has no columns.")
    elif unknown := [name for name in (*data.drop, *data.types) if name not in names]:
        raise InputError(
            f"{data.source} has no column {unknown[0]!r}, which data.drop or data.types names. "
            f"They go from {names[0]!r} to {names[-1]!r}."
        )


def input_names(layout: Layout) -> list[str]:
    first = layout.parts[TRAIN][layout.inputs[0]]
    if len(first.shape) == 1 or len(layout.inputs) > 1:
        return layout.inputs
    check_column_count(first.width, repr(layout.inputs[0]), _FEWER)
    return numbered(first.width)


def _as_types(table: pa.Table, schema: pa.Schema, missing: list[str]) -> list[pa.Array]:
    return [widened(*pair, missing) for pair in zip(table.columns, schema.types, strict=True)]


def _concat(tables: Iterable[pa.Table], arrays: list[Array]) -> pa.Table:
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except pa.ArrowException:
        kinds = ", ".join(f"{array} of {array.dtype}" for array in arrays)
        raise InputError(f"These should all be numbers, or all text: {kinds}.") from None
