"""Numbers with a unit, such as 12 kg. A column may have one, which is taken off."""

import re
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stepwell.data.reading.cells import Cells
from stepwell.data.reading.chunks import Chunk
from stepwell.data.reading.numbers import split_units, unit_names
from stepwell.data.tables.columns import is_named_id
from stepwell.errors import InputError
from stepwell.spec import Data
from stepwell.storage.records.base import Finding, note
from stepwell.storage.records.dataset import counting
from stepwell.storage.records.transform import Spelling
from stepwell.text import listing

SAMPLE_ROWS = 2000
_FEW_VALUES, _FEW_UNITS = 20, 3
_MIN_SHARE = 0.95
_NO_UNIT = re.compile(
    r"st|nd|rd|th|am|pm|AM|PM|jan(uary)?|feb(ruary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?"
    r"|sep(t|tember)?|oct(ober)?|(nov|dec)(ember)?"
)
_MULTIPLE = re.compile(r"(?i)[kmb]|[mb]n|mi[lo]|thousand|[mb]illion|lakh|lac|cr|crore")
_NUMBERED = r"^\d+[A-JLN-Za-fi-jn-z]$"  # 12A may be a seat, or a house. 12k and 12g are amounts.


def find_units(sample: Chunk, data: Data) -> dict[str, str]:
    """By column. Raises for one that mixes units, also with one that is already taken off."""
    known, units = (sample.spelling or Spelling()).units, {}
    for name in sample.table.column_names:
        if pa.types.is_primitive((cells := sample[name]).raw.type) or not _is_amount(name, data):
            continue
        _require_one_sign(name, cells, data)
        if cells.non_numeric.any() and (unit := _unit(name, cells, data, known.get(name, ""))):
            units[name] = unit
    return units


def require_units_known(sample: Chunk, data: Data) -> None:
    """The first rows may have one unit or none, and many later rows another."""
    some = sample.take(np.arange(0, len(sample), len(sample) // SAMPLE_ROWS + 1))
    for name, unit in find_units(some, data).items():
        if (numbers := some[name].numbers)[~np.isnan(numbers)].size > _FEW_VALUES:
            raise _mixed(name, [unit, ""], name in data.targets)


def require_no_other_unit(chunk: Chunk, numeric: Iterable[str]) -> None:
    """For columns of numbers in which some cells are none. These would count as missing."""
    if chunk.spelling is None:
        return
    for name in numeric:
        text = (cells := chunk[name]).text.filter(cells.non_numeric).unique()
        text = text.filter(pc.invert(pc.match_substring_regex(text, _NUMBERED)))
        found = [unit for unit in _units(text).unique().to_pylist() if not _NO_UNIT.fullmatch(unit)]
        if found and not is_named_id(name):
            raise _mixed(name, [*found, chunk.spelling.units.get(name, "")])


def unit_findings(spelling: Spelling) -> Iterator[Finding]:
    if units := spelling.units:
        message = (
            f"Took the unit off the numbers in {listing(units, 5)}. To keep such a column as "
            "text, give it the type categorical in data.types."
        )
        yield counting(len(units), note("units-removed", message))


def _is_amount(name: str, data: Data) -> bool:
    is_id = is_named_id(name) and name not in (*data.types, *data.targets)
    is_apart = is_id or name in (data.id, data.split.group, *data.drop)
    is_class = name in data.targets and data.task == "classification"
    return not (is_apart or is_class) and data.types.get(name, "numeric") == "numeric"


def _units(text: pa.Array) -> pa.Array:
    return unit_names(pc.struct_field(split_units(text), "unit")).drop_null()


def _unit(name: str, cells: Cells, data: Data, known: str) -> str | None:
    text, filled = cells.text.filter(cells.non_numeric), int((~cells.blank).sum())
    units = _units(text)
    found, varied = units.unique().to_pylist(), len(text.unique()) > _FEW_VALUES
    if len(text) - len(units) > (1 - _MIN_SHARE) * filled or not 0 < len(found) <= _FEW_UNITS:
        return None
    is_rare = 2 * len(units) < filled
    is_letter = max(map(len, found)) == 1 and not known and not _is_in_name(found[0], name)
    if any(map(_NO_UNIT.fullmatch, found)) or (is_letter and (found[1:] or is_rare)):
        return None
    if name in data.targets and not (data.task or varied):
        return None  # classes keep their names
    if len(found) == 1 and np.any(np.abs(cells.numbers) > 0):  # some numbers go without it
        varied = len(cells.text.unique()) > _FEW_VALUES
        if not varied and pc.all(pc.match_substring_regex(text, r"\d\p{Lu}")).as_py():
            return None  # a 320Ci is no 320
        if known or _MULTIPLE.fullmatch(found[0]) or (is_rare and not _is_in_name(found[0], name)):
            found.append(known)
    if len(found) == 1:
        return str(found[0])
    if varied:
        raise _mixed(name, found, name in data.targets)
    return None


def _is_in_name(unit: str, name: str) -> bool:
    """As in weight_kg, which says what the plain numbers are."""
    words = pa.array(re.split(r"[\s_()\[\],-]+|(?<=[a-z])(?=[A-Z])", name))
    return unit in unit_names(words).to_pylist()


def _require_one_sign(name: str, cells: Cells, data: Data) -> None:
    """A sign is dropped from each number, which would make $5 of €5, and 50 of 50% beside 0.5."""
    if not pa.types.is_string(cells.raw.type) and not pa.types.is_large_string(cells.raw.type):
        return
    signs = pc.struct_field(pc.extract_regex(cells.raw, "(?P<sign>[$€£¥%])"), "sign")
    if signs.null_count == len(signs) or cells.non_numeric.mean() > 1 - _MIN_SHARE:
        return
    is_number, is_plain = ~np.isnan(cells.numbers), np.array(signs.is_null())
    found = signs.filter(is_number & ~is_plain).unique().to_pylist()
    plain, signed = (np.abs(cells.numbers[is_number & each]) for each in (is_plain, ~is_plain))
    if found == ["%"] and (plain % 1).any() and plain.max() <= 1 < np.median(signed):
        found.append("")
    if len(found) > 1:
        raise _mixed(name, found, name in data.targets)


def _mixed(name: str, units: list[str], is_target: bool = False) -> InputError:
    named = listing(sorted(filter(None, units))) + ("" if all(units) else " and none")
    other = "" if is_target else f" or, to train, set data.types.{name} to categorical"
    return InputError(
        f"The numbers in {name!r} have different units: {named}. Convert them to one{other}."
    )
