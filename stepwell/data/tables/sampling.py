"""A uniform sample of a table's rows, of bounded size."""

import numpy as np
from numpy.typing import NDArray

from stepwell.data.reading.table import Chunk
from stepwell.data.splitting import Keys, mix


class RowSample:
    """The rows whose keys hash lowest, however the table is ordered or cut into chunks."""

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
