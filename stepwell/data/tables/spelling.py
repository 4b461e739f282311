"""Finding, from a table's first rows, which columns hold dates and which numbers with a unit."""

from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stepwell.data.reading.chunks import Chunk
from stepwell.data.tables.dates import column_patterns, is_ambiguous, is_named_date
from stepwell.data.tables.units import SAMPLE_ROWS, find_units
from stepwell.spec import Data
from stepwell.storage.records.transform import Spelling

_HEAD_CELLS, _MIN_HEAD_ROWS = 1_000_000, 100


def find_spelling(chunks: Iterable[Chunk], data: Data) -> Spelling:
    """More than the first rows are read only while it is open whether the day comes first."""
    chunks = iter(chunks)
    first, sample = _head(chunks)
    used = (name for name in sample.table.column_names if name not in data.drop)
    dated = {name for name, kind in data.types.items() if kind == "datetime"}
    texts = [
        name for name in used if name in dated or is_named_date(name) or _has_digits(sample, name)
    ]
    inputs = [name for name in texts if name not in data.targets]
    dates = _date_patterns(inputs, chain([sample, first], chunks), data)
    return Spelling(units=find_units(sample, data), dates=dates)


def _head(chunks: Iterator[Chunk]) -> tuple[Chunk, Chunk]:
    """The first chunks as one, and a sample that is the same wherever chunks and files end."""
    read = [next(chunks).plain()]
    rows = len(read[0])
    wanted = max(_HEAD_CELLS // read[0].table.num_columns, _MIN_HEAD_ROWS)
    while rows < wanted and (chunk := next(chunks, None)) is not None:
        read.append(chunk.plain())
        rows += len(chunk)
    head, rows = Chunk.join(read), min(rows, wanted)
    return head, head.take(np.arange(0, rows, rows // SAMPLE_ROWS + 1))


def _has_digits(sample: Chunk, name: str) -> bool:
    """In cells that are no plain numbers."""
    cells = sample[name]
    if pa.types.is_primitive(cells.raw.type) or not cells.non_numeric.any():
        return False
    return bool(pc.any(pc.match_substring_regex(cells.text, r"\pN")).as_py())


def _date_patterns(names: list[str], chunks: Iterator[Chunk], data: Data) -> dict[str, str]:
    found: dict[str, str] = {}
    unsettled: list[str] = []  # they stay so through a file in which they are blank
    while names and (chunk := next(chunks, None)) is not None:
        best = {
            name: column_patterns(
                name, chunk[name], data.dayfirst, data.types.get(name) == "datetime"
            )
            for name in names
        }
        names = unsettled = [
            name
            for name, patterns in best.items()
            if is_ambiguous(patterns) or (not patterns and name in unsettled)
        ]
        found |= {name: each[0] for name, each in best.items() if each and name not in names}
    return found
