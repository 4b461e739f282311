"""Sampling a table's rows unencoded, and storing them so that another model can encode them."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stepwell.data.reading.chunks import Chunk
from stepwell.data.splitting import Keys, mix
from stepwell.errors import StepwellError
from stepwell.storage.records.transform import TableInputs

_FORMAT = 1


class RowSample:
    """A bounded uniform sample: the rows whose keys hash lowest, in any order or chunking."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._chunks: list[Chunk] = []
        self._keys: list[Keys] = []
        self._highest = np.iinfo(np.uint64).max

    def add(self, chunk: Chunk, keys: Keys, eligible: NDArray[np.bool_]) -> None:
        ranks = mix(keys)
        low = np.flatnonzero(eligible & (ranks <= self._highest))
        self._chunks.append(replace(chunk, numbers={}).take(low).plain())
        self._keys.append(keys[low])
        if sum(map(len, self._chunks)) > 2 * self._size:
            self.rows()
            self._highest = mix(self.keys).max()

    @property
    def keys(self) -> Keys:
        """Those of the last `rows()`."""
        return self._keys[0]

    def rows(self) -> Chunk:
        ranks = mix(keys := np.concatenate(self._keys))
        kept = np.arange(len(ranks))
        if len(ranks) > self._size:
            limit = np.partition(ranks, self._size)[self._size]
            is_kept = ranks < limit
            is_kept[np.flatnonzero(ranks == limit)[: self._size - is_kept.sum()]] = True
            kept = kept[is_kept]
        self._chunks, self._keys = [Chunk.join(self._chunks).take(kept)], [keys[kept]]
        return self._chunks[0]


def write_rows(rows: Chunk, path: Path) -> None:
    """The first column holds each row's position, whatever the others are called."""
    table = rows.table.add_column(0, "row", pa.array(rows.rows))
    table = table.replace_schema_metadata({"format": str(_FORMAT), "decimal": rows.decimal})
    options = pa.ipc.IpcWriteOptions(compression="zstd", unify_dictionaries=True)
    with pa.ipc.new_file(str(path), table.schema, options=options) as file:
        file.write_table(table)


def read_rows(path: Path, inputs: TableInputs) -> Chunk:
    """As the model with these `inputs` reads them."""
    try:
        table = pa.ipc.open_file(path.read_bytes()).read_all()
    except (OSError, pa.ArrowException) as error:
        raise StepwellError(f"{path} is damaged: {error}") from error
    about = table.schema.metadata
    if int(about[b"format"]) > _FORMAT:
        raise StepwellError(f"{path} needs the newer release that wrote it.")
    rows, decimal = np.array(table[0]), about[b"decimal"].decode()
    return Chunk(table.remove_column(0), rows, inputs.missing, decimal, inputs.spelling)
