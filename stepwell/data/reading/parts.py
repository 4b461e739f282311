"""One file of a table, whatever its format."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.parquet

from stepwell.data.reading.cells import as_text
from stepwell.data.reading.names import column_names, respelt
from stepwell.data.reading.unpacking import Content
from stepwell.spec.data import Header
from stepwell.storage.records.transform import Dialect, TableInputs

CHUNK_CELLS = 1 << 20


@dataclass(frozen=True)
class Hints:
    """What is known of a file before it is opened. `given` overrules the evidence in it."""

    missing: Sequence[str] = ()
    given: Dialect = field(default_factory=Dialect)
    header: Header | None = None
    targets: Sequence[str] = ()
    trained: TableInputs | None = None  # a model's data settles doubt

    @property
    def fallback(self) -> Dialect:
        return self.trained.dialect if self.trained else Dialect()


class Part:
    """Opening it reads its columns. It has none if it is empty."""

    columns: list[str]
    schema: pa.Schema | None = None  # where cells have types, and are not text
    dialect = Dialect()
    other_sheets: Sequence[str] = ()
    last_cells: frozenset[str] = frozenset()  # of the first rows

    def __init__(self, content: Content) -> None:
        self.content = content

    def read(self, counts: Counter[str]) -> Iterator[tuple[pa.Table, float]]:
        """Its rows, with the share that has been read. `counts` gets those that are left out."""
        raise NotImplementedError


class ParquetPart(Part):
    def __init__(self, content: Content, hints: Hints) -> None:
        super().__init__(content)
        self._path = content.seekable()
        saved = pyarrow.parquet.read_schema(self._path)
        self.schema = pa.schema(f.with_type(pa.string()) if _is_text(f.type) else f for f in saved)
        self.columns = respelt(column_names(self.schema.names, content.name), hints.trained)

    def read(self, counts: Counter[str]) -> Iterator[tuple[pa.Table, float]]:
        with pyarrow.parquet.ParquetFile(self._path, pre_buffer=False) as file:
            done = 0
            for batch in file.iter_batches(max(1024, CHUNK_CELLS // len(self.columns))):
                done += len(batch)
                arrays = [as_text(each) if _is_text(each.type) else each for each in batch.columns]
                yield pa.table(arrays, self.columns), done / max(file.metadata.num_rows, 1)


def _is_text(kind: pa.DataType) -> bool:
    """Hive saves text as bytes, and Arrow cannot pick rows from views, at any depth."""
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind)) or "_view" in str(kind)
