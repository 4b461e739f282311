"""Rows whose text has been parsed, and the Arrow files in which they wait for the next pass."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pyarrow as pa

from stepwell.data.reading.cells import Cells
from stepwell.data.reading.chunks import Chunk, Numbers
from stepwell.spec import Data

_MAX_ROWS = 1 << 17  # of a chunk, however short they are, since encoding widens them
_PROBE_CELLS = 100
_CELLS, _NUMBERS = "cells", "numbers"


def limited(chunk: Chunk) -> Iterator[Chunk]:
    for start in range(0, len(chunk), _MAX_ROWS):
        rows = chunk.rows[start : start + _MAX_ROWS]
        yield replace(chunk, table=chunk.table.slice(start, len(rows)), rows=rows)


def unused_columns(data: Data) -> set[str]:
    """They may be confidential, so their cells never reach the store."""
    return set(data.drop) - {*data.targets, *data.roles.values()}


class Parser:
    """Finds the numbers of a numeric column, and the distinct values of any other.

    The text stays, so a column that is later taken for something else only costs more time.
    """

    def __init__(self, data: Data) -> None:
        self._unused = unused_columns(data)
        self._is_numeric: dict[str, bool] = {}

    def __call__(self, chunk: Chunk) -> Chunk:
        columns, numbers = [], {}
        for name, column in zip(chunk.table.column_names, chunk.table.columns, strict=True):
            if name in self._unused:
                column = pa.nulls(len(chunk))
            elif column.type == pa.string() and not self._looks_numeric(name, chunk):
                column = column.dictionary_encode(null_encoding="encode")
            elif column.type == pa.string() and _holds_numbers(chunk, name):
                numbers[name] = chunk[name].numbers
            columns.append(column)
        return replace(chunk, table=pa.table(columns, chunk.table.column_names), numbers=numbers)

    def _looks_numeric(self, name: str, chunk: Chunk) -> bool:
        if name not in self._is_numeric:
            head = Cells(chunk.table[name][:_PROBE_CELLS], chunk.missing, chunk.decimal)
            self._is_numeric[name] = not head.non_numeric.any()
        return self._is_numeric[name]


def _holds_numbers(chunk: Chunk, name: str) -> bool:
    return chunk.is_plainly_spelt(name) and not chunk[name].non_numeric.any()


def write_chunk(chunk: Chunk, file: pa.NativeFile, compression: str | None = None) -> None:
    arrays: dict[str, Any] = {f"{_CELLS}/{n}": chunk.table[n] for n in chunk.table.column_names}
    arrays |= {f"{_NUMBERS}/{name}": values for name, values in chunk.numbers.items()}
    table = pa.table(arrays)
    options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
    with pa.ipc.new_stream(file, table.schema, options=options) as stream:
        stream.write_table(table)


def read_cells(file: pa.NativeFile) -> tuple[pa.Table, dict[str, Numbers]]:
    table = pa.ipc.open_stream(file, options=pa.ipc.IpcReadOptions(use_threads=False)).read_all()
    found: dict[str, dict[str, Any]] = {_CELLS: {}, _NUMBERS: {}}
    for label, column in zip(table.column_names, table.columns, strict=True):
        kind, _, name = label.partition("/")
        found[kind][name] = column if kind == _CELLS else column.to_numpy()
    return pa.table(found[_CELLS]), found[_NUMBERS]
