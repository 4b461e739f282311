"""Reading CSV and Parquet files in chunks."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from numpy.typing import NDArray

from stepwell.data.cells import Cells
from stepwell.data.dialect import detect, not_encoded_as
from stepwell.errors import InputError, counted, listing
from stepwell.records.transform import Dialect

NAMELESS = "Unnamed: "  # as pandas calls them, so that a DataFrame's names match
_BLOCK_BYTES = 4 << 20
_PARQUET_CELLS = 1 << 20
_UNKNOWN = Dialect()


@dataclass
class Chunk:
    """Some rows of a table, with their positions in it, counted from 0."""

    table: pa.Table
    rows: NDArray[np.int64]
    missing: Sequence[str] = ()
    decimal: str = "."
    _cells: dict[str, Cells] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, column: str) -> Cells:
        if column not in self._cells:
            self._cells[column] = Cells(self.table[column], self.missing, self.decimal)
        return self._cells[column]

    def take(self, positions: NDArray[np.int64]) -> Self:
        table = self.table.take(positions)
        return type(self)(table, self.rows[positions], self.missing, self.decimal)

    @classmethod
    def join(cls, chunks: Sequence[Self]) -> Self:
        table = pa.concat_tables(chunk.table for chunk in chunks)
        rows = np.concatenate([chunk.rows for chunk in chunks])
        return cls(table, rows, chunks[0].missing, chunks[0].decimal)


class Table:
    """A file whose header has been read."""

    def __init__(
        self,
        path: Path,
        missing: Sequence[str] = (),
        given: Dialect = _UNKNOWN,
        fallback: Dialect = _UNKNOWN,
    ) -> None:
        self.path = path
        self._missing = missing
        try:
            with path.open("rb") as file:
                self.is_parquet = file.read(4) == b"PAR1"
            if self.is_parquet:
                self.dialect, header = _UNKNOWN, pyarrow.parquet.read_schema(path).names
            else:
                self.dialect, header = detect(path, given, fallback)
        except (OSError, pa.ArrowException) as error:
            raise self._unreadable(error) from None
        self._width = len(header)
        self.columns = column_names(header, str(path))

    def chunks(self) -> Iterator[tuple[Chunk, float]]:
        """Each chunk, with the share of the file that has been read."""
        start = 0
        try:
            for batch, share in self._parquet() if self.is_parquet else self._csv():
                table = pa.Table.from_arrays(batch.columns, self.columns)
                rows = np.arange(start, start + len(table))
                start += len(table)
                if len(table):
                    yield Chunk(table, rows, self._missing, self.dialect.decimal or "."), share
        except (OSError, UnicodeError, pa.ArrowException) as error:
            raise self._unreadable(error) from None
        if not start:
            raise InputError(f"{self.path} is empty: it has a header but no rows.")

    def _parquet(self) -> Iterator[tuple[pa.RecordBatch, float]]:
        with pyarrow.parquet.ParquetFile(self.path, pre_buffer=False) as file:
            done = 0
            for batch in file.iter_batches(max(1024, _PARQUET_CELLS // max(self._width, 1))):
                done += len(batch)
                yield batch, done / max(file.metadata.num_rows, 1)

    def _csv(self) -> Iterator[tuple[pa.RecordBatch, float]]:
        ragged = []

        def on_ragged(row: Any) -> str:
            if not row.text.strip():
                return "skip"
            ragged.append(row)
            return "error"

        # All is read as text: a type guessed from the first block would break on a later one.
        names = [str(position) for position in range(self._width)]
        reading = pyarrow.csv.ReadOptions(
            use_threads=False,  # or rows have no numbers
            block_size=_BLOCK_BYTES,
            column_names=names,
            encoding=self.dialect.encoding,
        )
        parsing = pyarrow.csv.ParseOptions(
            delimiter=self.dialect.delimiter, newlines_in_values=True, invalid_row_handler=on_ragged
        )
        as_text = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
        blocks = self.path.stat().st_size / _BLOCK_BYTES
        last_cell = ""
        try:
            with pa.OSFile(str(self.path)) as file:
                batches = pyarrow.csv.open_csv(file, reading, parsing, as_text)
                for done, batch in enumerate(filter(len, batches), start=1):
                    last_cell = batch.columns[-1][-1].as_py()
                    yield batch[1:] if done == 1 else batch, min(done / blocks, 1)
        except pa.ArrowInvalid:
            if ragged:
                raise self._ragged(ragged[0]) from None
            raise
        self._check_closed(last_cell)

    def _check_closed(self, last_cell: str) -> None:
        """A quote that is opened in the last column would swallow the rest without an error."""
        with self.path.open("rb") as file:
            file.seek(max(self.path.stat().st_size - 256, 0))
            closed = file.read().rstrip(b"\0\r\n\t ").endswith(b'"')
        if {"\n", "\r"} & set(last_cell) and not closed:
            raise InputError(f"{self.path} has a quote in its last column that is never closed.")

    def _ragged(self, row: Any) -> InputError:
        return InputError(
            f"{self.path}: row {row.number - 1:,} below the header has "
            f"{counted(row.actual_columns, 'cell')}, but the header has {row.expected_columns:,}. "
            f"Look there for a stray quote or {self.dialect.delimiter!r}, or set data.delimiter."
        )

    def _unreadable(self, error: Exception) -> InputError:
        if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
            return not_encoded_as(self.path, self.dialect.encoding)
        if "straddl" in str(error):
            return InputError(
                f"{self.path} has a row of over 4 MB, or a quote that is never closed."
            )
        return InputError(
            f"{self.path} cannot be read: {getattr(error, 'strerror', None) or error}"
        )


def column_names(header: Sequence[object], origin: str) -> list[str]:
    names = [str(name).strip() or f"{NAMELESS}{place}" for place, name in enumerate(header)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"{origin} has several columns named {listing(repeated, 3)}. "
            "The first row must give each column a name of its own."
        )
    return names
