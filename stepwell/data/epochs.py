"""The order of an epoch's rows, for data that fits the page cache and for data that may not.

The order depends only on the data's size and the generator, never on the machine. A checkpoint must
resume anywhere, and the processes of a distributed training must agree.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

import numpy as np
from numpy.typing import NDArray

Positions = NDArray[np.int64]
CACHED_BYTES = 1 << 30
WINDOW_BYTES = 256 << 20
BLOCK_BYTES = 256 << 10


def is_large(size: int) -> bool:
    return size > CACHED_BYTES


def rebatch(orders: Iterable[Positions], sizes: Iterable[int]) -> Iterator[Positions]:
    """Cut a stream of row orders into batches of these sizes."""
    orders, order = iter(orders), np.empty(0, np.int64)
    for size in sizes:
        while len(order) < size:
            order = np.concatenate([order, next(orders)]) if len(order) else next(orders)
        yield order[:size]
        order = order[size:]


class BlockShuffle:
    """Assigns contiguous blocks of rows to windows, and shuffles the rows within each window.

    Each window draws its blocks from all through the split, so it has the classes in their overall
    shares even if the rows are sorted by class.
    """

    def __init__(self, rows: int, size: int, rng: np.random.Generator) -> None:
        self._rows, self._rng = rows, rng
        self._block = max(rows * BLOCK_BYTES // size, 1)
        blocks = math.ceil(rows / self._block)
        windows = min(math.ceil(size / WINDOW_BYTES), blocks)
        strata = np.arange(math.ceil(blocks / windows) * windows).reshape(-1, windows)
        assigned = rng.permuted(strata * self._block, axis=1).T
        self._windows = [starts[starts < rows] for starts in assigned]

    def batches(
        self, sizes: Iterable[int], skip: int, read_ahead: Callable[[int, int], None]
    ) -> Iterator[Positions]:
        """Yield batches, and prefetch the next window at the pace at which this one is used."""
        starts, ahead = np.concatenate(self._windows), max(map(len, self._windows)) + 1
        batches = rebatch(map(self._shuffle, self._windows), sizes)
        used, read = sum(map(len, islice(batches, skip))), 0
        for batch in batches:
            read = max(read, used // self._block - ahead)
            used += len(batch)
            for start in starts[read : used // self._block + ahead].tolist():
                read_ahead(start, min(start + self._block, self._rows))
                read += 1
            yield batch

    def _shuffle(self, starts: Positions) -> Positions:
        rows = (starts[:, None] + np.arange(self._block)).ravel()
        return self._rng.permutation(rows[rows < self._rows])
