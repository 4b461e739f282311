"""The order of an epoch's rows, for data that fits the page cache and for data that may not.

It follows from the data's size and the generator alone, never from the machine: a checkpoint
must resume, and the processes of a team must agree, wherever they run.
"""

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


def cut(orders: Iterable[Positions], sizes: Iterable[int]) -> Iterator[Positions]:
    """Batches of these sizes, from one order after another."""
    orders, order = iter(orders), np.empty(0, np.int64)
    for size in sizes:
        while len(order) < size:
            order = np.concatenate([order, next(orders)]) if len(order) else next(orders)
        yield order[:size]
        order = order[size:]


class BlockShuffle:
    """Contiguous blocks are dealt into windows, and a window's rows are shuffled together.

    Each window has a block from every stretch of the split, so it holds the classes in their shares
    even if the rows are sorted by class.
    """

    def __init__(self, rows: int, size: int, random: np.random.Generator) -> None:
        self._rows, self._random = rows, random
        self._block = max(rows * BLOCK_BYTES // size, 1)
        blocks = math.ceil(rows / self._block)
        windows = min(math.ceil(size / WINDOW_BYTES), blocks)
        stretches = np.arange(math.ceil(blocks / windows) * windows).reshape(-1, windows)
        dealt = random.permuted(stretches * self._block, axis=1).T
        self._windows = [starts[starts < rows] for starts in dealt]

    def batches(
        self, sizes: Iterable[int], skip: int, read_ahead: Callable[[int, int], None]
    ) -> Iterator[Positions]:
        """Meanwhile the next window is read, at the pace at which this one is used up."""
        starts, ahead = np.concatenate(self._windows), max(map(len, self._windows)) + 1
        batches = cut(map(self._shuffle, self._windows), sizes)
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
        return self._random.permutation(rows[rows < self._rows])
