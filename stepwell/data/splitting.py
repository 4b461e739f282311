"""Assigning rows to splits by a hash, so that a row's split never depends on other rows.

Stored keys are compared across runs and releases: what these functions return must not change.
"""

import hashlib
from collections.abc import Iterable
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from stepwell.data.reading.cells import MAX_EXACT_INT, Cells
from stepwell.data.reading.chunks import Chunk
from stepwell.data.tables.dates import as_iso
from stepwell.errors import InputError
from stepwell.spec import Split
from stepwell.storage.records.base import Finding, warning
from stepwell.storage.records.dataset import SPLITS, counting
from stepwell.text import counted

Keys = NDArray[np.uint64]
TRAIN, VALIDATION, TEST = range(len(SPLITS))
_MAX_FLOAT32_INT = 2**24
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev"), VALIDATION),
    **dict.fromkeys(("test", "testing"), TEST),
}


def row_keys(chunk: Chunk, columns: Iterable[str]) -> Keys:
    """A hash of each row's cells. Column order, blanks and how dates are spelt do not count."""
    keys = np.zeros(len(chunk), np.uint64)
    for name in columns:
        cells, at = chunk.distinct(name)
        if chunk.spelling and (pattern := chunk.spelling.dates.get(name)):
            cells = as_iso(cells, pattern)
        hashes = mix(hash_cells(cells) ^ _hash_text(name))
        hashes[cells.blank] = 0
        keys += hashes[at]
    return keys


def assign(keys: Keys, split: Split) -> NDArray[np.int64]:
    """TRAIN, VALIDATION or TEST for each key."""
    quantile = mix(keys ^ _hash_text(f"split {split.seed}")) / 2.0**64
    held_out = [quantile < split.test, quantile < split.test + split.validation]
    return np.select(held_out, [TEST, VALIDATION], TRAIN)


def fill_missing_splits(
    marked: NDArray[np.int64], present: ArrayLike, keys: Keys, split: Split
) -> NDArray[np.int64]:
    """Keep the `marked` splits, and take those that are not `present` out of training."""
    assigned = assign(keys, split)
    return np.where((marked == TRAIN) & ~np.isin(assigned, present), assigned, marked)


def require_rows(counts: Iterable[int], unit: str, remedy: str) -> None:
    """Refuse a split that is too small to train or to score on."""
    train, validation, test = counts
    if train < 2 or not validation or not test:
        raise InputError(
            f"There are too few different {unit} to split: {train:,} fell to training, "
            f"{validation:,} to validation and {test:,} to test. {remedy}"
        )


def copies_in_training(count: int, unit: str) -> Finding:
    message = f"Training holds a copy of {counted(count, f'held-out {unit}')}."
    return counting(count, warning("duplicates", f"{message} That flatters the scores."))


def mix(values: Keys) -> Keys:
    """SplitMix64's output function, which spreads every input bit over the result."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values ^= values >> np.uint64(30)
    values *= np.uint64(0xBF58476D1CE4E5B9)
    values ^= values >> np.uint64(27)
    values *= np.uint64(0x94D049BB133111EB)
    values ^= values >> np.uint64(31)
    return values


def hash_cells(cells: Cells) -> Keys:
    numbers = cells.numbers + 0.0  # no negative zero
    odd = np.flatnonzero(~(np.abs(numbers) < _MAX_FLOAT32_INT))  # large, or no number
    exact = np.abs(numbers[odd]) < MAX_EXACT_INT
    numbers[odd[~exact]] = 0
    # Fractions are rounded, so that saving a table again with other digits moves no row.
    rounded = numbers.astype(np.float32).astype(np.float64)
    whole = odd[numbers[odd] == np.floor(numbers[odd])]
    rounded[whole] = numbers[whole]
    hashes = mix(rounded.view(np.uint64))
    if len(as_text := odd[~exact & ~cells.blank[odd]]):
        text = cells.text.take(as_text).dictionary_encode()
        digests = b"".join(map(_digest, text.dictionary.to_pylist()))
        distinct = np.frombuffer(digests, ">u8")
        hashes[as_text] = distinct[np.asarray(text.indices)]
    return hashes


def _hash_text(text: str) -> np.uint64:
    return np.uint64(int.from_bytes(_digest(text)))


@lru_cache(maxsize=1 << 14)  # the same categories and dates come in every chunk
def _digest(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=8).digest()
