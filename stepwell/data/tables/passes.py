"""Going over a table several times, while its text is parsed only once."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from stepwell.data.reading.chunks import Chunk
from stepwell.data.reading.table import Table
from stepwell.data.tables.parsed import Parser, limited, read_cells, write_chunk
from stepwell.spec import Data


class Block(NamedTuple):
    """A chunk that any thread may load."""

    load: Callable[[], Chunk]
    rows: int
    share: float  # of the table, up to its end


class Spill:
    """Keeps the first pass's chunks in a folder, as long as they take under half of its room."""

    def __init__(self, table: Table, data: Data, folder: Path) -> None:
        self._table, self._folder = table, folder
        self._parse, self._reserve = Parser(data), shutil.disk_usage(folder).free / 2
        self._is_kept = not table.typed  # Parquet is as quick to read again
        self._spans: list[tuple[int, int, float]] = []

    def blocks(self, is_last_pass: bool = False) -> Iterator[Block]:
        if self._spans and self._is_kept:
            for start, rows, share in self._spans:
                yield Block(partial(self._load, start, is_last_pass), rows, share)
            return
        for start, _, _ in self._spans:
            self._path(start).unlink(missing_ok=True)
        spans = []
        for whole, share in self._table.chunks():
            for chunk in limited(whole):
                spans.append((int(chunk.rows[0]), len(chunk), share))
                yield Block(partial(self._parse_and_keep, chunk), len(chunk), share)
        self._spans = spans

    def _parse_and_keep(self, raw: Chunk) -> Chunk:
        chunk = self._parse(raw)
        if self._is_kept and not self._keep(chunk):
            self._is_kept = False
            for path in self._folder.glob("*.arrows"):
                path.unlink(missing_ok=True)
        return chunk

    def _keep(self, chunk: Chunk) -> bool:
        with suppress(OSError):  # as from a quota
            with pa.OSFile(bytes(self._path(chunk.rows[0])), "w") as file:
                write_chunk(chunk, file)
            return shutil.disk_usage(self._folder).free > self._reserve
        return False

    def _load(self, start: int, is_last_pass: bool) -> Chunk:
        """It is mapped, so text that nobody looks at is not even read."""
        file = pa.memory_map(bytes(path := self._path(start)))
        chunk = self._table.chunk_at(start, *read_cells(file))
        if is_last_pass:
            path.unlink()
        return chunk

    def _path(self, start: int) -> Path:
        return self._folder / f"{start}.arrows"
