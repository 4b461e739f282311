"""Some rows of a table, as every pass over it sees them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stepwell.data.reading.cells import Cells, as_text
from stepwell.storage.records.transform import Spelling

Numbers = NDArray[np.float64]


@dataclass
class Chunk:
    """Some rows of a table, with their positions in it, counted from 0."""

    table: pa.Table
    rows: NDArray[np.int64]
    missing: Sequence[str] = ()
    decimal: str = "."
    spelling: Spelling | None = field(default_factory=Spelling)
    # Of columns that are known to hold only plain numbers and blanks.
    numbers: dict[str, Numbers] = field(default_factory=dict)
    _cells: dict[str, Cells] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, column: str) -> Cells:
        if column not in self._cells:
            self._cells[column] = cells = self._cells_of(column, self.table[column])
            if column in self.numbers and self.is_plainly_spelt(column):
                cells.numbers, cells.blank = self.numbers[column], np.isnan(self.numbers[column])
        return self._cells[column]

    def distinct(self, column: str) -> tuple[Cells, NDArray[np.integer] | slice]:
        """Cells without repeats if the column is a dictionary, and where each row's is in them."""
        if pa.types.is_dictionary((raw := self.table[column]).type) and not raw.null_count:
            coded = raw.chunk(0) if raw.num_chunks == 1 else raw.combine_chunks()
            return self._cells_of(column, coded.dictionary), np.asarray(coded.indices, np.intp)
        return self[column], slice(None)

    def take(self, positions: NDArray[np.int64]) -> Self:
        numbers = {name: values[positions] for name, values in self.numbers.items()}
        table, rows = self.table.take(positions), self.rows[positions]
        return replace(self, table=table, rows=rows, numbers=numbers)

    def plain(self) -> Self:
        """Only the cells, and without dictionaries, which differ from chunk to chunk."""
        columns = [
            each.cast(each.type.value_type) if pa.types.is_dictionary(each.type) else each
            for each in self.table.columns
        ]
        return replace(self, table=pa.table(columns, self.table.column_names), numbers={})

    def is_plainly_spelt(self, column: str) -> bool:
        spelling = self.spelling or Spelling()
        return column not in spelling.units and column not in spelling.placeholders

    def _cells_of(self, column: str, raw: pa.Array) -> Cells:
        spelling = self.spelling or Spelling()
        missing = [*self.missing, *spelling.placeholders.get(column, ())]
        unit = spelling.units.get(column)
        return Cells(raw, missing, self.decimal, unit=unit, literal=self.spelling is None)

    @classmethod
    def join(cls, chunks: Sequence[Self]) -> Self:
        """A column that is numbers in some chunks and text in others becomes text."""
        tables, names = [chunk.table for chunk in chunks], chunks[0].table.column_names
        types = zip(*(each.schema.types for each in tables), strict=True)
        for at in (at for at, each in enumerate(types) if len(set(each)) > 1):
            tables = [each.set_column(at, names[at], as_text(each.column(at))) for each in tables]
        table = pa.concat_tables(tables)
        rows = np.concatenate([chunk.rows for chunk in chunks])
        return replace(chunks[0], table=table, rows=rows, numbers={})
