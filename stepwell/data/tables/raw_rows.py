"""Sampling a table's rows unencoded, and storing them so that another model can encode them."""

from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stepwell.data.reading.table import Chunk
from stepwell.data.splitting import Keys, mix
from stepwell.errors import StepwellError

_FORMAT = 1


class RowSample:
    """A bounded uniform sample: the rows whose keys hash lowest, in any order or chunking."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._chunks: list[Chunk] = []
        self._ranks: list[Keys] = []
        self._highest = np.iinfo(np.uint64).max

    def add(self, chunk: Chunk, keys: Keys, eligible: NDArray[np.bool_]) -> None:
        ranks = mix(keys)
        low = np.flatnonzero(eligible & (ranks <= self._highest))
        self._chunks.append(chunk.take(low))
        self._ranks.append(ranks[low])
        if sum(map(len, self._chunks)) > 1.25 * self._size:
            self.rows()
            self._highest = self._ranks[0].max()

    def rows(self) -> Chunk:
        ranks = np.concatenate(self._ranks)
        kept = np.sort(np.argsort(ranks, kind="stable")[: self._size])
        self._chunks, self._ranks = [Chunk.join(self._chunks).take(kept)], [ranks[kept]]
        return self._chunks[0]


def write_rows(rows: Chunk, path: Path) -> None:
    """The first column holds each row's position, whatever the others are called."""
    table = rows.table.add_column(0, "row", pa.array(rows.rows))
    table = table.replace_schema_metadata({"format": str(_FORMAT), "decimal": rows.decimal})
    options = pa.ipc.IpcWriteOptions(compression="zstd", unify_dictionaries=True)
    with pa.ipc.new_file(str(path), table.schema, options=options) as file:
        file.write_table(table)


def read_rows(path: Path, missing: list[str]) -> Chunk:
    try:
        table = pa.ipc.open_file(path.read_bytes()).read_all()
    except (OSError, pa.ArrowException) as error:
        raise StepwellError(f"{path} is damaged: {error}") from error
    about = table.schema.metadata
    if int(about[b"format"]) > _FORMAT:
        raise StepwellError(f"{path} needs the newer release that wrote it.")
    return Chunk(table.remove_column(0), np.array(table[0]), missing, about[b"decimal"].decode())
