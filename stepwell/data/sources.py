"""What preprocessing needs from a source, whether it holds a table or images."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from stepwell.data.reading.table import Chunk
from stepwell.data.shards import Rows
from stepwell.storage.records.base import Finding
from stepwell.storage.records.transform import Classes, Transform, Values

Progress = Callable[[str, float], None]
Sink = Callable[[Rows, NDArray[np.int64]], None]  # rows, and the split of each


class Encoded(NamedTuple):
    transform: Transform
    findings: list[Finding]
    test_rows: Chunk | None = None  # a table's unencoded test rows, or a sample of them


class Reader(Protocol):
    def fit(self) -> Classes | Values:
        """The first pass: assign the rows to splits, fit the transform, and return the target."""

    def encode(self, sink: Sink) -> Encoded:
        """The second pass: encode every row, and hand it to `sink`."""


class Source(Reader, Protocol):
    def fingerprint(self) -> str:
        """A hash of a local source's content, or of a bucket's listing."""

    def changed(self) -> bool:
        """Whether it has been written to since it was opened."""
