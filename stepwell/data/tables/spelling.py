"""Finding, from a table's first rows, which columns hold dates and which numbers with a unit."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stepwell.data.reading.cells import Cells
from stepwell.data.reading.chunks import Chunk
from stepwell.data.reading.numbers import split_units, unit_names
from stepwell.data.tables.columns import is_named_id
from stepwell.data.tables.dates import column_patterns, is_ambiguous, is_named_date
from stepwell.errors import InputError
from stepwell.spec import Data
from stepwell.storage.records.base import Finding, note
from stepwell.storage.records.dataset import counting
from stepwell.storage.records.transform import Spelling
from stepwell.text import listing

_SAMPLE_ROWS = 2000
_HEAD_CELLS, _MIN_HEAD_ROWS = 1_000_000, 100
_FEW_VALUES, _FEW_UNITS = 20, 3
_MIN_SHARE = 0.95
_NO_UNIT = re.compile(
    r"st|nd|rd|th|am|pm|AM|PM|jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?"
    r"|sep(t|tember)?|oct(ober)?|(nov|dec)(ember)?"
)
_MULTIPLE = re.compile(r"(?i)[kmb]|[mb]n|mi[lo]|thousand|[mb]illion|lakh|lac|cr|crore")
_PART_OF_YEAR = re.compile(r"day|week|wk|month|mo")  # as in the age of an infant


def find_spelling(chunks: Iterable[Chunk], data: Data) -> Spelling:
    """More than the first rows are read only while it is open whether the day comes first."""
    chunks = iter(chunks)
    first, sample = _head(chunks)
    used = (name for name in sample.table.column_names if name not in data.drop)
    dated = {name for name, kind in data.types.items() if kind == "datetime"}
    texts = [
        name for name in used if name in dated or is_named_date(name) or _has_digits(sample, name)
    ]
    units = {name: unit for name in texts if (unit := _unit(name, sample[name], data))}
    inputs = [name for name in texts if name not in data.targets]
    dates = _date_patterns(inputs, chain([sample, first], chunks), data)
    return Spelling(units=units, dates=dates)


def unit_findings(spelling: Spelling) -> Iterator[Finding]:
    if units := spelling.units:
        message = (
            f"Took the unit off the numbers in {listing(units, 5)}. To keep such a column as "
            "text, give it the type categorical in data.types."
        )
        yield counting(len(units), note("units-removed", message))


def _head(chunks: Iterator[Chunk]) -> tuple[Chunk, Chunk]:
    """The first chunks as one, and a sample that is the same wherever chunks and files end."""
    read = [next(chunks).plain()]
    rows = len(read[0])
    wanted = max(_HEAD_CELLS // read[0].table.num_columns, _MIN_HEAD_ROWS)
    while rows < wanted and (chunk := next(chunks, None)) is not None:
        read.append(chunk.plain())
        rows += len(chunk)
    head, rows = Chunk.join(read), min(rows, wanted)
    return head, head.take(np.arange(0, rows, rows // _SAMPLE_ROWS + 1))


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


def _unit(name: str, cells: Cells, data: Data) -> str | None:
    is_id = is_named_id(name) and name not in (*data.types, *data.targets)
    if is_id or data.types.get(name, "numeric") != "numeric" or name in (data.id, data.split.group):
        return None
    text, filled = cells.text.filter(cells.non_numeric), int((~cells.blank).sum())
    units = unit_names(pc.struct_field(split_units(text), "unit")).drop_null()
    found, varied = units.unique().to_pylist(), len(text.unique()) > _FEW_VALUES
    if len(text) - len(units) > (1 - _MIN_SHARE) * filled or not 0 < len(found) <= _FEW_UNITS:
        return None
    is_letter = max(map(len, found)) == 1  # 12A may be a seat, or a house
    is_rare = 2 * len(units) < filled
    if any(map(_NO_UNIT.fullmatch, found)) or (is_letter and (found[1:] or is_rare)):
        return None
    if name in data.targets and (data.task == "classification" or not (data.task or varied)):
        return None  # classes keep their names
    if len(found) == 1 and np.any(np.abs(cells.numbers) > 0):  # some numbers go without it
        varied = len(cells.text.unique()) > _FEW_VALUES
        if not varied and pc.all(pc.match_substring_regex(text, r"\d\p{Lu}")).as_py():
            return None  # a 320Ci is no 320
        if _MULTIPLE.fullmatch(found[0]) or (is_rare and _PART_OF_YEAR.fullmatch(found[0])):
            found.append("")
    if len(found) == 1:
        return str(found[0])
    if varied:
        named = listing(sorted(filter(None, found))) + ("" if all(found) else " and none")
        other = "" if name in data.targets else f", or set data.types.{name} to categorical"
        raise InputError(
            f"The numbers in {name!r} have different units: {named}. Convert them to one{other}."
        )
    return None
