"""One file of a table, whatever its format."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
import pyarrow.parquet

from stepwell.charsets import code_pages_for
from stepwell.data.reading.cells import as_text
from stepwell.data.reading.compression import SourceFile
from stepwell.data.reading.names import column_names, match_case
from stepwell.spec.data import Header
from stepwell.storage.records.transform import Categorical, Dialect, TableInputs

CHUNK_CELLS = 1 << 20


@dataclass(frozen=True)
class Hints:
    """What is known of a file before it is opened. `declared` overrides what is detected."""

    missing: Sequence[str] = ()
    declared: Dialect = field(default_factory=Dialect)
    header: Header | None = None
    targets: Sequence[str] = ()
    trained: TableInputs | None = None  # in prediction, the training data resolves ambiguity
    has_spec: bool = False  # prediction has none, so its messages must not advise a setting
    as_text: Sequence[str] | None = None  # if listed, the other columns may come as numbers

    @property
    def fallback(self) -> Dialect:
        return self.trained.dialect if self.trained else Dialect()

    @property
    def names(self) -> Sequence[str]:
        """The columns that the model or the spec is known to have."""
        return [column.name for column in self.trained.columns] if self.trained else self.targets

    @property
    def code_pages(self) -> Sequence[str]:
        """What a file that is not Unicode may be in. A few rows to predict are little evidence."""
        trained = self.fallback.encoding or "utf-8"
        if known := self.declared.encoding or (None if trained.startswith("utf") else trained):
            return [known]
        columns = self.trained.features if self.trained else []
        levels = (level for c in columns if isinstance(c, Categorical) for level in c.levels)
        return code_pages_for("".join({*"".join([*(c.name for c in columns), *levels])}))


class Part:
    """One file of a table. Opening it reads its columns, and an empty file has none."""

    columns: list[str]
    schema: pa.Schema | None = None  # only for a typed format
    dialect = Dialect()
    other_sheets: Sequence[str] = ()
    last_cells: frozenset[str] = frozenset()  # the last column's values in the first rows

    def __init__(self, content: SourceFile) -> None:
        self.content = content

    def read(self, counts: Counter[str]) -> Iterator[tuple[pa.Table, float]]:
        """Yield rows with the share of the file read so far. Skipped rows are added to `counts`."""
        raise NotImplementedError


class ParquetPart(Part):
    def __init__(self, content: SourceFile, hints: Hints) -> None:
        super().__init__(content)
        self._path = content.seekable()
        saved = pyarrow.parquet.read_schema(self._path)
        self.schema = pa.schema(f.with_type(pa.string()) if _is_text(f.type) else f for f in saved)
        self.columns = match_case(column_names(self.schema.names, content.name), hints.names)

    def read(self, counts: Counter[str]) -> Iterator[tuple[pa.Table, float]]:
        with pyarrow.parquet.ParquetFile(self._path, pre_buffer=False) as file:
            done = 0
            for batch in file.iter_batches(max(1024, CHUNK_CELLS // len(self.columns))):
                done += len(batch)
                arrays = [as_text(each) if _is_text(each.type) else each for each in batch.columns]
                yield pa.table(arrays, self.columns), done / max(file.metadata.num_rows, 1)


def _is_text(kind: pa.DataType) -> bool:
    """Types to convert to strings: Hive saves text as bytes, and Arrow cannot index views."""
    return bool(pa.types.is_binary(kind) or pa.types.is_large_binary(kind)) or "_view" in str(kind)
