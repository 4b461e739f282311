"""Counting rows that repeat, exactly, among more than fit in memory."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from stepwell.data.splitting import TRAIN, Keys, mix
from stepwell.storage.records.base import Finding, note, warning
from stepwell.storage.records.dataset import counting
from stepwell.text import counted

_FILES = 64
_SPLIT_BITS = np.uint64(0b11)


class Duplicates:
    """Hashes are dealt into files by their size, so that each file can be sorted alone."""

    def __init__(self, folder: Path) -> None:
        self._paths = [folder / f"hashes-{number}" for number in range(_FILES)]

    def add(self, hashes: Keys, splits: NDArray[np.int64]) -> None:
        marked = np.sort(mix(hashes) & ~_SPLIT_BITS | splits.astype(np.uint64))
        bounds = np.arange(1, _FILES, dtype=np.uint64) * np.uint64(2**64 // _FILES)
        for path, part in zip(
            self._paths, np.split(marked, marked.searchsorted(bounds)), strict=True
        ):
            with path.open("ab") as file:
                file.write(part.data)

    def notices(self) -> Iterator[Finding]:
        repeats, copies = map(sum, zip(*map(_count, self._paths), strict=True))
        if repeats:
            message = (
                f"Kept {counted(repeats, 'duplicate')} of other rows, equal in inputs and target. "
                "Each counts as a row of its own."
            )
            yield counting(repeats, note("duplicate-rows", message))
        if copies:
            message = f"Training holds a copy of {counted(copies, 'held-out row')}."
            yield counting(copies, warning("duplicates", f"{message} That flatters the scores."))


def _count(path: Path) -> tuple[int, int]:
    """The rows that repeat another, and the held-out rows that repeat one in training."""
    marked = np.sort(np.fromfile(path, np.uint64))
    splits = marked & _SPLIT_BITS
    _, firsts, sizes = np.unique(marked & ~_SPLIT_BITS, return_index=True, return_counts=True)
    in_training = np.repeat(splits[firsts] == TRAIN, sizes)
    return len(marked) - len(firsts), int((in_training & (splits != TRAIN)).sum())
