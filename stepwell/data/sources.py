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
    test_rows: Chunk | None = None  # of a table, or a sample of them if they are very many


class Contents(Protocol):
    def survey(self) -> Classes | Values:
        """Read it once, to settle the splits and the target."""

    def encode(self, sink: Sink) -> Encoded:
        """Read it again, and hand over every row."""


class Source(Contents, Protocol):
    def fingerprint(self) -> str:
        """A hash of the content or its listing, wherever it lies and whenever it was saved."""

    def changed(self) -> bool:
        """Whether it has been written to since it was opened."""
