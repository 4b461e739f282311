"""Reading CSV and Parquet files in chunks."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet
from numpy.typing import NDArray

from stepwell.data.cells import Cells
from stepwell.data.csv_blocks import read_blocks
from stepwell.data.dialect import detect, not_encoded_as
from stepwell.errors import InputError
from stepwell.records.base import Finding
from stepwell.records.transform import Dialect, TableInputs
from stepwell.spec import Data
from stepwell.storage.files import sha256_of
from stepwell.text import listing

NAMELESS = "Unnamed: "  # as pandas calls them, so that a DataFrame's names match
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
        trained: TableInputs | None = None,
    ) -> None:
        self.path = path
        self._missing = missing
        try:
            self._opened_as = self._stamp()
            with path.open("rb") as file:
                self.typed = file.read(4) == b"PAR1"
            if self.typed:
                self.dialect, header = _UNKNOWN, pyarrow.parquet.read_schema(path).names
            else:
                self.dialect, header = detect(path, given, trained)
        except (OSError, pa.ArrowException) as error:
            raise self._unreadable(error) from None
        self._width = len(header)
        self.columns = column_names(header, str(path))

    def fingerprint(self) -> str:
        return sha256_of(self.path)

    def changed(self) -> bool:
        return self._stamp() != self._opened_as

    def notices(self) -> list[Finding]:
        """What the last whole pass over the chunks left out or assumed."""
        return []

    def _stamp(self) -> tuple[int, int]:
        status = self.path.stat()
        return status.st_size, status.st_mtime_ns

    def chunks(self) -> Iterator[tuple[Chunk, float]]:
        """Each chunk, with the share of the file that has been read."""
        start = 0
        csv = read_blocks(self.path, self.dialect, self._width)
        try:
            for batch, share in self._parquet() if self.typed else csv:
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

    def _unreadable(self, error: Exception) -> InputError:
        if isinstance(error, UnicodeError):
            return not_encoded_as(self.path, self.dialect.encoding)
        reason = getattr(error, "strerror", None) or error
        return InputError(f"{self.path} cannot be read: {reason}")


def open_table(data: Data) -> Table:
    given = Dialect(delimiter=data.delimiter, decimal=data.decimal, encoding=data.encoding)
    return Table(Path(data.source), data.missing, given)


def column_names(header: Sequence[object], origin: str) -> list[str]:
    names = [str(name).strip() or f"{NAMELESS}{place}" for place, name in enumerate(header)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"{origin} has several columns named {listing(repeated, 3)}. "
            "The first row must give each column a name of its own."
        )
    return names
