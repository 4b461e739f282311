"""Parsing files into parts, and finding the parts that the store has already."""

import base64
import hashlib
import json
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa

from stepwell.data.parallel import cores, parallel_map
from stepwell.data.parts.files import Files
from stepwell.data.reading.chunks import Chunk
from stepwell.data.reading.parts import Part
from stepwell.data.reading.table import hints_of, input_errors, open_part
from stepwell.data.sources import PREPROCESSING_VERSION, Progress
from stepwell.data.tables.parsed import Parser, limited, unused_columns, write_chunk
from stepwell.errors import InputError
from stepwell.spec import Data
from stepwell.storage import Store, in_parallel
from stepwell.storage.records.dataset import PARTS, PartRecord, Piece, part_key, piece_key

_READ_BY = {"target", "missing", "header", "sheet", "delimiter", "decimal", "encoding"}


class Parts:
    def __init__(self, data: Data, files: Files, store: Store) -> None:
        self._data, self._files, self._store = data, files, store
        self._unused = unused_columns(data)
        self._is_abandoned = threading.Event()

    def id_of(self, file: Path) -> str:
        return f"{self._outline(file)}-{self._files.fingerprint_of(file)[:32]}"

    def unread(self) -> list[Path]:
        """A guess from names and sizes, for which no file is opened."""
        known = {id.partition("-")[0] for id in self._store.children(PARTS)}
        return [file for file in self._files.listed.tables if self._outline(file) not in known]

    def of(self, files: Sequence[Path], progress: Progress) -> dict[Path, PartRecord]:
        """Only the files without a part are read."""
        found = zip(files, in_parallel(self._find, files), strict=True)
        parts = {file: part for file, part in found if part}
        sizes = {file: self._files.size_of(file) + 1 for file in files if file not in parts}
        whole, done = sum(sizes.values()), 0
        by_size = sorted(sizes, key=sizes.__getitem__)
        # A large file gets all the cores, and the others get one each.
        large = [file for file in by_size if sizes[file] * cores() > whole]
        small = by_size[: len(by_size) - len(large)]
        with closing(parallel_map(self._read, small)) as side_by_side:
            try:
                for file in by_size:
                    parts[file] = self._read(file) if file in large else next(side_by_side)
                    progress("parsing", (done := done + sizes[file]) / whole)
            except BaseException:
                self._is_abandoned.set()  # or Ctrl-C would wait for whole files
                raise
        return parts

    def _outline(self, file: Path) -> str:
        read_by = self._data.model_dump(mode="json", include=_READ_BY)
        settings = read_by, sorted(self._unused), sorted(hints_of(self._data).as_text or ())
        about = PREPROCESSING_VERSION, self._files.listed.name_of(file), self._files.size_of(file)
        return hashlib.sha256(json.dumps([*about, *settings]).encode()).hexdigest()[:16]

    def _find(self, file: Path) -> PartRecord | None:
        if part := PartRecord.find(self._store, part_key(id := self.id_of(file))):
            sizes = {entry.key: entry.size for entry in self._store.entries(f"{PARTS}/{id}")}
            if all(sizes.get(piece_key(id, each)) == each.bytes for each in part.pieces):
                return part
        return None

    def _read(self, file: Path) -> PartRecord:
        id, counts = self.id_of(file), Counter[str]()
        with self._files.at_hand(file):
            part, parse = open_part(file, hints_of(self._data)), Parser(self._data)
            chunks = self._chunks(file, part, counts)
            pieces = list(parallel_map(lambda chunk: self._keep(id, parse(chunk)), chunks))
            schema = part.schema
            is_last_used = part.columns and part.columns[-1] not in self._unused
            record = PartRecord(
                columns=part.columns,
                types=None if schema is None else base64.b64encode(schema.serialize()).decode(),
                dialect=part.dialect,
                encoding=part.content.encoding if schema is None else None,
                other_sheets=list(part.other_sheets),
                skipped=part.content.skipped,
                last_cells=sorted(part.last_cells) if is_last_used else [],
                counts=dict(+counts),
                pieces=pieces,
            )
        if self._files.has_changed(file):  # the part would pass for the file as it was
            raise InputError(f"{file} changed while it was being read. Run again.")
        self._store.write(part_key(id), record.encode())
        return record

    def _chunks(self, file: Path, part: Part, counts: Counter[str]) -> Iterator[Chunk]:
        with input_errors(file):
            for read, _ in part.read(counts) if part.columns else ():
                if self._is_abandoned.is_set():
                    raise KeyboardInterrupt
                cells, decimal = read.rename_columns(part.columns), part.dialect.decimal or "."
                yield from limited(Chunk(cells, np.arange(len(read)), self._data.missing, decimal))

    def _keep(self, id: str, chunk: Chunk) -> Piece:
        write_chunk(chunk, stream := pa.BufferOutputStream(), compression="zstd")
        data = stream.getvalue().to_pybytes()
        piece = Piece(rows=len(chunk), bytes=len(data), sha256=hashlib.sha256(data).hexdigest())
        self._store.write(piece_key(id, piece), data)
        return piece
