"""Reading a table from its parts, as if from its files."""

import base64
import hashlib
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import pyarrow as pa

from stepwell.data.parts.files import Files
from stepwell.data.parts.keeping import Parts
from stepwell.data.reading.chunks import Chunk
from stepwell.data.reading.compression import SourceFile
from stepwell.data.reading.parts import Part
from stepwell.data.reading.table import Table, hints_of, input_errors
from stepwell.data.sources import Progress
from stepwell.data.tables.parsed import read_cells, unused_columns
from stepwell.data.tables.passes import Block
from stepwell.errors import StorageError
from stepwell.spec import Data
from stepwell.storage import Store
from stepwell.storage.records.dataset import PARTS, PartRecord, Piece, piece_key


class JoinedTable(Table):
    def __init__(self, data: Data, files: Files, store: Store, progress: Progress) -> None:
        parts, self._store, self._unused = Parts(data, files, store), store, unused_columns(data)
        self._records = parts.of(files.listed.tables, progress)
        self.part_ids = {file: parts.id_of(file) for file in files.listed.tables}
        opened = {file: _KeptPart(file, self._records[file]) for file in files.listed.tables}
        super().__init__(files.source, hints_of(data), (files.listed, opened))
        self._rows = sum(piece.rows for each in self._records.values() for piece in each.pieces)
        self._require_rows(self._rows)
        self._of_joining: dict[int, Counter[str]] = {}  # by a block's first row

    def blocks(self, is_last_pass: bool = False) -> Iterator[Block]:
        end = 0
        for file in self._parts:
            for piece in self._records[file].pieces:
                load = partial(self._load, file, piece, end)
                yield Block(load, piece.rows, (end := end + piece.rows) / self._rows)

    def chunks(self) -> Iterator[tuple[Chunk, float]]:
        return ((block.load(), block.share) for block in self.blocks())

    def counts(self) -> Counter[str]:
        of_parts = (Counter(record.counts) for record in self._records.values())
        return sum([*of_parts, *self._of_joining.values()], Counter())

    def _load(self, file: Path, piece: Piece, start: int) -> Chunk:
        cells, numbers = read_cells(pa.BufferReader(self._verified(self.part_ids[file], piece)))
        part = self._parts[file]
        is_converted = part in self._with_full_stops or bool(self._types)
        if is_converted or (part.dialect.decimal or ".") != self.decimal:
            cells, numbers = self.chunk_at(start, cells, {}).plain().table, {}
        self._of_joining[start] = counts = Counter[str]()
        with input_errors(file):
            cells = self._aligned(cells, file, counts)
        for name in self._unused.intersection(self.columns):  # a folder's name may have added it
            cells = cells.set_column(self.columns.index(name), name, pa.nulls(len(cells)))
        return self.chunk_at(start, cells, numbers)

    def _verified(self, part: str, piece: Piece) -> bytes:
        for _ in range(2):  # the fault may lie on the way, and not in the store
            data = self._store.read(key := piece_key(part, piece)) or b""
            if hashlib.sha256(data).hexdigest() == piece.sha256:
                return data
        self._store.remove(f"{PARTS}/{part}")
        raise StorageError(f"{self._store.uri(key)} was damaged, and has been removed. Run again.")


class _KeptPart(Part):
    """What was found out about a file when it was opened."""

    def __init__(self, file: Path, record: PartRecord) -> None:
        super().__init__(_Unopened(file, record))
        self.columns, self.dialect = record.columns, record.dialect
        self.other_sheets, self.last_cells = record.other_sheets, frozenset(record.last_cells)
        if record.types:
            self.schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(record.types)))


class _Unopened(SourceFile):
    def __init__(self, file: Path, record: PartRecord) -> None:
        self.name, self.skipped, self.encoding = str(file), record.skipped, record.encoding or ""
