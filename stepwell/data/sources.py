"""What preprocessing needs from a source, whether it holds a table or images."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from stepwell.data.reading.chunks import Chunk
from stepwell.data.shards import Rows
from stepwell.storage.records.base import Finding
from stepwell.storage.records.dataset import SPLITS
from stepwell.storage.records.transform import Classes, Transform, Values

# Raise this when the same data and settings would give other parts or shards, so none are reused.
PREPROCESSING_VERSION = 6

Progress = Callable[[str, float], None]
Sink = Callable[[Sequence[Rows]], None]  # takes some rows of each split


class Fitted(NamedTuple):
    target: Classes | Values
    counts: Sequence[int]  # the rows of each split
    widths: Sequence[int] = ()  # of a table's flags


class Encoded(NamedTuple):
    transform: Transform
    findings: list[Finding]
    test_rows: Chunk | None = None  # a table's unencoded test rows, or a sample of them
    parts: Sequence[str] = ()


class Reader(Protocol):
    def fit(self, scratch: Path) -> Fitted:
        """The first pass: assign the rows to splits, and fit the transform."""

    def encode(self, sink: Sink) -> Encoded:
        """The second pass: encode every row, and hand it to `sink`."""


class Source(Reader, Protocol):
    def fingerprint(self) -> str:
        """A hash of a local source's content, or of a bucket's listing."""

    def changed(self) -> bool:
        """Whether it has been written to since it was opened."""


def by_split(rows: Rows, splits: NDArray[np.integer]) -> list[Rows]:
    return [rows.take(np.flatnonzero(splits == number)) for number in range(len(SPLITS))]
